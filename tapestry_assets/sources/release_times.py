"""Refuse release times that are in the future, or whose round depends on an unstated time zone."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import partial
from zoneinfo import ZoneInfo

import pandas as pd

from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.sources.parsing import parse_time_argument, to_release_time
from tapestry_assets.store.deadlines import load_deadlines
from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError
from tapestry_models.weeks import EASTERN

MAX_CLOCK_SKEW = timedelta(minutes=10)
HAWAII = ZoneInfo("Pacific/Honolulu")  # Every hub location's zone lies between UTC and this one.
FUTURE_REMEDY = "Correct it, or pass --allow-future to store it anyway."


def build_time_converter(home: Home, overrides: IngestOverrides) -> Callable[[datetime], datetime]:
    """Return `to_release_time` for a user's input to the selected domain."""
    domain = replace(read_domain(home), deadlines=load_deadlines(home))
    return partial(convert_release_time, domain=domain, overrides=overrides)


def convert_release_time(timestamp: datetime, domain: Domain, overrides: IngestOverrides) -> datetime:
    """A time without a zone is in the domain's. In `cdc`, it must have one round in all US zones."""
    deadlines = domain.deadlines
    if timestamp.tzinfo is not None or timestamp.time() == time():
        return to_release_time(timestamp, domain.timezone)
    if overrides.apply_option("--timezone") and overrides.timezone:
        return to_release_time(timestamp, overrides.timezone)
    if not domain.is_cdc:
        return to_release_time(timestamp, domain.timezone)
    earliest, latest = (
        deadlines.get_coming_round(to_release_time(timestamp, zone)) for zone in (ZoneInfo("UTC"), HAWAII)
    )
    if earliest != latest:
        raise TapestryError(
            f"the release time {timestamp:%Y-%m-%d %H:%M} has no time zone, and the zone decides whether "
            f"round {earliest} (due {deadlines.format_time(deadlines.get_deadline(earliest))}) sees it. "
            "Add Z or an offset, or pass --timezone, as in --timezone America/New_York or --timezone UTC."
        )
    return to_release_time(timestamp)


def parse_released_option(text: str, home: Home, overrides: IngestOverrides) -> datetime:
    released = build_time_converter(home, overrides)(parse_time_argument(text))
    is_future = find_future_times(pd.Series([released]), read_domain(home).timezone)
    if is_future.any() and not overrides.apply_option("--allow-future"):
        raise TapestryError(f"--released {text} is in the future. {FUTURE_REMEDY}")
    return released


def find_future_times(released: pd.Series, zone: tzinfo = EASTERN) -> pd.Series:
    """Return a mask of the times after now. Today's date, which means noon in `zone`, is never among them."""
    now = datetime.now(UTC)
    today_noon = datetime.combine(_get_today(zone), time(12), zone)
    return (released > now + MAX_CLOCK_SKEW) & (released != today_noon)


def find_future_weeks(week_ends: pd.Series, zone: tzinfo) -> pd.Series:
    return week_ends > pd.Timestamp(_get_today(zone))


def _get_today(zone: tzinfo) -> date:
    """Return today's date in UTC or in `zone`, whichever is later."""
    return max(datetime.now(UTC).date(), datetime.now(zone).date())
