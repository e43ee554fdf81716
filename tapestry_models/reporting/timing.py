"""Calendar features: the position of a week in its season and year."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tapestry_models.weeks import count_days_after_christmas, get_season, get_season_weeks, week_date

WEEKS_PER_YEAR = 52.1786


class Timing(NamedTuple):
    """Arrays with one entry per week."""

    season: np.ndarray  # The index of the season's first week.
    fraction: np.ndarray  # The elapsed fraction of the season.
    angle: np.ndarray  # The day of the year, in radians.
    christmas: np.ndarray  # Days since the 25 December of the July-June year.


def compute_timing(weeks: np.ndarray) -> Timing:
    return Timing(
        *np.array([_compute_week_timing(week) for week in weeks.tolist()], np.float32).reshape(-1, 4).T
    )


@cache
def _compute_week_timing(week: int) -> tuple[float, float, float, float]:
    day = week_date(week)
    season = get_season_weeks(get_season(day))
    angle = 2 * np.pi * day.timetuple().tm_yday / 365.25
    return season.start, (week - season.start) / len(season), angle, count_days_after_christmas(week)
