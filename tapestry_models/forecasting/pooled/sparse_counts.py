"""Negative binomial forecasts for counts that are mostly zero, which the log scale cannot resolve."""

from collections.abc import Sequence

import numpy as np
from scipy.special import betainc

from tapestry_models.forecasting.pooled.rounds import RoundInputs

MAX_PEAK_COUNT = 10  # A series with a higher typical peak keeps the members' forecast.
RECENT_COUNTS = (1, 2.5)  # Over this range of the discounted total, the members take over.
RECENT_WEEKS, WEEKLY_DISCOUNT, PRIOR_COUNT = 26, 0.8, 0.25
WEEKLY_OVERDISPERSION = 0.15  # The squared coefficient of variation that each week ahead adds to the mean.
MAX_QUANTILE = 40


def blend_sparse_counts(
    quantiles: np.ndarray, centre: np.ndarray, inputs: RoundInputs, levels: Sequence[float]
) -> None:
    """Move the sparse series of `quantiles[location, horizon, level]` toward their own recent mean, in place.

    That mean grows as the peers' log changes `centre[location, horizon]` do.
    """
    series, counts = inputs.target.series, inputs.values[: -RECENT_WEEKS - 1 : -1, inputs.target.locations]
    weights = WEEKLY_DISCOUNT ** np.arange(len(counts))[:, None] * np.isfinite(counts)
    total, week_count = np.nansum(weights * counts, axis=0), weights.sum(axis=0)
    is_small = inputs.current.typical_peak[0] * series.exposure < MAX_PEAK_COUNT
    sparse = np.flatnonzero(is_small & (total < RECENT_COUNTS[1]) & (week_count > 1))
    shape = total[sparse, None] + PRIOR_COUNT
    mean = shape / week_count[sparse, None] * np.exp(series.layout.average_peers(centre.T).T)
    shape = 1 / (1 / shape + WEEKLY_OVERDISPERSION * np.arange(1, centre.shape[1] + 1))
    probabilities = betainc(
        shape[..., None], np.arange(MAX_QUANTILE) + 1, (shape / (shape + mean))[..., None]
    )
    own_quantiles = (probabilities[:, :, None] < np.array(levels)[:, None]).sum(axis=-1)
    share = np.interp(total[sparse], RECENT_COUNTS, (1, 0))[:, None, None]
    quantiles[sparse] += share * (own_quantiles - quantiles[sparse])
