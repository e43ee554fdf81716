"""The tree nowcaster: gradient-boosted trees on all six recent histories, the calendar and the location."""

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.nowcasting.forest import export_forest, fit_booster, predict_forest
from tapestry_models.nowcasting.levels import Levels
from tapestry_models.nowcasting.revisions import CORRECTED_AGES
from tapestry_models.recipes.reporting import Nowcaster
from tapestry_models.reporting.arrays import INDICATORS, compute_finite_mean, fill_nan_with_zero
from tapestry_models.signals import DELAYED, TARGETS

INPUT_AGES = 8
TREE_COUNT = 100
BOOSTER_PARAMETERS = {"min_data_in_leaf": 100, "learning_rate": 0.05, "lambda_l2": 10}
TARGET_SPANS = (slice(0, 2), slice(2, 4), slice(4, 8))
COVARIATE_SPANS = (slice(0, 2), slice(2, 6))


def fit(spec: Nowcaster, levels: Levels, target: int, labels: np.ndarray, weights: np.ndarray) -> State:
    """Fit to `labels` and `weights` `[episode, age, location]`, omitting cells of weight 0."""
    episode, age, location = cells = np.nonzero(weights)
    design = np.vstack([age, _compute_features(levels, target)[:, episode, location]], dtype=np.float32).T
    booster = fit_booster(design, labels[cells], weights[cells], TREE_COUNT, **BOOSTER_PARAMETERS)
    return export_forest(booster, TREE_COUNT, CORRECTED_AGES)


def predict(model: State, levels: Levels, target: int) -> np.ndarray:
    """Return the predicted log change `[episode, age, location]`."""
    features = _compute_features(levels, target)
    predicted = predict_forest(model, features.reshape(len(features), -1))
    return predicted.reshape(*features.shape[1:], CORRECTED_AGES).swapaxes(1, 2)


def _compute_features(levels: Levels, target: int) -> np.ndarray:
    """Return all features except the age, as `[feature, episode, location]`."""
    logs, timing = levels.compute_logs(INPUT_AGES), levels.timing
    calendar = np.stack([np.sin(timing.angle), np.cos(timing.angle), timing.christmas / 182], axis=1)
    covariates = _transform_covariates(levels)
    blocks = (
        logs[:, target],
        np.isfinite(logs[:, target]),
        *(fill_nan_with_zero(compute_finite_mean(logs[:, :, span], 2)) for span in TARGET_SPANS),
        calendar[..., None],
        INDICATORS[None],
        *(fill_nan_with_zero(compute_finite_mean(covariates[:, :, span], 2)) for span in COVARIATE_SPANS),
    )
    shape = len(logs), logs.shape[-1]
    return np.concatenate(
        [np.broadcast_to(block.swapaxes(0, 1), (block.shape[1], *shape)) for block in blocks]
    )


def _transform_covariates(levels: Levels) -> np.ndarray:
    """Return signed logs of the covariates, masking the newest week of the `DELAYED` series."""
    values = levels.histories[:, len(TARGETS) : len(TARGETS) + len(levels.covariates)]
    logs = np.sign(values) * np.log1p(np.abs(values))
    logs[:, [index for index, signal in enumerate(levels.covariates) if signal in DELAYED], 0] = np.nan
    return logs
