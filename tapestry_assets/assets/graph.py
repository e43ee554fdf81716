"""The whole graph of a home."""

from tapestry_assets.assets import (
    audits,
    data,
    ensembles,
    extra_targets,
    fits,
    forecasts,
    nowcast_scores,
    panels,
    report,
    scorecard,
    scores,
    submissions,
    sweeps,
    tasks,
)
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.storage import ArtifactStore
from tapestry_assets.settings.domains import list_domain_names
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import load_recipes
from tapestry_assets.store.domains import load_domain
from tapestry_models.forecasting.recipe_nowcasts import get_nowcast_source
from tapestry_models.recipes.recipe import Ensemble


def build_all_graphs(home: Home) -> list[Graph]:
    return [build_graph(home.select_domain(name)) for name in list_domain_names(home)]


def build_graph(home: Home) -> Graph:
    domain, store = load_domain(home), ArtifactStore(home)
    recipes = {name: recipe for name, recipe in load_recipes(home).items() if recipe.supports_domain(domain)}
    fit_assets = fits.name_fit_assets(recipes)
    extra_target_stages = extra_targets.define_stages(home, domain, recipes, fit_assets)
    stages = [
        *data.STAGES,
        *panels.define_stages(domain, final=False),
        *panels.define_stages(domain, final=True),
        *fits.define_stages(domain, recipes, fit_assets),
        *(
            ensembles.define_stage(domain, name, recipe)
            if isinstance(recipe.forecaster, Ensemble)
            else forecasts.define_stage(domain, name, recipe, fits.get_fit_dependencies(recipe, fit_assets))
            for name, recipe in recipes.items()
        ),
        tasks.define_stage(home, domain),
        *extra_target_stages,
        *map(scores.define_stage, recipes),
        *(
            nowcast_scores.define_stage(name, recipe, source, fit_assets)
            for name, recipe in recipes.items()
            if (source := get_nowcast_source(recipe))
        ),
        *(audits.define_stage(name, recipe) for name, recipe in recipes.items()),
        scores.define_leaderboard_stage(recipes, store),
        report.define_stage(recipes, [stage.name for stage in extra_target_stages], store),
        submissions.define_stage(domain, recipes, fit_assets, store),
        scorecard.define_stage(home, domain),
        sweeps.define_stage(home, domain),
    ]
    return Graph(home, domain, stages)
