"""A recipe's fitted model for one round, and that round's trajectories as a table."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd

from tapestry_assets.assets.rounds import check_round_exists, configure_round
from tapestry_assets.assets.submissions import ASSET, RoundRequest, load_round_model
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.runs import materialize
from tapestry_assets.settings.recipes import get_recipe
from tapestry_models.data.archive import Archive
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.notes import add_note

MAX_ROWS = 50_000_000


def load_round_recipe(
    graph: Graph, reference: date, recipe: str, seed: int, options: ExecutionOptions | None
) -> tuple[FittedRecipe, Archive]:
    """Fit what round `reference` needs, add its notes, and return the recipe with that round's inputs."""
    round_graph = configure_round(graph, reference, RoundRequest(recipe=recipe, seed=seed), ())
    node = AssetPartition(ASSET, str(reference))
    parents = round_graph.collect_ancestry([node])[node]
    context = materialize(round_graph, parents, options).resolver.create_context(node)
    assert context is not None
    for note in context.inherited_notes:
        add_note(note)
    return load_round_model(context, recipe)


def draw_round_samples(
    graph: Graph,
    reference: date | None,
    recipe: str,
    seed: int,
    signals: Sequence[str],
    location_codes: Sequence[str],
    options: ExecutionOptions,
) -> pd.DataFrame:
    """Return one row per series, sample and horizon. An empty `signals` or `location_codes` selects all."""
    domain, reference = graph.domain, reference or graph.deadlines.get_coming_round(datetime.now(UTC))
    check_round_exists(domain, reference)
    fitted, archive = load_round_recipe(graph, reference, get_recipe(graph.home, recipe)[0], seed, options)
    view = fitted.build_view(archive, domain.get_round_index(reference))
    prediction = fitted.predict_round(view)
    fitted.note_coverage(view, prediction)
    is_target = ~prediction.fallback_mask.all(axis=1) & np.isin(
        domain.target_names, signals or domain.target_names
    )
    is_location = [not location_codes or location.code in location_codes for location in domain.locations]
    targets, locations = np.nonzero(domain.is_forecast & is_target[:, None] & is_location)
    draws = prediction.draws[:, targets, :, locations]  # [series, sample, horizon]
    if not 0 < draws.size <= MAX_ROWS:
        raise TapestryError(
            f"Recipe {recipe} has {draws.size:,} sampled values for these signals and locations in round "
            f"{reference}; expected 1 to {MAX_ROWS:,}."
        )
    series, samples, horizons = np.indices(draws.shape, np.int32).reshape(3, -1)
    return pd.DataFrame(
        {
            "reference_date": pd.Timestamp(reference),
            "signal": pd.Categorical.from_codes(targets, domain.target_names)[series],
            "location": pd.Categorical.from_codes(locations, domain.location_keys)[series],
            "sample": samples,
            "horizon": horizons + domain.horizons[0],
            "value": draws.ravel(),
            "is_fallback": prediction.is_fallback[targets, :, locations][series, horizons],
        }
    )
