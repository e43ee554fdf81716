"""The ridge nowcaster: one coefficient per feature and age, and optionally one per location."""

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.nowcasting.levels import Levels
from tapestry_models.nowcasting.revisions import CORRECTED_AGES
from tapestry_models.places import SCORED
from tapestry_models.recipes.reporting import Nowcaster
from tapestry_models.reporting.arrays import INDICATORS, fill_nan_with_zero, solve_ridge


def fit(spec: Nowcaster, levels: Levels, target: int, labels: np.ndarray, weights: np.ndarray) -> State:
    """Fit to `labels` and `weights` `[episode, age, location]`, omitting cells of weight 0."""
    episode, age, location = np.nonzero(weights)
    features = _compute_features(levels, target)[: 1 if spec.features == "age" else None]
    shared_count = CORRECTED_AGES * len(features)
    rows, sqrt_weights = np.arange(len(age)), np.sqrt(weights[episode, age, location])
    design = np.zeros((len(rows), shared_count + len(INDICATORS) * (spec.features == "location")))
    for index, feature in enumerate(features):
        design[rows, index * CORRECTED_AGES + age] = feature[episode, location] * sqrt_weights
    if spec.features == "location":
        design[rows, shared_count + location] = sqrt_weights
    coefficients = solve_ridge(design, labels[episode, age, location] * sqrt_weights, spec.penalty).astype(
        np.float32
    )
    by_location = np.zeros(INDICATORS.shape[1], np.float32)
    if spec.features == "location":
        by_location[SCORED] = coefficients[shared_count:]
    return {"by_age": coefficients[:shared_count].reshape(-1, CORRECTED_AGES), "by_location": by_location}


def predict(model: State, levels: Levels, target: int) -> np.ndarray:
    """Return the predicted log change `[episode, age, location]`."""
    features = _compute_features(levels, target)[: len(model["by_age"])]
    return np.einsum("fel,fa->ael", features, model["by_age"]).swapaxes(0, 1) + model["by_location"]


def _compute_features(levels: Levels, target: int) -> np.ndarray:
    """Return features `[feature, episode, location]`: an intercept, then the phase features."""
    logs = levels.compute_logs(CORRECTED_AGES, target)
    log0, log1, log2, log3 = fill_nan_with_zero(logs).swapaxes(0, 1)
    timing = levels.timing
    calendar = np.sin(timing.angle), np.cos(timing.angle), np.exp(-np.abs(timing.christmas) / 14)
    columns = (
        np.ones((), np.float32),
        (log0 + log1 + log2 + log3) / 4,
        (log0 + log1 - log2 - log3) / 2,
        log0 - 2 * log1 + log2,
        np.isfinite(logs).mean(axis=1, dtype=np.float32),
        *(column[:, None] for column in calendar),
    )
    return np.stack(np.broadcast_arrays(*columns))
