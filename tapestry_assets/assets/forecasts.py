"""Each recipe's forecasts for every round of a season."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pandas as pd

from tapestry_assets.assets.panels import get_variant_name
from tapestry_assets.assets.plugin_inputs import depend_on_hub_forecasts
from tapestry_assets.assets.vintage_tables import decode_archive
from tapestry_assets.engine.fitted_recipes import ModelEnvironment, create_fitted_recipe
from tapestry_assets.engine.partitions import BY_FOLD_AND_SEED, parse_fold_name
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import get_fold, list_folds
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.rounds import FittedRecipe, forecast_rounds
from tapestry_models.notes import add_note
from tapestry_models.recipes.costs import estimate_backtest_seconds
from tapestry_models.recipes.external import Plugin
from tapestry_models.recipes.fits import list_fits
from tapestry_models.recipes.network import Network
from tapestry_models.recipes.recipe import Recipe

OPTIMISTIC_NOTE = (
    "Optimistic: this season has no release history, so the backtest runs under `finalized`, on revised "
    "values that no forecaster had at the time."
)


def compute_forecasts(context: StageContext) -> StageOutput:
    return build_output(context, forecast_season(context))


def build_output(context: StageContext, table: pd.DataFrame) -> StageOutput:
    facts = {"is_partial": True} if context.settings.is_partial else {}
    return StageOutput(table, context["inputs"].manifest.provenance, facts)


def forecast_season(context: StageContext, fitted: FittedRecipe | None = None) -> pd.DataFrame:
    """Return the forecast table of `fitted`, by default the recipe of `context` with its input fits."""
    if not (rounds := list_input_rounds(context)):
        raise TapestryError(
            f"Season {context.fold.season} has no data to forecast from. "
            "Run `tapestry ingest`, or try `tapestry demo`."
        )
    if context.fold.lacks_release_history:
        add_note(OPTIMISTIC_NOTE)
    fitted = fitted or load_fitted_recipe(context, context.settings, context.seed)
    table = forecast_rounds(fitted, decode_archive(context["inputs"], context.domain), rounds)
    if table.empty:
        raise TapestryError(f"The recipe has no forecast of any of its targets in {context.fold.season}.")
    return table


def load_fitted_recipe(context: StageContext, recipe: Recipe, seed: int) -> FittedRecipe:
    """`context` has the inputs of `get_fit_dependencies`, and `inputs`."""
    archive = decode_archive(context["inputs"], context.domain) if recipe.uses_final_inputs else None
    environment = ModelEnvironment(context.home, context.domain, context.worker_count, final_archive=archive)
    return create_fitted_recipe(
        environment, recipe, seed, {name: context[name] for name in list_fits(recipe)}
    )


def list_input_rounds(context: StageContext) -> range:
    return context.fold.list_rounds(context["inputs"].manifest.facts["rounds"])


def get_inputs_asset(recipe: Recipe) -> str:
    return get_variant_name("round_inputs", final=recipe.uses_final_inputs)


def _adapt_to_fold(domain: Domain, stage: Stage, partition: str) -> Stage:
    assert isinstance(stage.settings, Recipe)
    recipe = stage.settings.adapt_to_fold(get_fold(parse_fold_name(partition), domain))
    dependencies = {name: parent for name, parent in stage.dependencies.items() if name != "final inputs"}
    return replace(
        stage, settings=recipe, dependencies=dependencies | {"inputs": Dependency(get_inputs_asset(recipe))}
    )


def define_stage(domain: Domain, name: str, recipe: Recipe, parents: Mapping[str, Dependency]) -> Stage:
    """`parents` are the recipe's fits, from `get_fit_dependencies`."""
    models = recipe.list_forecasters()
    stage = Stage(
        f"forecasts/{name}",
        "forecasts",
        f"Quantiles of `{name}` for every round of the season, under the `{recipe.protocol}` protocol.",
        compute_forecasts,
        BY_FOLD_AND_SEED,
        {**parents, "inputs": Dependency(get_inputs_asset(recipe))},
        recipe,
        models=models,
        contract="Forecasts",
        uses_device=any(isinstance(spec, Network) for spec in models),
        is_remote=True,
        estimated_seconds=estimate_backtest_seconds(recipe),
    )
    if any(fold.lacks_release_history for fold in list_folds(domain).values()):
        parents = {**stage.dependencies, "final inputs": Dependency(get_variant_name("round_inputs", True))}
        stage = replace(stage, dependencies=parents).add_specialization(partial(_adapt_to_fold, domain))
    return (
        depend_on_hub_forecasts(stage, domain, recipe.realtime)
        if any(isinstance(spec, Plugin) for spec in models)
        else stage
    )
