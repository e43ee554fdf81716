"""Time `predict_forest` against `Booster.predict` on synthetic data of the tree nowcaster's size."""

from time import process_time
from timeit import repeat

import numpy as np

from tapestry_models.nowcasting.forest import export_forest, fit_booster, predict_forest
from tapestry_models.nowcasting.revisions import CORRECTED_AGES
from tapestry_models.nowcasting.tree import BOOSTER_PARAMETERS, TREE_COUNT

FEATURE_COUNT = 89
HISTORY_COUNT = 52 * 53  # One season's origins in every location: one training-time correction.


def main() -> None:
    rng = np.random.default_rng(0)
    features = rng.standard_normal((FEATURE_COUNT, HISTORY_COUNT), np.float32)
    ages = np.tile(np.arange(CORRECTED_AGES, dtype=np.float32), HISTORY_COUNT)
    design = np.column_stack([ages, features.T.repeat(CORRECTED_AGES, axis=0)])
    labels = design[:, 1:9].sum(axis=1) / (1 + ages)
    booster = fit_booster(design, labels, None, TREE_COUNT, **BOOSTER_PARAMETERS)
    forest = export_forest(booster, TREE_COUNT, CORRECTED_AGES)
    for name, predict in {
        "predict_forest": lambda: predict_forest(forest, features),
        "Booster.predict": lambda: booster.predict(design, num_threads=1),
    }.items():
        print(f"{name}: {1000 * min(repeat(predict, timer=process_time, number=1)):.1f} ms of CPU")


if __name__ == "__main__":
    main()
