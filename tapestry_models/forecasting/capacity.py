"""An epidemic's capacity: the weekly level that a finite susceptible population keeps it below."""

import numpy as np

from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.signals import ADMISSIONS

TYPICAL_PEAK_MULTIPLE = 6
CURRENT_LEVEL_MULTIPLE = 5  # A season that nears its capacity shows that the typical peak understates it.
# Limits for any location of `cdc`: the highest state rate of the COVID-19 pandemic, and one ED visit in four.
LIMIT_ADMISSIONS_PER_PERSON, LIMIT_ED_SHARE = 0.001, 0.25
MIN_HEADROOM = 1.25  # Over the current level. Reports near a limit override it.


def estimate_capacity(
    target: str, typical_peak: np.ndarray, current_level: np.ndarray, domain: Domain = CDC
) -> np.ndarray:
    """Return the capacity `[location]`, in the units of `typical_peak` and `current_level`."""
    limit: np.ndarray | float = domain.get_target(target).upper_bound
    if domain.is_cdc:
        limit = LIMIT_ADMISSIONS_PER_PERSON * domain.populations if target in ADMISSIONS else LIMIT_ED_SHARE
    capacity = np.fmax(TYPICAL_PEAK_MULTIPLE * typical_peak, CURRENT_LEVEL_MULTIPLE * current_level)
    return np.fmax(np.minimum(capacity, limit), MIN_HEADROOM * current_level)


def saturate(values: np.ndarray, start: np.ndarray, limit: np.ndarray, sharpness: int) -> np.ndarray:
    """Compress `values` above `start` so that they approach `limit`, keeping their order.

    The slope at `start` is 1. A larger `sharpness` leaves more of the range unchanged.
    """
    excess = np.maximum(values - start, 0)
    relative = excess / np.maximum(limit - start, 1e-6)
    return np.minimum(values, start) + excess / (1 + relative**sharpness) ** (1 / sharpness)
