"""Ensembles, replayed forecasts and forecaster objects, built by the engine in the small world."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tapestry_assets.assets import forecasts, sweep_results
from tapestry_assets.assets.fits import get_fit_dependencies, name_fit_assets, pin_dependency
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.object_backtests import backtest_object
from tapestry_assets.assets.rounds import write_round
from tapestry_assets.assets.scores import read_summary
from tapestry_assets.assets.submissions import RoundRequest
from tapestry_assets.assets.sweeps import extend_graph, read_findings
from tapestry_assets.assets.vintage_tables import decode_archive
from tapestry_assets.engine.asset_definitions import define_asset
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.fitted_recipes import ModelEnvironment, create_fitted_recipe
from tapestry_assets.engine.partitions import AssetPartition, BacktestKey
from tapestry_assets.engine.runs import use_listener
from tapestry_assets.engine.scheduler import BuildListener, build
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import load_recipes
from tapestry_assets.sweep.design import Design, expand_design
from tapestry_assets.sweep.findings import DIFFERENT_TASKS_NOTE
from tapestry_models.data.cdc import CDC
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.rounds import forecast_rounds
from tapestry_models.scoring.tasks import KEYS
from tapestry_models.signals import LEVELS, QUANTILE_COLUMNS
from tapestry_models.weeks import week_date
from tests.model_helpers import write_script
from tests.scored_world import create_scored_world
from tests.small_world import FOLD, WEEKS

COLUMNS = list(QUANTILE_COLUMNS)
RECIPES = """
flat: {base: baseline, samples: 8, targets: [flu_admissions]}
final: {base: flat, protocol: finalized}
high: {forecaster: {command: COMMAND}, samples: 8}
hub: {forecaster: {hub_model: flusight-ENSEMBLE}, samples: 8}
old: {forecaster: {files: ../Old}, samples: 8}
fixed: {ensemble: {members: [flat, high], method: mean, weights: [3, 1]}, samples: 8}
learned: {ensemble: {members: [flat, high], method: mean, weights: learned}, samples: 8}
seeds: {ensemble: {members: [flat], seeds: [1, 2], method: median}, samples: 8}
nested: {ensemble: {members: [seeds, learned, final, hub]}, samples: 8}
"""


@pytest.fixture(scope="module")
def scored_home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("ensembles") / "home")
    create_scored_world(home)
    home.recipes.write_text(RECIPES.replace("COMMAND", write_script(home, "factor = 5")))
    return home


def get_node(name, kind="forecasts", seed=42):
    return BacktestKey(name, FOLD, seed).get_recipe_partition(kind)


def build_artifact(home, node):
    return build(build_graph(home), [node]).resolver.load(node)


def read_quantiles(home, name, seed=42):
    table = build_artifact(home, get_node(name, seed=seed)).read_table()
    return table[~table["is_fallback"]].set_index(KEYS)[COLUMNS]


def test_an_ensemble_is_an_asset_of_its_members_and_combines_those_of_each_task(scored_home):
    parents = build_graph(scored_home).map_inputs(get_node("fixed"))
    assert [node.asset for (node,) in parents.values()] == [
        "forecasts/flat",
        "forecasts/high",
        "round_inputs",
    ]
    flat, high, fixed = (read_quantiles(scored_home, name) for name in ("flat", "high", "fixed"))
    assert 0 < len(high) < len(flat)
    pd.testing.assert_frame_equal(
        fixed, np.floor(0.75 * flat + 0.25 * high + 0.5).fillna(flat).loc[flat.index]
    )
    notes = build_artifact(scored_home, get_node("fixed")).manifest.notes
    assert [note.split(" covid")[0] for note in notes] == ["The recipe does not forecast"]


def test_an_ensemble_of_seeds_combines_their_backtests(scored_home):
    first, second = (read_quantiles(scored_home, "flat", seed) for seed in (1, 2))
    assert not first.equals(second)
    pd.testing.assert_frame_equal(read_quantiles(scored_home, "seeds"), np.floor((first + second) / 2 + 0.5))


def test_learned_weights_start_equal_and_move_to_the_better_member(scored_home):
    flat, high, learned = (
        read_quantiles(scored_home, name)["q0.5"].xs(("US", 0), level=("location", "horizon")).to_numpy()
        for name in ("flat", "high", "learned")
    )
    weights = (learned - flat) / (high - flat)
    assert weights[0] == pytest.approx(0.5, abs=0.001)
    assert abs(weights[1:]).max() < 0.05


def test_a_live_round_has_the_quantiles_of_the_backtest(scored_home):
    """The backtest combines stored tables. A live round, like a sweep or an audit, runs the members' fits."""
    expected, recipes = read_quantiles(scored_home, "nested"), load_recipes(scored_home)
    dependencies = get_fit_dependencies(recipes["nested"], name_fit_assets(recipes))
    resolver = build(build_graph(scored_home), [get_node("nested")]).resolver
    fits = {
        name: resolver.load(AssetPartition(parent.asset, *pin_dependency(parent, f"{FOLD}|42").select("")))
        for name, parent in dependencies.items()
    }
    archive = decode_archive(resolver.load(AssetPartition("round_inputs_final", FOLD)), CDC)
    environment = ModelEnvironment(scored_home, CDC, final_archive=archive)
    table = forecast_rounds(
        create_fitted_recipe(environment, recipes["nested"], 42, fits), archive, [WEEKS[-4]]
    )
    actual = table.set_index(KEYS)[COLUMNS]
    pd.testing.assert_frame_equal(actual, expected.loc[actual.index], check_exact=True)


def test_a_note_names_a_member_that_misses_a_round(scored_home):
    notes = build_artifact(scored_home, get_node("nested")).manifest.notes
    assert [note for note in notes if "leaves out" in note] == [
        "The ensemble leaves out hub in a round in which it has no forecast."
    ]


def test_a_flu_model_without_targets_gets_no_file_or_warning_for_other_hubs(scored_home, tmp_path):
    with use_listener(BuildListener()):
        written = write_round(
            scored_home, week_date(WEEKS[-4]), RoundRequest(recipe="high"), tmp_path, ExecutionOptions()
        )
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["flusight"]
    assert not [warning for warning in written.warnings if "covid" in warning or "rsv" in warning]


def test_a_sweep_scores_an_ensemble_as_its_backtest_does(scored_home):
    recipes = load_recipes(scored_home)
    stages = sweep_results.define_stages(CDC, [recipes["learned"]], name_fit_assets(recipes))
    node = sweep_results.get_result_partition(recipes["learned"], FOLD, 42)
    swept = build(build_graph(scored_home).add_stages(stages), [node]).resolver.load(node)
    scored = build_artifact(scored_home, get_node("learned", "scores"))
    assert swept.manifest.facts["summary"] == scored.manifest.facts["summary"]


def test_dagster_accepts_a_stage_whose_members_share_a_fit(scored_home):
    recipes = load_recipes(scored_home)
    fits = get_fit_dependencies(recipes["nested"], name_fit_assets(recipes))
    graph = build_graph(scored_home).add_stages(
        [forecasts.define_stage(CDC, "live", recipes["nested"], fits)]
    )
    parents = {key.to_user_string() for key in define_asset(graph, "forecasts/live").dependency_keys}
    assert {"forecaster/high", "replay/hub", "round_inputs_final"} < parents


def test_the_hubs_ensemble_as_a_recipe_scores_one(scored_home):
    artifact = build_artifact(scored_home, get_node("hub", "scores"))
    assert read_summary(artifact)["relative_wis"].tolist() == [1, 1]
    assert build_artifact(scored_home, get_node("hub")).manifest.row_count == 3 * 3 * 4


def test_files_are_scored_on_the_tasks_that_they_have_until_they_change(scored_home):
    day, directory = week_date(WEEKS[-6]), scored_home.root.parent / "Old"
    with pytest.raises(TapestryError, match="Old do not exist"):
        build_artifact(scored_home, get_node("old"))
    directory.mkdir()
    for scale in (100, 1000):
        rows = [f"{day},wk inc flu hosp,0,{day},06,quantile,{level},{scale * level}" for level in LEVELS]
        header = "reference_date,target,horizon,target_end_date,location,output_type,output_type_id,value"
        (directory / f"{day}-team-old.csv").write_text("\n".join([header, *rows]))
        assert read_quantiles(scored_home, "old")["q0.5"].tolist() == [scale / 2]
    notes = build_artifact(scored_home, get_node("old", "scores")).manifest.notes
    assert "It is scored on the 1 of its targets' 36 tasks that it forecasts." in notes
    design = Design(recipes=["hub", "old"], seasons=FOLD, seeds=42, targets="FLU_admissions")
    experiments, graph = expand_design(design, "test", load_recipes(scored_home)), build_graph(scored_home)
    build(*extend_graph(graph, experiments))
    (comparison,) = read_findings(graph, experiments, "cpu")["comparisons"]
    assert comparison["notes"] == [DIFFERENT_TASKS_NOTE] and comparison["main_effects"] == []


def test_editing_a_script_outside_the_home_makes_its_ensemble_stale(scored_home, home):
    shutil.copytree(scored_home.root, home.root)
    script = (home.plugins / "model.py").rename(home.root.parent / "model.py")
    home.recipes.write_text(home.recipes.read_text().replace("plugins/", "../"))
    before = read_quantiles(home, "fixed")
    assert not build(build_graph(home), [get_node("fixed")]).computed
    script.write_text(script.read_text().replace("factor = 5", "factor = 2"))
    assert read_quantiles(home, "fixed")["q0.5"].sum() < before["q0.5"].sum()


def test_an_object_is_backtested_anew_on_every_call(scored_home):
    class Constant:
        value = 100

        def predict_frame(self, state, data, request):
            cells = pd.MultiIndex.from_product([[0], request["levels"]], names=["horizon", "output_type_id"])
            columns = {"signal": "flu_admissions", "location": "US", "output_type": "quantile"}
            return cells.to_frame().assign(**columns, value=self.value)

    forecaster = Constant()
    for Constant.value in (100, 200):
        with use_listener(BuildListener()):
            result = backtest_object(scored_home, forecaster, FOLD, 42, samples=8)
        assert set(result.forecasts.query("not is_fallback")["q0.5"]) == {Constant.value}
    assert result.summary[["recipe", "signal"]].to_numpy().tolist()[0] == ["Constant", "flu_admissions"]
    assert not any("_object" in str(path) for path in scored_home.assets.rglob("*"))
