"""One fold's leaderboard: the recipes and the models submitted to the hubs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from tapestry_assets.pages.labels import format_signal_name
from tapestry_assets.report.backtests import Backtest
from tapestry_models.data.domain import Domain
from tapestry_models.recipes.external import Replay
from tapestry_models.scoring.skill import QUALIFYING_SHARE
from tapestry_models.scoring.summary import COMPOSITE, summarize_scores
from tapestry_models.scoring.tasks import score_tasks

ENSEMBLE, BASELINE = "Hub ensemble", "Hub baseline"
GROUPS = {
    "realtime": "Recipes, replayed with what was public at each deadline",
    "future": "Recipes that saw later data, and so had it easier than a real-time forecast",
    "hub": "Submitted to the hubs in real time",
}


class LeaderboardEntry(NamedTuple):
    name: str
    group: str
    detail: str
    summary: pd.DataFrame  # Indexed by signal.


class ScoreCell(NamedTuple):
    relative_wis: float
    task_count: int
    available_count: int

    @property
    def is_defined(self) -> bool:
        return not pd.isna(self.relative_wis)

    @property
    def qualifies(self) -> bool:
        return self.task_count / self.available_count >= QUALIFYING_SHARE


class LeaderboardRow(NamedTuple):
    name: str
    detail: str
    cells: list[ScoreCell | None]
    coverage: float


class Leaderboard(NamedTuple):
    columns: list[str]
    groups: dict[str, list[LeaderboardRow]]  # By title.


def score_hub_models(forecasts: pd.DataFrame, tasks: pd.DataFrame, domain: Domain) -> dict[str, pd.DataFrame]:
    """Return the task scores of each model of the hubs that has any.

    Each hub has its own ensemble and baseline. Together they cover every signal, so they share a name.
    """
    labels = {hub.ensemble: ENSEMBLE for hub in domain.hubs} | {hub.baseline: BASELINE for hub in domain.hubs}
    scores = {
        str(name): score_tasks(rows, tasks, complete=False, domain=domain)
        for name, rows in forecasts.dropna().groupby(forecasts["model"].astype(object).replace(labels))
    }
    return {name: table for name, table in scores.items() if len(table)}


def build_entries(
    backtests: Sequence[Backtest], hub_scores: Mapping[str, pd.DataFrame], domain: Domain
) -> list[LeaderboardEntry]:
    entrants = [
        LeaderboardEntry(name, "hub", "", summarize_scores(scores, domain=domain).set_index("signal"))
        for name, scores in hub_scores.items()
    ]
    entrants.sort(key=lambda entry: entry.summary.loc[COMPOSITE, "relative_wis"])
    return [*map(_build_recipe_entry, backtests), *entrants]


def _build_recipe_entry(backtest: Backtest) -> LeaderboardEntry:
    group = "future" if backtest.uses_future_data or backtest.fold.is_retrospective else "realtime"
    seeds = f"seed{'s' * (len(backtest.seeds) > 1)} {', '.join(map(str, backtest.seeds))}"
    detail = f"{backtest.recipe.protocol}, {seeds}" if backtest.uses_future_data else seeds
    if any(isinstance(spec, Replay) for spec in backtest.recipe.list_forecasters()):
        detail = f"stored forecasts, not auditable; {detail}"
    return LeaderboardEntry(backtest.name, group, detail, backtest.summary)


def build_leaderboard(
    entries: Sequence[LeaderboardEntry], tasks: pd.DataFrame, domain: Domain
) -> Leaderboard:
    task_counts = tasks["signal"].value_counts().to_dict() | {COMPOSITE: len(tasks)}
    signals = [signal for signal in domain.target_names if task_counts.get(signal)]
    groups = {
        title: [_build_row(entry, [COMPOSITE, *signals], task_counts) for entry in members]
        for group, title in GROUPS.items()
        if (members := [entry for entry in entries if entry.group == group])
    }
    return Leaderboard(["Composite", *(format_signal_name(signal, domain) for signal in signals)], groups)


def _build_row(entry: LeaderboardEntry, signals: list[str], task_counts: Mapping[str, int]) -> LeaderboardRow:
    """An entry that lacks a signal gets no composite."""
    summary = entry.summary if len(entry.summary) == len(signals) else entry.summary.drop(COMPOSITE)
    cells = {
        signal: ScoreCell(row["relative_wis"], int(row["tasks"]), task_counts[signal])
        for signal, row in summary.iterrows()
        if signal in signals
    }
    coverage = entry.summary.loc[COMPOSITE, "coverage_90"]
    return LeaderboardRow(entry.name, entry.detail, [cells.get(signal) for signal in signals], coverage)
