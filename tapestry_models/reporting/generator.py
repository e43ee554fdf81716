"""The learned error generator: one ridge regression of the reporting error per signal and age."""

from collections.abc import Sequence

import numpy as np

from tapestry_models.data.panel import LOOKBACK, Panel
from tapestry_models.places import SCORED
from tapestry_models.reporting.arrays import INDICATORS, MAX_SHIFT, fill_nan_with_zero, solve_ridge
from tapestry_models.reporting.timing import compute_timing
from tapestry_models.reporting.transport import FLOOR_SHARE

MIN_PAIRS = 30
PENALTY = 20.0
INTERCEPT_PENALTY = 0.0001
FEATURE_LIMIT = 3


def compute_generator_features(
    panel: Panel, peaks: Panel, signals: Sequence[str], origins: np.ndarray
) -> np.ndarray:
    """Return features `[episode, signal, age, location, feature]` of settled values, intercept first."""
    relative = np.abs(panel.histories(signals, origins)) / peaks.histories(signals, origins)
    level = np.log(relative + FLOOR_SHARE)
    change = fill_nan_with_zero(-np.diff(level, axis=2, append=np.float32("nan"))).clip(
        -FEATURE_LIMIT, FEATURE_LIMIT
    )
    timing = compute_timing(origins)
    angle, christmas = 2 * np.pi * timing.fraction, np.exp(-0.5 * (timing.christmas / 14) ** 2)
    columns = (
        np.ones((), np.float32),
        fill_nan_with_zero(level).clip(-FEATURE_LIMIT, FEATURE_LIMIT),
        change,
        change[:, :, :2].mean(axis=2, keepdims=True),
        *(column[:, None, None, None] for column in (np.sin(angle), np.cos(angle), christmas)),
    )
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def fit_generator(features: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return coefficients `[signal, age, feature + scored location]`, ignoring NaN `errors`."""
    coefficient_count = features.shape[-1] + len(INDICATORS)
    penalty = np.array([INTERCEPT_PENALTY] + [PENALTY] * (coefficient_count - 1))
    coefficients = np.zeros((errors.shape[1], LOOKBACK, coefficient_count), np.float32)
    for signal, age in np.ndindex(coefficients.shape[:2]):
        window, location = np.nonzero(np.isfinite(errors[:, signal, age, SCORED]))
        if len(window) >= MIN_PAIRS:
            design = np.hstack([features[window, signal, age, location], INDICATORS.T[location]])
            coefficients[signal, age] = solve_ridge(design, errors[window, signal, age, location], penalty)
    return coefficients


def predict_mean_errors(coefficients: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return the expected error `[episode, signal, age, location]`."""
    shared, by_location = np.split(coefficients, [features.shape[-1]], axis=-1)
    mean = np.einsum("esalf,saf->esal", features, shared)
    mean[..., SCORED] += by_location
    return mean.clip(-MAX_SHIFT, MAX_SHIFT)
