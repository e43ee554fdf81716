"""Epidemic phases, from the truth of one season's tasks."""

import numpy as np
import pandas as pd

from tapestry_models.data.archive import to_round_indices
from tapestry_models.data.domain import Domain
from tapestry_models.scoring.relative import average_finite

PHASES = ("low", "rising", "peak", "falling")
LOW_SHARE, PEAK_SHARE = 0.25, 0.75  # Of the series' highest smoothed value.


def classify_phases(tasks: pd.DataFrame, domain: Domain) -> pd.Categorical:
    """Return the phase of each task's target week, from a centred 3-week mean of its series' `observed`."""
    series = tasks.groupby(["signal", "location"], observed=True).ngroup().to_numpy()
    weeks = to_round_indices(tasks["reference_date"], domain) + tasks["horizon"].to_numpy(int)
    weeks = weeks - weeks.min()
    truth = np.full((series.max() + 1, weeks.max() + 1), np.nan)
    truth[series, weeks] = tasks["observed"]
    smoothed = average_finite(_stack_neighbours(truth), np.ones(1))
    before, value, after = _stack_neighbours(smoothed)[series, weeks].T
    maximum = np.nanmax(smoothed, axis=1)[series]
    is_low = (value < LOW_SHARE * maximum) | (maximum == 0)
    is_rising = np.where(np.isnan(after), value, after) > np.where(np.isnan(before), value, before)
    phases = np.select(
        [is_low, value >= PEAK_SHARE * maximum, is_rising], ["low", "peak", "rising"], "falling"
    )
    return pd.Categorical(phases, PHASES)


def _stack_neighbours(values: np.ndarray) -> np.ndarray:
    """Return `[series, week, 3]`: the previous, the same and the next week of `values`, or NaN."""
    padded = np.pad(values, ((0, 0), (1, 1)), constant_values=np.nan)
    return np.lib.stride_tricks.sliding_window_view(padded, 3, axis=1)
