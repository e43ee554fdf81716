"""The promise of `realtime`, for the built-in forecasters and nowcaster."""

from datetime import date

import pytest

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.audit.altered_stores import split_store, write_restatement
from tapestry_assets.audit.audit import MINUTE, audit_backtest
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.engine.processes import FreshProcessExecutor
from tapestry_assets.settings.home import Home
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.forecasting.interface import build_forecaster
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.nowcasting.interface import fit_nowcaster
from tapestry_models.recipes.named import RECIPES
from tapestry_models.recipes.network import Fitting, Network
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.treatments import TREATMENTS
from tapestry_models.weeks import get_week_index
from tests.loading import load_archive, load_training

ROUND = date(2025, 1, 11)
SMALL_C1 = RECIPES["c1"].model_copy(update={"forecaster": Network(fitting=Fitting(epochs=2))})
SMALL_RECIPES = {
    "baseline": RECIPES["baseline"],
    "pooled": RECIPES["pooled"].model_copy(update={"forecaster": Pooled(steps=30)}),
    "network behind a nowcaster": TREATMENTS["ridge-phase-10"](SMALL_C1),
}


@pytest.fixture(scope="module")
def datasets(world_home, tmp_path_factory):
    """The fold's data: unaltered, falsified after the deadline, and falsified just before it."""
    directory, deadline = tmp_path_factory.mktemp("altered"), CDC_DEADLINES.get_deadline(ROUND)
    stores, homes = split_store(world_home, [deadline], directory / "slices"), [world_home]
    for name, offset in (("late", MINUTE), ("early", -MINUTE)):
        restatement = write_restatement(
            world_home, get_week_index(ROUND), deadline + offset, 1.4, directory / f"{name}.parquet"
        )
        homes.append(Home(directory / name))
        stores.write_store(homes[-1], 0, falsify=name == "late", added=[restatement])
    return [(load_training(home, "2024-25"), load_archive(home)) for home in homes]


def draw_samples(recipe, training, archive):
    training = training.filter_seasons_since(recipe.first_season) if recipe.first_season else training
    nowcaster = recipe.correction and fit_nowcaster(recipe.correction.nowcaster, training, 42)
    fitted = FittedRecipe(recipe, 42, build_forecaster(recipe.forecaster).fit(training, 42), nowcaster)
    return fitted.draw_trajectories(fitted.build_view(archive, get_week_index(ROUND))).tobytes()


@pytest.mark.parametrize("name", SMALL_RECIPES)
def test_a_false_future_changes_nothing_and_a_false_present_does(datasets, name):
    unaltered, false_future, false_present = (
        draw_samples(SMALL_RECIPES[name], *dataset) for dataset in datasets
    )
    assert hash(unaltered) == hash(false_future) != hash(false_present)


@pytest.mark.pack
def test_the_default_recipe_passes_the_audit_on_real_data(pack_home):
    with FreshProcessExecutor(2) as executor:
        verdict = audit_backtest(executor, build_graph, pack_home, BacktestKey("pooled", "2025-26", 42))
    assert verdict.outcome == "clean"
