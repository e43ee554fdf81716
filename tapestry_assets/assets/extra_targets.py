"""Each recipe's rate change, peak week and peak size for the rounds in which the ensemble has them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tapestry_assets.assets import forecasts
from tapestry_assets.assets.data import hash_store_and_views
from tapestry_assets.assets.fits import FitAssets, get_fit_dependencies
from tapestry_assets.assets.vintage_tables import decode_archive
from tapestry_assets.engine.partitions import BY_FOLD
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_assets.settings.home import Home
from tapestry_assets.store.extra_targets import list_extra_target_seasons, query_extra_targets
from tapestry_models.data.archive import to_round_indices
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.hub.extra_target_scores import SIGNAL_NAMES
from tapestry_models.hub.round_forecast import build_round_forecast
from tapestry_models.hub.rules import build_default_rules
from tapestry_models.hub.tables import build_submission_rows
from tapestry_models.recipes.recipe import Recipe

COLUMNS = ["reference_date", "target", "horizon", "location", "output_type_id", "value"]


def compute_hub_extra_targets(context: StageContext) -> StageOutput:
    return StageOutput(query_extra_targets(context.home, context.fold.season))


def compute_extra_targets(context: StageContext) -> StageOutput:
    """Return the rows that `forecast` would write under the season's built-in rules."""
    ensemble, parts = context["ensemble"].read_table(), []
    scored_rounds = to_round_indices(ensemble["reference_date"], context.domain)
    fitted = forecasts.load_fitted_recipe(context, context.settings, context.seed)
    archive = decode_archive(context["inputs"], context.domain)
    for round_ in np.intersect1d(scored_rounds, forecasts.list_input_rounds(context)).tolist():
        prediction = fitted.predict_round(view := fitted.build_view(archive, round_))
        if prediction.fallback_mask[context.domain.target_names.index(FLUSIGHT.admissions)].all():
            continue
        forecast = replace(build_round_forecast(fitted, view, prediction=prediction), trajectories=None)
        rows = build_submission_rows(
            FLUSIGHT, forecast, build_default_rules(FLUSIGHT, forecast.reference_date)
        )
        rows = rows[rows["target"].isin(SIGNAL_NAMES)].astype(object)
        parts.append(rows.assign(reference_date=pd.Timestamp(forecast.reference_date)))
    table = pd.concat(parts, ignore_index=True)[COLUMNS] if parts else pd.DataFrame(columns=COLUMNS)
    table[["horizon", "value"]] = table[["horizon", "value"]].apply(pd.to_numeric)
    return StageOutput(table, context["inputs"].manifest.provenance)


def define_stages(
    home: Home, domain: Domain, recipes: Mapping[str, Recipe], fit_assets: FitAssets
) -> list[Stage]:
    """There are none until the store has an ensemble to compare with."""
    if not list_extra_target_seasons(home):
        return []
    ensemble = Stage(
        "hub_extra_targets",
        "scores",
        "The FluSight ensemble's rate change, peak week and peak size in a season.",
        compute_hub_extra_targets,
        BY_FOLD,
        {"releases": Dependency("releases")},
        hash_external=hash_store_and_views,
    )
    parents = {"ensemble": Dependency(ensemble.name)}
    return [ensemble] + [
        replace(
            forecasts.define_stage(domain, name, recipe, get_fit_dependencies(recipe, fit_assets) | parents),
            name=f"extra_targets/{name}",
            description=f"FluSight's rate change, peak week and peak size from `{name}`, for the report.",
            compute=compute_extra_targets,
            contract=None,
        )
        for name, recipe in recipes.items()
        if FLUSIGHT.admissions in (recipe.targets or domain.target_names) and not recipe.is_partial
    ]
