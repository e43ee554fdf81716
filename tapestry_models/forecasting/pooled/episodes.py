"""Episodes: the inputs of one series in every location, at one origin."""

from typing import NamedTuple

import numpy as np

from tapestry_models.forecasting.pooled.gaps import take_weeks
from tapestry_models.forecasting.pooled.series import Series

WINDOW_WEEKS = 26
SETTLED_SD = 0.02  # The `revision_sd` of a value that has no nowcast.
SEASONAL_STEPS = np.array([-12, -8, -4, -2, 0, 2, 4, 7])  # Weeks from the origin.


class Episodes(NamedTuple):
    """Arrays `[episode, ...]`. A location axis comes last, and age 0 is the origin's week."""

    series: Series
    rates: np.ndarray  # [episode, age, location]
    companion: np.ndarray  # [episode, age, location]
    seasonal_curve: np.ndarray  # [episode, step, location]
    typical_peak: np.ndarray  # [episode, location]; NaN with no earlier season.
    amplitude: np.ndarray  # The same.
    revision_sd: np.ndarray  # [episode, location]: the SD of the newest log rate's revision.
    origin: np.ndarray
    shift: np.ndarray | int  # The epidemic's time shift in weeks. Holidays are not shifted.


def build_episodes(series: Series, origins: np.ndarray, shift: np.ndarray | int = 0) -> Episodes:
    rows = origins - series.start
    window = rows[:, None] - np.arange(WINDOW_WEEKS)
    rates, (peak, amplitude) = take_weeks(series.rates, window), series.get_typical_season(rows)
    return Episodes(
        series,
        rates,
        np.full_like(rates, np.nan) if series.companion is None else take_weeks(series.companion, window),
        take_weeks(series.seasonal_curve, (rows + shift)[:, None] + SEASONAL_STEPS),
        peak,
        amplitude,
        np.full_like(peak, SETTLED_SD),
        origins,
        shift,
    )


def take_outcomes(series: Series, origins: np.ndarray, horizon_count: int) -> np.ndarray:
    """Return the rates `[episode, location, horizon]` that follow `origins`; NaN where unknown."""
    return take_weeks(series.rates, origins[:, None] - series.start + 1 + np.arange(horizon_count)).swapaxes(
        1, 2
    )
