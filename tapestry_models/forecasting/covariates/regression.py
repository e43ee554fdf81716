"""The contribution of added features to a ridge regression, cross-validated on blocks of weeks."""

from typing import NamedTuple

import numpy as np

BLOCK_WEEKS, MIN_BLOCKS = 8, 4
RIDGE_ROWS, MIN_RIDGE = 3, 1e-4  # The penalty as a number of rows, and as a share of each feature's energy.
REFERENCE_RIDGE = 0.004  # Per unit of weight. It bounds the effect of a date that a short history lacks.
PRIOR_LOCATIONS = 0.5  # The weight of the mean over locations in each location's error moments.
MAX_SHARE = 0.97
EPSILON = 1e-12

# Confidence rises from 0 to 1 over these ranges of the t statistic and of the share of variance explained.
T_RANGE, SHARE_RANGE = (2.0, 4.0), (0.03, 0.08)
# It falls to 0 over these ranges of the newest squared errors relative to the reference model's, and of a
# feature relative to its mean absolute value.
RECENT_LOSS_RANGE, OUTLIER_RANGE = (1.2, 2.0), (8.0, 12.0)


class Evidence(NamedTuple):
    """Arrays `[horizon, location]`."""

    estimate: np.ndarray  # Of the outcome, from the added features alone.
    share: np.ndarray  # The weight of `estimate` against a forecast without them. 0 is no evidence.


def validate_features(
    reference: np.ndarray, added: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> Evidence | None:
    """Compare regressions on `reference` with and without `added`, and estimate the last origin's labels.

    Arrays are `[origin, feature or horizon, location]`, and `weights` is `[origin, location]`. Rows with a
    NaN are left out. Return None if fewer than `MIN_BLOCKS` blocks have a row.
    """
    is_complete = np.isfinite(added.sum(axis=1) + labels.sum(axis=1))
    block_count, (_, horizon_count, location_count) = len(labels) // BLOCK_WEEKS, labels.shape
    if is_complete.reshape(block_count, -1).any(axis=1).sum() < MIN_BLOCKS:
        return None
    plausibility = _estimate_plausibility(added, np.where(is_complete, weights, 0))
    weights = weights * plausibility
    row_weights, features = np.where(is_complete, weights, 0), np.concatenate([reference, added], axis=1)
    rows = np.where(is_complete[:, None], np.concatenate([features, labels], axis=1), 0)
    rows *= np.sqrt(row_weights)[:, None]
    grams = (rows @ rows.mT).reshape(block_count, BLOCK_WEEKS, rows.shape[1], -1).sum(axis=1, dtype=float)
    penalties = max(RIDGE_ROWS / is_complete.sum(), MIN_RIDGE) * np.diag(grams.sum(axis=0)) + 1e-6
    penalties[: reference.shape[1]] += REFERENCE_RIDGE * row_weights.sum()
    # The last origins that have any label, which are mostly not complete rows, and the round's own.
    newest = np.append(np.flatnonzero(np.isfinite(labels).any(axis=(1, 2)))[-horizon_count:], -1)
    (reference_past, reference_new), (full_past, full_new) = (
        _cross_validate(grams, rows[:, :count], features[newest, :count], horizon_count, penalties)
        for count in (reference.shape[1], features.shape[1])
    )
    errors, changes = rows[:, -horizon_count:] - reference_past, full_past - reference_past
    products = np.stack([errors**2, errors * changes, changes**2])
    products = products.reshape(3, block_count, BLOCK_WEEKS, horizon_count, location_count).sum(axis=2)
    slope, share = _estimate_location_shares(products.sum(axis=1), row_weights.sum(axis=0))
    reference_loss, full_loss = (
        np.nansum(weights[newest, None] * (labels[newest] - predictions) ** 2, where=np.isfinite(full_new))
        for predictions in (reference_new, full_new)
    )
    confidence = (
        _estimate_confidence(products.sum(axis=-1), row_weights.reshape(block_count, -1).sum(axis=1))[:, None]
        * np.interp(full_loss / (reference_loss + EPSILON), RECENT_LOSS_RANGE, (1, 0))
        * plausibility[-1]
    )
    return Evidence(reference_new[-1] + slope * (full_new - reference_new)[-1] / share, share * confidence)


def _estimate_plausibility(added: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a factor `[origin, location]` that is 0 for an outlier, such as a typo or a change of unit."""
    sizes = np.abs(added)
    typical = np.nansum(sizes * weights[:, None], axis=(0, 2), keepdims=True) / weights.sum()
    low, high = OUTLIER_RANGE
    return np.clip((high - (sizes / (typical + 0.01)).max(axis=1)) / (high - low), 0, 1)


def _cross_validate(
    grams: np.ndarray, design: np.ndarray, newest: np.ndarray, horizon_count: int, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return predictions of each block of `design` from the other blocks, and of `newest` from all blocks."""
    count, total = design.shape[1], grams.sum(axis=0) + np.diag(penalties)
    systems = np.concatenate([total - grams, total[None]])[:, :count]
    coefficients = np.linalg.solve(systems[..., :count], systems[..., -horizon_count:]).mT.astype(np.float32)
    return coefficients[:-1].repeat(BLOCK_WEEKS, axis=0) @ design, coefficients[-1] @ newest


def _estimate_location_shares(products: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the best multiplier of the changes, up to 1, and the share of error variance that it removes."""
    prior = PRIOR_LOCATIONS * products.sum(axis=-1, keepdims=True) / np.count_nonzero(weights)
    variance, covariance, change_variance = products + prior + EPSILON
    slope = np.clip(covariance / change_variance, 0, 1)
    return slope, np.clip(slope * (2 * covariance - slope * change_variance) / variance, 1e-6, MAX_SHARE)


def _estimate_confidence(products: np.ndarray, block_weights: np.ndarray) -> np.ndarray:
    """Return a factor `[horizon]` from 0 to 1. Errors are correlated within a block, so each counts once."""
    reference_loss, gain = products[0], 2 * products[1] - products[2]
    relative_gains = gain / (2 * reference_loss - gain + EPSILON)
    weights = block_weights / block_weights.sum()
    mean = weights @ relative_gains
    standard_error = np.sqrt(weights**2 @ (relative_gains - mean) ** 2 / max(1 - weights @ weights, EPSILON))
    share = gain.sum(axis=0) / (reference_loss.sum(axis=0) + EPSILON)
    t_statistic = mean / (standard_error + EPSILON)
    return np.interp(t_statistic, T_RANGE, (0, 1)) * np.interp(share, SHARE_RANGE, (0, 1))
