"""Statistics of weekly series with missing values."""

import numpy as np

from tapestry_models.data.panel import Panel

ED_VISITS_PER_PERSON = 0.007  # Per week.
MIN_NOISE_WEEKS = 5
MEDIAN_ABSOLUTE_CURVATURE = 0.6745 * 6**0.5  # Of independent standard normal values.


def compute_median(values: np.ndarray, min_count: int = 1) -> np.ndarray:
    """Return the median of the last axis, ignoring NaN; NaN with fewer than `min_count` values."""
    if not values.shape[-1]:
        return np.full(values.shape[:-1], np.nan)
    counts = (~np.isnan(values)).sum(axis=-1, keepdims=True)
    middle = np.take_along_axis(np.sort(values), np.concatenate([counts - 1, counts], axis=-1) // 2, axis=-1)
    return np.where(counts[..., 0] >= min_count, middle.mean(axis=-1), np.nan)


def shift_weeks(values: np.ndarray, lag: int) -> np.ndarray:
    """Row `week` of the result is `values[week - lag]`, or NaN outside `values`."""
    shifted = np.roll(values, lag, axis=0)
    shifted[slice(lag) if lag >= 0 else slice(lag, None)] = np.nan
    return shifted


def estimate_event_exposure(panel: Panel, target: str) -> np.ndarray:
    """Return the independent events `[location]` per unit of `target`, at most one per step of resolution.

    In `cdc` they follow from the populations. Elsewhere they come from each series' weekly noise, because the
    square root of a Poisson count has variance 1/4; they are NaN where too few weeks are positive.
    """
    domain, description = panel.domain, panel.domain.get_target(target)
    if domain.is_cdc:
        exposure = (
            np.ones(len(domain.locations))
            if description.is_count
            else ED_VISITS_PER_PERSON * domain.populations
        )
    else:
        values = panel[target]
        roots = np.sqrt(np.maximum(values[np.isfinite(values).any(axis=1).argmax() :], 0))
        is_active = roots[2:] + roots[1:-1] + roots[:-2] > 0
        curvature = np.where(is_active, np.abs(np.diff(roots, 2, axis=0)), np.nan)
        noise_sd = compute_median(curvature.T, MIN_NOISE_WEEKS).astype(float) / MEDIAN_ABSOLUTE_CURVATURE
        exposure = 1 / (4 * noise_sd**2 + 1e-12)
    return np.minimum(exposure, 1 / description.resolution)
