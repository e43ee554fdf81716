"""Pairwise skill: a ranking of models that did not all forecast the same tasks."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tapestry_models.notes import add_note
from tapestry_models.signals import TASK_COLUMNS

QUALIFYING_SHARE = 0.75  # FluSight ranks the models that forecast at least this share of the tasks.


def compute_pairwise_skill(scores: np.ndarray) -> np.ndarray:
    """Return each model's geometric mean ratio to every model, itself included, on their shared tasks.

    `scores[task, model]` is NaN where a model gave no forecast. A pair is skipped if it has no overlap, or
    if either sum is 0. A model whose every overlapping pair is skipped for a zero gets NaN.
    """
    has_forecast = np.isfinite(scores)
    sums = np.nan_to_num(scores).T @ has_forecast
    overlap = (has_forecast.T.astype(float) @ has_forecast > 0) & ~np.eye(len(sums), dtype=bool)
    comparable = overlap & (sums > 0) & (sums.T > 0)
    if (overlap != comparable).any():
        add_note(
            "Pairwise skill skips each pair in which a model's summed WIS is 0, "
            "and is null for a model with no other pair."
        )
    ratios = np.divide(sums, sums.T, out=np.ones_like(sums), where=comparable)
    skill = np.exp(np.log(ratios).sum(axis=1) / (comparable.sum(axis=1) + 1))
    is_defined = has_forecast.any(axis=0) & (comparable.any(axis=1) | ~overlap.any(axis=1))
    return np.where(is_defined, skill, np.nan)


def compute_pairwise_relative(
    scores: pd.DataFrame, column: str, by: Sequence[str], baselines: Mapping[str, str]
) -> pd.DataFrame:
    """Return `by`, `model` and `relative`: per group, skill in `column` over that of the signal's baseline.

    `by` includes `signal`. A group without the baseline gets NaN and a note.
    """
    wide = scores.set_index(list(dict.fromkeys([*by, *TASK_COLUMNS, "model"])))[column].unstack("model")
    values, models, keys = (
        wide.to_numpy(float),
        list(wide.columns),
        wide.index.to_frame(index=False)[list(by)],
    )
    groups = list(keys.groupby(list(by), observed=True).indices.values())
    names = keys.iloc[[rows[0] for rows in groups]].reset_index(drop=True)
    skills = np.array([compute_pairwise_skill(values[rows]) for rows in groups]).reshape(-1, len(models))
    is_baseline = names["signal"].map(baselines).to_numpy()[:, None] == np.array(models, object)
    reference = np.fmax.reduce(np.where(is_baseline, skills, np.nan), axis=1)
    _note_missing_baseline(names[np.isnan(reference) & np.isfinite(skills).any(axis=1)])
    rows = names.merge(pd.DataFrame({"model": models}), how="cross")
    return rows.assign(relative=(skills / reference[:, None]).ravel())


def _note_missing_baseline(groups: pd.DataFrame) -> None:
    names = [
        ", ".join(f"{key} {value}" for key, value in row.items())
        for row in groups.astype(str).to_dict("records")
    ]
    if names:
        suffix = f"; and {len(names) - 10} more groups" if len(names) > 10 else ""
        listed = "; ".join(names[:10])
        add_note(
            f"Pairwise skill is null where the hub's baseline is absent or its skill is null: "
            f"{listed}{suffix}."
        )
