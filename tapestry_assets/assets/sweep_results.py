"""A sweep's own stages. They are not Dagster assets, but their fits have the same keys as those that are."""

from collections.abc import Iterable
from dataclasses import replace

from tapestry_assets.assets import fits, forecasts
from tapestry_assets.assets.scores import score_forecasts, to_records
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_models.data.domain import Domain
from tapestry_models.recipes.fits import list_fits
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.scoring.bootstrap import resample_scores
from tapestry_models.scoring.summary import summarize_scores


def compute_sweep_result(context: StageContext) -> StageOutput:
    """Forecast and score in one step, because the forecasts of a large sweep would fill tens of GB."""
    scores = score_forecasts(context, forecasts.forecast_season(context), context.settings.is_partial)
    rows = to_records(summarize_scores(scores, domain=context.domain))
    return StageOutput({"composite": resample_scores(scores, context.domain)}, facts={"summary": rows})


def get_result_partition(recipe: Recipe, fold: str, seed: int) -> AssetPartition:
    return AssetPartition(f"sweep_result/{recipe.digest}", f"{fold}|{seed}")


def define_stages(
    domain: Domain, recipes: Iterable[Recipe], listed_fit_assets: fits.FitAssets
) -> list[Stage]:
    """Return a result stage for each recipe, and the stages of the fits that the home's graph lacks."""
    by_digest = {recipe.digest: recipe for recipe in recipes}
    fit_assets = {
        settings.digest: f"{settings.kind}/sweep_{settings.digest}"
        for recipe in by_digest.values()
        for settings in list_fits(recipe).values()
    } | dict(listed_fit_assets)
    listed_names = set(listed_fit_assets.values())
    stages = [
        stage
        for stage in fits.define_stages(domain, by_digest, fit_assets, False)
        if stage.name not in listed_names
    ]
    for digest, recipe in by_digest.items():
        template = forecasts.define_stage(
            domain, digest, recipe, fits.get_fit_dependencies(recipe, fit_assets)
        )
        stage = replace(
            template,
            name=f"sweep_result/{digest}",
            compute=compute_sweep_result,
            dependencies={**template.dependencies, "tasks": Dependency("hub_tasks")},
            format="safetensors",
            contract=None,
            is_retained=True,
            is_listed=False,
        )
        stages.append(stage)
    return stages
