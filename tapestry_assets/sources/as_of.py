"""Parse the arguments of `as-of` and query the store."""

from datetime import datetime, time

import pandas as pd

from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.names import resolve_location_code, resolve_signal
from tapestry_assets.sources.parsing import parse_time_argument
from tapestry_assets.store import queries
from tapestry_models.data.location_keys import expand_location_keys


def query_as_of_day(home: Home, day: str, signal: str, location: str | None) -> pd.DataFrame:
    """`location, [groups], week_end, value` as known at the end of a day in the domain's time zone."""
    domain = read_domain(home)
    code = None if location is None else resolve_location_code(domain, location)
    end_of_day = datetime.combine(parse_time_argument(day, allow_time=False), time.max, domain.timezone)
    return expand_location_keys(
        queries.query_as_of(home, end_of_day, resolve_signal(domain.signals, signal), code), domain
    )
