"""Each recipe's scores against the hub ensemble, and the leaderboard of all that are stored."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.partitions import BY_FOLD_AND_SEED, parse_fold_and_seed
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_assets.engine.storage import ArtifactStore
from tapestry_assets.pages.score_plot import render_score_plot
from tapestry_models.data.folds import RETROSPECTIVE
from tapestry_models.errors import TapestryError
from tapestry_models.notes import add_note
from tapestry_models.scoring.summary import COMPOSITE, SUMMARY_COLUMNS, summarize_scores
from tapestry_models.scoring.tasks import score_tasks

# Few and short, so that the table fits beside the partition list of a 1280-pixel window.
DISPLAYED_COLUMNS = {"signal": "signal", "relative_wis": "rel_wis", "coverage_90": "cov_90"}


def compute_scores(context: StageContext) -> StageOutput:
    forecasts = context["forecasts"]
    table = score_forecasts(context, forecasts.read_table(), "is_partial" in forecasts.manifest.facts)
    summary = summarize_scores(table, domain=context.domain)
    return StageOutput(table, forecasts.manifest.provenance, {"summary": to_records(summary)})


def score_forecasts(context: StageContext, forecasts: pd.DataFrame, is_partial: bool) -> pd.DataFrame:
    """Score `forecasts` on the input `tasks` of their signals, from the fold's cutoff on.

    A missing forecast is an error, unless `is_partial`.
    """
    tasks, fold = context["tasks"].read_table(), context.fold
    if not fold.lacks_release_history:
        tasks = tasks[tasks["reference_date"] >= pd.Timestamp(fold.first_round)]
    tasks = tasks[tasks["signal"].isin(signals := forecasts["signal"].unique())]
    scores = score_tasks(forecasts, tasks, not is_partial, context.domain)
    if scores.empty:
        raise TapestryError(f"No forecast of {', '.join(signals)} has a scored task in {fold.season}.")
    if len(scores) < len(tasks):
        add_note(
            f"It is scored on the {len(scores):,} of its targets' {len(tasks):,} tasks that it forecasts."
        )
    return scores


def to_records(summary: pd.DataFrame) -> list[dict[str, Any]]:
    return summary.astype(object).where(summary.notna(), None).to_dict("records")


def read_summary(artifact: Artifact) -> pd.DataFrame:
    """Return `summarize_scores` of a `scores` artifact."""
    summary = pd.DataFrame(artifact.manifest.facts["summary"])
    return summary.astype({name: float for name in SUMMARY_COLUMNS if name != "tasks"})


def compute_leaderboard(context: StageContext) -> StageOutput:
    figures, rows = ["relative_wis", "coverage_90", "tasks"], []
    for recipe, partitions in context.inputs.items():
        for partition, artifact in partitions.items():
            composite = read_summary(artifact).set_index("signal").loc[COMPOSITE]
            fold, seed = parse_fold_and_seed(partition)
            rows.append([recipe, fold, str(seed), *composite[figures]])
    groups = pd.DataFrame(rows, columns=["recipe", "season", "seed", *figures]).groupby(["season", "recipe"])
    table = groups.agg(
        seeds=("seed", ", ".join),
        composite=("relative_wis", "mean"),
        coverage_90=("coverage_90", "mean"),
        tasks=("tasks", "min"),
    ).reset_index()
    table["retrospective"] = table["season"] == RETROSPECTIVE
    # Only composites of the same tasks are comparable.
    order = {"retrospective": True, "season": True, "seeds": True, "tasks": False, "composite": True}
    return StageOutput(table.sort_values(list(order), ascending=list(order.values()), ignore_index=True))


def select_displayed_columns(summary: pd.DataFrame) -> pd.DataFrame:
    return summary[list(DISPLAYED_COLUMNS)].rename(columns=DISPLAYED_COLUMNS)


def _display_scores(artifact: Artifact) -> dict[str, Any]:
    summary = read_summary(artifact)
    ratios = summary.set_index("signal")["relative_wis"]
    return {
        "composite": round(float(ratios[COMPOSITE]), 4),
        "scores": select_displayed_columns(summary),
        "plot": render_score_plot(ratios.dropna()),
    }


def define_stage(name: str) -> Stage:
    return Stage(
        f"scores/{name}",
        "scores",
        f"WIS, its components and coverage of `{name}` on every task that the hub's ensemble forecast.",
        compute_scores,
        BY_FOLD_AND_SEED,
        {"forecasts": Dependency(f"forecasts/{name}"), "tasks": Dependency("hub_tasks")},
        contract="Scores",
        display=_display_scores,
    )


def define_leaderboard_stage(recipe_names: Iterable[str], store: ArtifactStore) -> Stage:
    def depend_on_stored(asset: str) -> Dependency:
        return Dependency(asset, lambda _: store.list_partitions(asset))

    return Stage(
        "leaderboard",
        "scores",
        "The composite of every stored backtest, averaged over its seeds. The ensemble scores 1.",
        compute_leaderboard,
        dependencies={name: depend_on_stored(f"scores/{name}") for name in recipe_names},
        display=lambda artifact: {"leaderboard": artifact.read_table()},
    )
