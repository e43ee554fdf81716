"""Queries of the store. A model may use them: under `realtime` they end at its deadline."""

import os

import pandas as pd

from tapestry_assets.api.calls import Day, attach_notes, format_day
from tapestry_assets.settings.domains import open_home
from tapestry_assets.settings.home import DEFAULT_DOMAIN, MODEL_DOMAIN_VARIABLE, Home
from tapestry_assets.sources.as_of import query_as_of_day
from tapestry_assets.store.queries import list_store_notes
from tapestry_assets.store.user_sql import open_query
from tapestry_models.notes import add_note


@attach_notes
def as_of(day: Day, signal: str, location: str | None = None, *, domain: str | None = None) -> pd.DataFrame:
    """Return `location, [groups], week_end, value` as known at the end of `day`, in the domain's time zone.

    `domain` defaults to `cdc`, or inside a model to the one that it forecasts.
    """
    return query_as_of_day(open_query_home(domain), format_day(day), signal, location)


@attach_notes
def sql(query: str, *, domain: str | None = None) -> pd.DataFrame:
    """Return the result of one read-only DuckDB SELECT on the store. `SHOW TABLES` lists the views.

    `domain` defaults to `cdc`, or inside a model to the one that it forecasts.
    """
    with open_query(open_query_home(domain), query) as result:
        return result.df()


def open_query_home(domain: str | None) -> Home:
    """Open `domain`, by default that of the running model, and add its store's notes."""
    home = open_home(domain or os.environ.get(MODEL_DOMAIN_VARIABLE, DEFAULT_DOMAIN))
    for note in list_store_notes(home):
        add_note(note)
    return home
