"""A home's selected domain, with its moved deadlines and the start of its data."""

from dataclasses import replace

from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.store.database import open_releases
from tapestry_assets.store.deadlines import load_deadlines
from tapestry_assets.store.query_cache import run_cached_query
from tapestry_models.data.domain import Domain

_FIRST_ROUND_QUERY = """
    SELECT min(reference_date) FROM calendar
    WHERE deadline >= (SELECT min(known_from) FROM statements WHERE value IS NOT NULL)
"""


def load_domain(home: Home) -> Domain:
    first_data_round = run_cached_query(home, query_first_data_round)
    return replace(read_domain(home), deadlines=load_deadlines(home), first_data_round=first_data_round)


def query_first_data_round(home: Home) -> int | None:
    with open_releases(home) as database:
        ((reference,),) = database.execute(_FIRST_ROUND_QUERY).fetchall()
    return read_domain(home).get_round_index(reference) if reference else None
