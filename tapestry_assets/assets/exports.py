"""Export a backtest as hub files, for the command line and the API."""

from functools import cache
from pathlib import Path

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.samples import load_round_recipe
from tapestry_assets.assets.vintage_tables import decode_archive
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.engine.runs import materialize
from tapestry_assets.settings.home import Home
from tapestry_assets.submissions.export import Backtest, write_backtest
from tapestry_models.data.folds import get_fold
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.notes import add_note
from tapestry_models.recipes.recipe import Recipe


def export_backtest(
    home: Home, backtest: BacktestKey, output_directory: Path, options: ExecutionOptions | None = None
) -> list[Path]:
    graph, node = build_graph(home), backtest.get_recipe_partition("forecasts")
    resolver, fold = materialize(graph, [node], options).resolver, get_fold(backtest.fold, graph.domain)
    forecasts, recipe = resolver.load(node), graph.get_stage(node).settings
    assert isinstance(recipe, Recipe)
    for note in forecasts.manifest.notes:
        add_note(note)
    if not recipe.realtime or fold.is_retrospective:
        add_note(
            f"{backtest.recipe} on {backtest.fold} uses data from after the deadlines: it is not real-time."
        )
    table = forecasts.read_table()

    @cache
    def load_fitted_recipe() -> FittedRecipe:
        reference = table["reference_date"].min().date()
        return load_round_recipe(graph, reference, backtest.recipe, backtest.seed, options)[0]

    archive = decode_archive(resolver.load(*graph.map_inputs(node)["inputs"]), graph.domain)
    return write_backtest(
        home, Backtest(backtest.recipe, recipe, table, archive, load_fitted_recipe), output_directory
    )
