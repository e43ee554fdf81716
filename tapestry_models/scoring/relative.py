"""Relative WIS and the composite, from sums of task scores."""

import numpy as np

from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.places import STATES, US
from tapestry_models.signals import US_WEIGHT


def compute_location_ratios(wis: np.ndarray, ensemble_wis: np.ndarray) -> np.ndarray:
    """Return the ratios of summed WIS, with NaN where `ensemble_wis` is 0."""
    return np.divide(wis, ensemble_wis, out=np.full(wis.shape, np.nan), where=ensemble_wis > 0)


def compute_relative_wis(wis: np.ndarray, ensemble_wis: np.ndarray, domain: Domain = CDC) -> np.ndarray:
    """Return the mean ratio of sums `[..., location]`. In `cdc` the US has its own weight.

    A location whose `ensemble_wis` is 0 is left out. With no location left, the result is NaN.
    """
    ratios = compute_location_ratios(wis, ensemble_wis)
    if not domain.is_cdc:
        return average_finite(ratios, np.ones(1))
    states = average_finite(ratios[..., STATES], np.ones(1))
    return average_finite(np.stack([states, ratios[..., US]], axis=-1), np.array([1 - US_WEIGHT, US_WEIGHT]))


def compute_composite(relative_wis: np.ndarray, domain: Domain = CDC) -> np.ndarray:
    """Return the weighted mean of `relative_wis[..., target]` over the targets that have one."""
    return average_finite(relative_wis, np.array([target.weight for target in domain.targets]))


def average_finite(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean over the last axis, without NaN values."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values * weights, axis=-1) / (np.isfinite(values) * weights).sum(axis=-1)
