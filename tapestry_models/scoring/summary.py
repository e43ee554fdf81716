"""Aggregate task scores by signal and into the composite."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.notes import add_note
from tapestry_models.scoring.relative import compute_composite, compute_relative_wis
from tapestry_models.scoring.tasks import INTERVALS
from tapestry_models.scoring.wis import WisComponents

COMPOSITE = "all"
COVERAGE_COLUMNS = {f"covered_{percent}": f"coverage_{percent}" for percent in INTERVALS}
MEAN_COLUMNS = ("wis", *WisComponents._fields, "log_wis")
SUMMARY_COLUMNS = (
    *("tasks", "wis", "relative_wis", "log_relative_wis", "coverage_50", "coverage_90"),
    *("coverage_80", "coverage_95", *WisComponents._fields, "log_wis"),
)


def summarize_scores(task_scores: pd.DataFrame, by: Sequence[str] = (), domain: Domain = CDC) -> pd.DataFrame:
    """Return one row per signal, then the composite, for each group of the columns `by`.

    The composite has no mean WIS, because its signals differ in unit.
    """
    keys = [*by, "signal"]
    scores = task_scores.astype({"signal": object}).rename(columns=COVERAGE_COLUMNS)
    groups = scores.groupby(keys, observed=True)
    signals = groups[[name for name in (*MEAN_COLUMNS, *COVERAGE_COLUMNS.values()) if name in scores]].mean()
    signals = signals.assign(
        tasks=groups.size(),
        relative_wis=_compute_group_relative_wis(scores, keys, domain),
        log_relative_wis=_compute_log_relative_wis(scores, keys, domain),
    ).reset_index()
    rows = pd.concat([signals, _build_composite_rows(signals, keys, domain)]).reindex(
        columns=[*keys, *SUMMARY_COLUMNS]
    )
    order = {signal: index for index, signal in enumerate((*domain.target_names, COMPOSITE))}
    return rows.sort_values(
        keys, key=lambda key: key.map(order) if key.name == "signal" else key, ignore_index=True
    )


def _compute_group_relative_wis(scores: pd.DataFrame, keys: list[str], domain: Domain) -> pd.Series:
    """Return the relative WIS of each group of `keys`."""
    groups = scores.groupby(keys, observed=True)
    cells = (groups.ngroup().to_numpy(int), pd.Categorical(scores["location"], domain.location_keys).codes)
    wis, ensemble_wis = np.zeros((2, groups.ngroups, len(domain.location_keys)))
    np.add.at(wis, cells, scores["wis"].to_numpy(float))
    np.add.at(ensemble_wis, cells, scores["ensemble_wis"].to_numpy(float))
    if (ensemble_wis[cells] <= 0).any():
        add_note("Relative WIS leaves out each location where the ensemble's summed WIS is 0.")
    return pd.Series(compute_relative_wis(wis, ensemble_wis, domain), groups.size().index)


def _compute_log_relative_wis(scores: pd.DataFrame, keys: list[str], domain: Domain) -> pd.Series:
    """Return the summed log WIS over the ensemble's, without the US in `cdc`."""
    states = scores[["log_wis", "ensemble_log_wis"]].where(
        (scores["location"] != "US") | (not domain.is_cdc), axis=0
    )
    sums = states.groupby([scores[key] for key in keys], observed=True).sum()
    return sums["log_wis"] / sums["ensemble_log_wis"].where(sums["ensemble_log_wis"] > 0)


def _build_composite_rows(signals: pd.DataFrame, keys: list[str], domain: Domain) -> pd.DataFrame:
    rows = signals.assign(signal=COMPOSITE)
    groups = rows.groupby(keys, observed=True)
    composites = groups.agg({"tasks": "sum", "log_relative_wis": "mean"})
    relative = np.full((groups.ngroups, len(domain.target_names)), np.nan)
    relative[groups.ngroup().to_numpy(int), pd.Categorical(signals["signal"], domain.target_names).codes] = (
        rows["relative_wis"]
    )
    for name in (name for name in COVERAGE_COLUMNS.values() if name in rows):
        covered = rows.assign(covered=rows[name] * rows["tasks"]).groupby(keys, observed=True)["covered"]
        composites[name] = (covered.sum() / composites["tasks"]).where(covered.count() == covered.size())
    return composites.assign(relative_wis=compute_composite(relative, domain)).reset_index()
