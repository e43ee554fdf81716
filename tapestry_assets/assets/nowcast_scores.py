"""Each recipe's nowcasts of the real reports, beside the reports and the final values."""

from typing import Any

import pandas as pd

from tapestry_assets.assets.fits import FitAssets, get_fit_dependencies
from tapestry_assets.assets.forecasts import list_input_rounds
from tapestry_assets.assets.vintage_tables import decode_archive
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.partitions import BY_FOLD_AND_SEED
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.recipe_nowcasts import NowcastSource, build_nowcast, get_nowcast_source
from tapestry_models.nowcasting.evaluation import nowcast_table, score_by_age
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.recipes.reporting import covers_signal


def compute_nowcasts(context: StageContext) -> StageOutput:
    if not (rounds := list_input_rounds(context)):
        raise TapestryError(f"Nothing of season {context.fold.name} has been ingested.")
    state = context["fit"].read_state() if "fit" in context.inputs else {}
    table = nowcast_table(
        build_nowcast(context.settings, state), decode_archive(context["inputs"], context.domain), rounds
    )
    source = get_nowcast_source(context.settings)
    corrected = [
        signal for signal in context.domain.target_names if source and covers_signal(source.signals, signal)
    ]
    return StageOutput(table, context["inputs"].manifest.provenance, {"corrected signals": corrected})


def summarize_nowcasts(artifact: Artifact) -> pd.DataFrame:
    """Return the errors of the reports and the nowcasts, by corrected signal and age."""
    table, signals = artifact.read_table(), artifact.manifest.facts["corrected signals"]
    scores = score_by_age(table[table["signal"].isin(signals)])
    return scores.sort_values("signal", key=lambda column: column.map(signals.index), kind="stable")


def _display_scores(artifact: Artifact) -> dict[str, Any]:
    return {"errors": summarize_nowcasts(artifact)[["signal", "age", "relative_error", "relative_wis"]]}


def define_stage(name: str, recipe: Recipe, source: NowcastSource, fit_assets: FitAssets) -> Stage:
    fit = {"fit": get_fit_dependencies(recipe, fit_assets)[source.fit]} if source.fit else {}
    return Stage(
        f"nowcast_scores/{name}",
        "scores",
        f"The nowcasts of `{name}` ({source.label}) for ages 0 to 3, with the reported and final values.",
        compute_nowcasts,
        BY_FOLD_AND_SEED,
        fit | {"inputs": Dependency("round_inputs_final")},
        recipe,
        display=_display_scores,
        uses_device=source.fit == "forecaster",
        is_remote=True,
        estimated_seconds=2,
    )
