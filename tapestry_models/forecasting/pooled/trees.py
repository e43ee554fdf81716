"""Gradient-boosted trees, one model per horizon. They predict the centre; the networks supply the spread."""

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.forecasting.pooled.examples import Examples
from tapestry_models.forecasting.pooled.features import Features
from tapestry_models.nowcasting.forest import export_forest, fit_booster, predict_forest
from tapestry_models.recipes.pooled import Pooled

ROWS_PER_STEP, STEPS_PER_TREE = 14, 11


class BoostedTrees:
    def fit(self, examples: Examples, spec: Pooled, rng: np.random.Generator) -> State:
        features, forests = examples.inputs.concatenate_groups(), []
        for horizon in range(examples.labels.shape[1]):
            rows = examples.draw_rows((ROWS_PER_STEP * spec.steps,), spec.simulated_seasons, rng)
            rows = rows[np.isfinite(examples.labels[rows, horizon])]
            labels = np.clip(examples.labels[rows, horizon], -2, 2)
            forests.append(_fit_forest(features[rows], labels, max(spec.steps // STEPS_PER_TREE, 3), rng))
        return {name: np.stack([forest[name] for forest in forests]) for name in forests[0]}

    def predict(self, state: State, inputs: Features) -> np.ndarray:
        features = inputs.concatenate_groups().reshape(inputs.anchor.size, -1).T
        forests = (
            {name: arrays[horizon] for name, arrays in state.items()}
            for horizon in range(len(state["leaves"]))
        )
        centres = np.hstack([predict_forest(forest, features) for forest in forests])
        return centres.reshape(*inputs.anchor.shape, -1, 1)


def _fit_forest(features: np.ndarray, labels: np.ndarray, tree_count: int, rng: np.random.Generator) -> State:
    booster = fit_booster(
        np.pad(features, ((0, 0), (1, 0))),  # `export_forest` reserves column 0 for the age, unused here.
        labels,
        None,
        tree_count,
        learning_rate=min(16 / tree_count, 0.5),
        min_data_in_leaf=len(labels) // 160,
        feature_fraction_bynode=0.2,
        max_bin=32,
        seed=int(rng.integers(2**31)),
    )
    return export_forest(booster, tree_count, age_count=1)
