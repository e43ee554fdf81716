"""Gradient-boosted trees: fitted by LightGBM, stored as arrays and evaluated by table lookup.

A tree with seven leaves has six splits. Their outcomes form a six-bit code, which indexes a table of leaf
values. Feature 0, the age, has its own table axis, so one pass over a history predicts every age.
`benchmarks/trees.py` compares this evaluator's speed with that of `Booster.predict`.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from tapestry_models.data.state import State

if TYPE_CHECKING:
    from lightgbm import Booster

LEAF_COUNT = 7
SPLIT_COUNT = LEAF_COUNT - 1
CODE_COUNT = 2**SPLIT_COUNT
ROWS_PER_CHUNK = 1024  # Keeps the comparison arrays in the CPU cache.
FLOAT32_MAX = float(np.finfo(np.float32).max)
BOOSTER_PARAMETERS = {
    "objective": "regression",
    "num_leaves": LEAF_COUNT,
    "verbosity": -1,
    # One thread and a fixed histogram layout make a fit independent of the process's thread settings.
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
}


def fit_booster(
    design: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, tree_count: int, **parameters: float
) -> Booster:
    """Fit up to `tree_count` trees to `design[row, feature]`. `parameters` are passed to LightGBM."""
    import lightgbm  # Imported here because only fitting needs it, and the import is slow.

    dataset = lightgbm.Dataset(design, labels, weight=weights)
    return lightgbm.train(BOOSTER_PARAMETERS | parameters, dataset, tree_count)


def export_forest(booster: Booster, tree_count: int, age_count: int) -> State:
    """Convert `booster` to split arrays `[split, tree]` and leaf values `[tree, code, age]`.

    LightGBM stops early when no split is possible; the remaining trees predict 0.
    """
    forest: State = {
        "feature": np.zeros((SPLIT_COUNT, tree_count), np.int64),
        "threshold": np.zeros((SPLIT_COUNT, tree_count), np.float32),
        "missing_left": np.zeros((SPLIT_COUNT, tree_count), np.int64),
        "leaves": np.zeros((tree_count, CODE_COUNT, age_count), np.float32),
    }
    codes, ages = np.indices((CODE_COUNT, age_count))

    def export_node(node: dict[str, Any], tree_index: int) -> np.ndarray | float:
        """Store the subtree's splits; return its values `[code, age]`. Bit `i` set: split `i` goes left."""
        if "leaf_value" in node:
            return float(node["leaf_value"])
        split_index, threshold = node["split_index"], node["threshold"]
        if node["split_feature"] == 0:
            goes_left = ages <= threshold
        else:
            goes_left = codes >> split_index & 1
            forest["feature"][split_index, tree_index] = node["split_feature"] - 1
            forest["threshold"][split_index, tree_index] = _round_down_to_float32(threshold)
            # LightGBM reads NaN as 0 in a feature that had no missing value in training.
            missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
            forest["missing_left"][split_index, tree_index] = missing_left
        left, right = (export_node(node[child], tree_index) for child in ("left_child", "right_child"))
        return np.where(goes_left, left, right)

    for tree_index, tree in enumerate(booster.dump_model()["tree_info"]):
        forest["leaves"][tree_index] = export_node(tree["tree_structure"], tree_index)
    return forest


def predict_forest(forest: State, features: np.ndarray) -> np.ndarray:
    """Return predictions `[row, age]` from float32 `features[feature, row]`, which exclude the age."""
    # NaN fails every comparison and goes right. Splits that send it left read a copy with -inf instead.
    extended = np.concatenate([features, np.fmax(features, -np.inf)])
    feature_indices = forest["feature"] + len(features) * forest["missing_left"]
    tree_count, _, age_count = forest["leaves"].shape
    leaves = forest["leaves"].reshape(-1, age_count)
    tree_offsets = CODE_COUNT * np.arange(tree_count)[:, None]
    predictions = np.empty((features.shape[1], age_count), np.float32)
    for start in range(0, len(predictions), ROWS_PER_CHUNK):
        chunk = extended[:, start : start + ROWS_PER_CHUNK]
        codes = np.zeros((tree_count, chunk.shape[1]), np.uint8)
        for split in reversed(range(SPLIT_COUNT)):
            codes += codes
            codes += (chunk[feature_indices[split]] <= forest["threshold"][split, :, None]).view(np.uint8)
        predictions[start : start + ROWS_PER_CHUNK] = leaves.take(tree_offsets + codes, axis=0).sum(axis=0)
    return predictions


def _round_down_to_float32(threshold: float) -> np.float32:
    """Round down, so that a float32 feature compares with the result as it does with `threshold`."""
    rounded = np.float32(min(threshold, FLOAT32_MAX))
    return np.nextafter(rounded, np.float32("-inf")) if float(rounded) > threshold else rounded
