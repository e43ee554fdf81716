"""A home's data and fits, read through the engine, for benchmarks that call the models directly."""

from tapestry_assets.assets import backtests
from tapestry_assets.assets.fits import get_fit_dependencies, name_fit_assets
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.panels import get_variant_name
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import load_recipes
from tapestry_models.data.archive import Archive
from tapestry_models.data.folds import Fold, list_seasons
from tapestry_models.data.training import Training, build_training
from tapestry_models.forecasting.rounds import FittedRecipe


def load_archive(home: Home) -> Archive:
    return backtests.load_archive(home, list_seasons()[-1])


def load_training(home: Home, fold: Fold, realtime: bool) -> Training:
    graph, assets = build_graph(home), ("training_panel", "donor_library")
    nodes = [AssetPartition(get_variant_name(asset, not realtime), fold.name) for asset in assets]
    panel, donors = backtests.load_artifacts(graph, nodes)
    return build_training(panel.read_table(), donors.read_table(), fold, realtime, graph.deadlines)


def load_fitted_recipe(home: Home, name: str, fold: str, seed: int) -> FittedRecipe:
    recipes = load_recipes(home)
    fits = get_fit_dependencies(recipes[name], name_fit_assets(recipes)).values()
    artifacts = backtests.load_artifacts(
        build_graph(home), [AssetPartition(fit.asset, f"{fold}|{seed}") for fit in fits]
    )
    return FittedRecipe(recipes[name], seed, *(artifact.read_state() for artifact in artifacts))
