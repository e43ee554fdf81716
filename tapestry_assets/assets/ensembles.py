"""An ensemble's forecasts for every round of a season, from those of its members."""

from dataclasses import replace
from functools import partial

from tapestry_assets.assets import forecasts
from tapestry_assets.assets.fits import select_seeds
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.fitted_recipes import create_fitted_ensemble
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_models.data.domain import Domain
from tapestry_models.forecasting.coverage import is_coverage_note
from tapestry_models.forecasting.replay import index_forecast_table, select_round_quantiles
from tapestry_models.recipes.recipe import Ensemble, Recipe

ESTIMATED_SECONDS = 10


def compute_ensemble(context: StageContext) -> StageOutput:
    recipe, members, notes = context.settings, [], [*context["inputs"].manifest.notes]
    for member in recipe.forecaster.list_members():
        artifact = _find_seed(context, member.name, context.seed if member.seed is None else member.seed)
        rows = index_forecast_table(artifact.read_table().query("not is_fallback"), context.domain)
        members.append(partial(select_round_quantiles, rows))
        notes += [note for note in artifact.manifest.notes if not is_coverage_note(note)]
    table = forecasts.forecast_season(context, create_fitted_ensemble(recipe, context.seed, members))
    return replace(forecasts.build_output(context, table), notes=notes, inherits_notes=False)


def _find_seed(context: StageContext, name: str, seed: int) -> Artifact:
    return context.inputs[f"forecasts/{name}"][f"{context.fold.name}|{seed}"]


def define_stage(domain: Domain, name: str, recipe: Recipe) -> Stage:
    ensemble = recipe.forecaster
    assert isinstance(ensemble, Ensemble)
    select = partial(select_seeds, ensemble.seeds) if ensemble.seeds else None
    parents = {
        f"forecasts/{member.name}": Dependency(f"forecasts/{member.name}", select)
        for member in ensemble.members
    }
    names = ", ".join(f"`{member.name}`" for member in ensemble.members)
    return replace(
        forecasts.define_stage(domain, name, recipe, parents),
        description=f"The `{ensemble.method}` ensemble of {names}, for every round of the season.",
        compute=compute_ensemble,
        models=(),
        uses_device=False,
        estimated_seconds=ESTIMATED_SECONDS,
    )
