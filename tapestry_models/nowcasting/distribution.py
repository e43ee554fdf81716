"""A probabilistic nowcast: quantiles of the settled values of the newest weeks."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from tapestry_models.signals import LEVELS

NORMAL_SCORES = ndtri(LEVELS)
LOWER_INDEX, MEDIAN_INDEX, UPPER_INDEX = map(LEVELS.index, (0.05, 0.5, 0.95))


@dataclass(frozen=True)
class Nowcast:
    """Arrays in native units, NaN for a week without a value. Indexing selects a target."""

    quantiles: np.ndarray  # [target, age, location, level], at `LEVELS` in every domain.
    offset: np.ndarray  # [target, 1, location]: added before taking logs, to bound ratios of small counts.

    def __getitem__(self, target: int) -> Nowcast:
        return Nowcast(self.quantiles[target], self.offset[target])

    @property
    def median(self) -> np.ndarray:
        return self.quantiles[..., MEDIAN_INDEX]

    @property
    def log_sd(self) -> np.ndarray:
        """The SD of a normal distribution of log(value + offset) with the same 90% interval."""
        lower, upper = (self.quantiles[..., index] + self.offset for index in (LOWER_INDEX, UPPER_INDEX))
        return np.log(upper / lower) / np.float32(2 * NORMAL_SCORES[UPPER_INDEX])

    def recentre(self, median: np.ndarray) -> Nowcast:
        """Return this nowcast with the same relative spread around `median`, where that is not NaN.

        A cell without a nowcast gets no spread.
        """
        centre, offset = median[..., None], self.offset[..., None]
        deviations = np.nan_to_num((self.quantiles + offset) / (self.median[..., None] + offset) - 1)
        recentred = np.maximum(centre + (centre + offset) * deviations, 0)
        return Nowcast(np.where(np.isnan(centre), self.quantiles, recentred), self.offset)

    def interpolate_quantiles(self, scores: np.ndarray) -> np.ndarray:
        """Return the values `[sample, ..., location]` at standard normal `scores`, which are broadcast."""
        upper = np.searchsorted(NORMAL_SCORES, scores).clip(1, len(LEVELS) - 1)
        fraction = (scores - NORMAL_SCORES[upper - 1]) / (NORMAL_SCORES[upper] - NORMAL_SCORES[upper - 1])
        cells = np.indices(self.median.shape, sparse=True)
        low, high = self.quantiles[*cells, upper - 1], self.quantiles[*cells, upper]
        return np.maximum(low + (high - low) * fraction.astype(np.float32), 0)
