"""MMWR weeks, seasons and rounds.

Arrays count weeks from `EPOCH`. A week is named by its Saturday and a round by its reference date,
so the round with index `r` has its newest input week, its *origin*, at `r - 1`.
"""

from datetime import date, timedelta
from functools import cache
from zoneinfo import ZoneInfo

from epiweeks import Week

EASTERN = ZoneInfo("America/New_York")
EPOCH = date(2009, 8, 8)  # The first Saturday of 2009-10, before any state-level series begins.
FIRST_WEEK_OF_SEASON = 31


def get_week_end(day: date) -> date:
    """Return the Saturday that ends the MMWR week holding `day`."""
    return Week.fromdate(day).enddate()


def get_week_index(day: date) -> int:
    """Return the array index of the MMWR week holding `day`."""
    return -((EPOCH - day).days // 7)


def week_date(index: int) -> date:
    """Return the Saturday of an array index."""
    return EPOCH + timedelta(weeks=int(index))


def format_season(first_year: int) -> str:
    return f"{first_year}-{(first_year + 1) % 100:02d}"


def get_season(day: date) -> str:
    """Return the season, such as `2025-26`, that runs from MMWR week 31 to week 30."""
    week = Week.fromdate(day)
    return format_season(week.year if week.week >= FIRST_WEEK_OF_SEASON else week.year - 1)


@cache
def get_season_weeks(season: str) -> range:
    """Return the indices of a season's 52 or 53 weeks, which are also those of its rounds."""
    year = int(season[:4])
    start, stop = (Week(start_year, FIRST_WEEK_OF_SEASON).enddate() for start_year in (year, year + 1))
    return range(get_week_index(start), get_week_index(stop))


def get_season_start(season: str) -> date:
    """Return the Saturday of a season's first week, which is also the reference date of its first round."""
    return week_date(get_season_weeks(season).start)


@cache
def count_days_after_christmas(week: int) -> int:
    """Return the days from the 25 December of a week's July to June year to its Saturday."""
    day = week_date(week)
    return (day - date(day.year - (day.month < 7), 12, 25)).days


def list_seasons_between(first: str, last: str) -> tuple[str, ...]:
    """Return every season from `first` to `last`, both included."""
    return tuple(format_season(year) for year in range(int(first[:4]), int(last[:4]) + 1))
