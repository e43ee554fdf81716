"""A sweep's results and comparisons as plain JSON values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tapestry_assets.sweep.design import Experiment
from tapestry_assets.sweep.estimate import count_fits
from tapestry_models.scoring.bootstrap import PairedChange
from tapestry_models.scoring.comparison import ComparisonGrid, Configuration, RankedConfiguration

RETROSPECTIVE_NOTE = "Retrospective: this fold trains on a later season. Do not rank it with forward folds."
DIFFERENT_TASKS_NOTE = (
    "These configurations forecast different tasks, so their composites are not comparable and no change is "
    "computed. Give the design `targets` that all of them forecast."
)


class SeedResult(NamedTuple):
    composites: np.ndarray  # As observed, then in each bootstrap resample.
    summary: list[dict[str, Any]]  # One row per signal.
    notes: list[str]


@dataclass(frozen=True)
class ExperimentResult:
    """An experiment's stored scores by configuration and seed, and the cause of each failure."""

    experiment: Experiment
    seed_results: dict[Configuration, dict[int, SeedResult]]
    failures: dict[tuple[Configuration, int], str]

    @cached_property
    def grid(self) -> ComparisonGrid:
        scores = {
            configuration: {seed: result.composites for seed, result in results.items()}
            for configuration, results in self.seed_results.items()
        }
        return ComparisonGrid(scores, self.experiment.seeds)

    @property
    def has_shared_tasks(self) -> bool:
        """Whether every result has the same number of tasks of each signal."""
        summaries = (result.summary for results in self.seed_results.values() for result in results.values())
        return len({tuple((row["signal"], row["tasks"]) for row in summary) for summary in summaries}) < 2

    def list_notes(self, configuration: Configuration) -> list[str]:
        results = self.seed_results[configuration].values()
        return list(dict.fromkeys(note for result in results for note in result.notes))


def build_findings(results: Sequence[ExperimentResult], device: str, notes: list[str]) -> dict[str, Any]:
    """`comparisons` has one entry per block and fold, forward folds first; `results` a row per signal."""
    ordered = sorted(results, key=lambda result: result.experiment.fold.is_retrospective)
    return {
        **count_fits([result.experiment for result in results]),
        "device": device,
        "notes": notes,
        "comparisons": [_build_comparison(result, notes) for result in ordered],
        "failures": [
            {**_get_labels(result), **configuration._asdict(), "seed": seed, "error": error}
            for result in ordered
            for (configuration, seed), error in result.failures.items()
        ],
        "results": [
            {
                **_get_labels(result),
                **configuration._asdict(),
                "seed": seed,
                **row,
                "notes": seed_result.notes,
            }
            for result in ordered
            for configuration, seed_results in result.seed_results.items()
            for seed, seed_result in seed_results.items()
            for row in seed_result.summary
        ],
    }


def plan_confirmations(results: Sequence[ExperimentResult], winner_count: int) -> list[Experiment]:
    """Return each forward experiment's winners and their controls, on seeds that the design does not use."""
    first_seed = 1 + max(seed for result in results for seed in result.experiment.seeds)
    confirmations = []
    for result in results:
        experiment, winners = result.experiment, result.grid.rank_configurations()[:winner_count]
        selected = {configuration for winner in winners for configuration in (winner.cell, winner.control)}
        if selected and not experiment.fold.is_retrospective:
            recipes = {key: recipe for key, recipe in experiment.recipes.items() if key in selected}
            seeds, block = (
                range(first_seed, first_seed + len(experiment.seeds)),
                f"{experiment.block} (fresh seeds)",
            )
            confirmations.append(replace(experiment, block=block, seeds=seeds, recipes=recipes))
    return confirmations


def _get_labels(result: ExperimentResult) -> dict[str, Any]:
    return {"block": result.experiment.block, "season": result.experiment.fold.name}


def _build_comparison(result: ExperimentResult, shared_notes: list[str]) -> dict[str, Any]:
    grid, is_retrospective = result.grid, result.experiment.fold.is_retrospective

    def list_own_notes(configuration: Configuration) -> list[str]:
        return [note for note in result.list_notes(configuration) if note not in shared_notes]

    notes = [RETROSPECTIVE_NOTE] if is_retrospective else []
    ranking, effects = grid.rank_configurations(), grid.compute_main_effects()
    if not result.has_shared_tasks:
        notes.append(DIFFERENT_TASKS_NOTE)
        ranking, effects = [ranked._replace(change=None) for ranked in ranking], []
    return _get_labels(result) | {
        "retrospective": is_retrospective,
        "seeds": list(grid.seeds),
        "notes": notes,
        "ranking": [_build_ranking_row(ranked, list_own_notes(ranked.cell)) for ranked in ranking],
        "main_effects": [effect._asdict() | effect.change._asdict() for effect in effects],
        "incomplete": [
            configuration._asdict() | {"seeds": list(results), "notes": list_own_notes(configuration)}
            for configuration, results in result.seed_results.items()
            if configuration not in grid.complete
        ],
    }


def _build_ranking_row(ranked: RankedConfiguration, notes: list[str]) -> dict[str, Any]:
    return {
        "rank": ranked.rank,
        **ranked.cell._asdict(),
        "composite": ranked.composite,
        "seed_sd": ranked.seed_sd,
        "control": ranked.control._asdict(),
        **(ranked.change._asdict() if ranked.change else dict.fromkeys(PairedChange._fields)),
        "notes": notes,
    }
