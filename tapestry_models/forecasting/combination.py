"""Combinations of members' quantiles, as the hubverse's hubEnsembles defines them."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

BISECTION_STEPS = 32
WEIGHT_TOLERANCE = 1e-9


def combine_quantiles(
    quantiles: np.ndarray, weights: np.ndarray, method: str, levels: Sequence[float]
) -> np.ndarray:
    """Combine `quantiles[member, ..., level]` with `weights`, which broadcast to `[member, ...]`.

    A member is NaN in a task that it does not forecast, and the other weights are renormalized there.
    A task with no member of positive weight is NaN.
    """
    weights = np.where(np.isfinite(quantiles).all(axis=-1), weights, 0)
    member_counts = (weights > 0).sum(axis=0)
    combined = np.full(quantiles.shape[1:], np.nan)
    is_single, is_shared = member_counts == 1, member_counts > 1
    values = np.where(weights[..., None] > 0, np.sort(quantiles), 0)
    combined[is_single] = values[:, is_single].sum(axis=0)
    values, weights = values[:, is_shared], weights[:, is_shared, None]
    weights = weights / weights.sum(axis=0)
    if method == "mean":
        combined[is_shared] = (weights * values).sum(axis=0)
    elif method == "median":
        combined[is_shared] = _compute_weighted_median(values, weights)
    else:
        combined[is_shared] = _compute_linear_pool(values, weights, np.array(levels))
    return combined


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the value with at most half of the weight on either side, or the mean of two such values."""
    order = values.argsort(axis=0)
    cumulative_weights = np.take_along_axis(weights, order, axis=0).cumsum(axis=0)
    bounds = [
        (cumulative_weights > 0.5 + offset).argmax(axis=0) for offset in (-WEIGHT_TOLERANCE, WEIGHT_TOLERANCE)
    ]
    return np.take_along_axis(np.sort(values, axis=0), np.array(bounds), axis=0).mean(axis=0)


def _compute_linear_pool(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Invert the weighted mean of the members' CDFs by bisection, between their quantiles of each level."""

    def reaches_level(points: np.ndarray) -> np.ndarray:
        return (weights * _evaluate_cdfs(values, levels, points)).sum(axis=0) >= levels - WEIGHT_TOLERANCE

    lower = np.where(weights > 0, values, np.inf).min(axis=0)
    upper = np.where(reaches_level(lower), lower, np.where(weights > 0, values, -np.inf).max(axis=0))
    for _ in range(BISECTION_STEPS):
        middle = (lower + upper) / 2
        is_reached = reaches_level(middle)
        lower, upper = np.where(is_reached, lower, middle), np.where(is_reached, middle, upper)
    return np.maximum.accumulate(upper, axis=-1)


def _evaluate_cdfs(values: np.ndarray, levels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each member's CDF at `points[task, level]`, linear in the normal score. Ties are atoms."""
    segment = np.zeros(values.shape, np.int16)
    for index in range(1, len(levels) - 1):
        segment += values[..., index, None] <= points
    start, end = (np.take_along_axis(values, segment + offset, axis=-1) for offset in (0, 1))
    scores, has_width = ndtri(levels), end > start
    fraction = (points - start) / np.where(has_width, end - start, 1)
    return np.where(has_width, ndtr(scores[segment] + fraction * np.diff(scores)[segment]), points >= start)
