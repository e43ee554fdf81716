"""The future information that other protocols, the retrospective fold and replays use by design."""

from collections.abc import Mapping

import pandas as pd

from tapestry_assets.audit.verdict import format_timestamp
from tapestry_assets.engine.lineage import Lineage
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.storage import ArtifactStore
from tapestry_assets.settings.home import Home
from tapestry_assets.store.deadlines import load_deadlines
from tapestry_models.data.folds import Fold
from tapestry_models.data.training import filter_rows_since, has_cutoff
from tapestry_models.recipes.external import Replay
from tapestry_models.recipes.recipe import Recipe

INPUT_DESCRIPTIONS = {
    "scheduled": "Inputs: final values stand in wherever no report was archived by the deadline.",
    "finalized": "Inputs: every value is final, with revisions that came after the deadline.",
}


def list_future_information(
    lineage: Lineage, recipe: Recipe, parents: Mapping[str, AssetPartition]
) -> list[str]:
    """`parents` has the fits of `recipe`. The result is empty if each is under the promise of `realtime`."""
    descriptions = []
    for prefix, name, component, _ in recipe.list_components():
        if isinstance(spec := component.forecaster, Replay):
            texts = [f"Forecasts: {spec.source}, which were not public by the deadlines."]
        elif has_cutoff(lineage.fold, component.realtime):
            continue
        else:
            (panel,) = lineage.graph.map_inputs(parents[f"{prefix}forecaster"])["panel"]
            texts = _describe_protocol(lineage.graph.home, component, lineage.fold, panel)
        descriptions += [f"Member {name}. {text}" if name else text for text in texts]
    return list(dict.fromkeys(descriptions))


def _describe_protocol(home: Home, recipe: Recipe, fold: Fold, panel: AssetPartition) -> list[str]:
    rows = filter_rows_since(ArtifactStore(home).require_latest(panel).read_table(), recipe.first_season)
    late = rows[rows["round"] > pd.Timestamp(fold.first_round)]
    latest = late["released"].max()
    descriptions = [
        f"Training: final values. {len(late):,} of {len(rows):,} rows were not public at the fold's cutoff, "
        f"{format_timestamp(fold.get_cutoff(load_deadlines(home)).isoformat())}"
        + ("." if pd.isna(latest) else f"; the last came {format_timestamp(latest.isoformat())}.")
    ]
    if fold.lacks_release_history:
        descriptions.append(f"Season {fold.season} has no release history, so its backtest is optimistic.")
    if fold.is_retrospective:
        descriptions.append(
            f"Training: the whole of season {fold.training_seasons[-1]}, which follows {fold.season}."
        )
    return descriptions + (
        [INPUT_DESCRIPTIONS[recipe.protocol]] if recipe.protocol in INPUT_DESCRIPTIONS else []
    )
