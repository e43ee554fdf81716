"""The recipes' scores on FluSight's extra targets, beside the ensemble's on the same tasks."""

from typing import NamedTuple

import pandas as pd

from tapestry_assets.pages.labels import EXTRA_TARGET_NAMES
from tapestry_assets.report.backtests import FoldResults
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_models.data.hubs import PEAK_SIZE, PEAK_WEEK, RATE_CHANGE
from tapestry_models.errors import TapestryError
from tapestry_models.hub.extra_target_scores import KEYS, SIGNAL_NAMES, score_extra_targets
from tapestry_models.notes import collect_notes
from tapestry_models.places import LOCATIONS, SCORED

MEASURES = {
    RATE_CHANGE: ("rps", "Ranked probability score"),
    PEAK_WEEK: ("log_score", "Log score"),
    PEAK_SIZE: ("log_wis", "Log WIS"),
}


class ExtraTargetScore(NamedTuple):
    target: str
    measure: str
    task_count: int
    score: float
    ensemble_score: float


class ExtraTargetScores(NamedTuple):
    by_recipe: dict[str, list[ExtraTargetScore]]
    notes: list[str]


def compare_extra_targets(home: Home, results: FoldResults) -> ExtraTargetScores:
    forecasts = {
        backtest.name: backtest.extra_targets for backtest in results.backtests if backtest.extra_targets
    }
    if not (forecasts and results.ensemble_extra_targets):
        return ExtraTargetScores({}, [])
    truth, rows = queries.query_truth(home), results.ensemble_extra_targets.read_table()
    with collect_notes() as notes:
        try:
            ensemble = score_extra_targets(rows[rows["location"].isin(LOCATIONS[SCORED])], truth)
        except TapestryError as error:
            return ExtraTargetScores({}, [f"The ensemble's extra targets cannot be scored: {error}"])
        by_recipe = {
            name: _summarize_shared_tasks(score_extra_targets(artifact.read_table(), truth), ensemble)
            for name, artifact in forecasts.items()
        }
    return ExtraTargetScores(by_recipe, notes)


def _summarize_shared_tasks(scores: pd.DataFrame, ensemble: pd.DataFrame) -> list[ExtraTargetScore]:
    if scores.empty or ensemble.empty:
        return []
    shared = scores.merge(ensemble, on=["signal", *KEYS], suffixes=("", "_ensemble"))
    return [
        ExtraTargetScore(
            EXTRA_TARGET_NAMES[target], measure, len(rows), *rows[[column, f"{column}_ensemble"]].mean()
        )
        for target, (column, measure) in MEASURES.items()
        if len(rows := shared[shared["signal"] == SIGNAL_NAMES[target]])
    ]
