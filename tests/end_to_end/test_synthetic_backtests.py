"""The built-in recipes, with reduced settings, through the whole graph on the synthetic world."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tapestry_assets import api
from tapestry_assets.definitions import build_definitions
from tapestry_assets.settings.home import Home
from tests.commands import run_command, start_command, wait_for_command

GUIDE = (Path(__file__).parents[2] / "docs" / "own-model.md").read_text()


@pytest.fixture(scope="module")
def guide_home(tmp_path_factory, world_home):
    """A home with the guide's recipes and forecaster."""
    home = Home(tmp_path_factory.mktemp("backtests"))
    shutil.copytree(world_home.store, home.store)
    home.plugins.mkdir()
    (home.plugins / "trend.py").write_text(extract_code_blocks("python")[0])
    home.recipes.write_text("".join(extract_code_blocks("yaml")) + "  samples: 128\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAPESTRY_HOME", str(home.root))
        yield home


def extract_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def test_two_commands_at_once_give_the_same_scores_for_the_guides_forecaster(guide_home):
    commands = [start_command("backtest", "--recipe", "trend", "--seed", 7, "--json") for _ in range(2)]
    first, second = (json.loads(wait_for_command(each)) for each in commands)
    assert first == second
    assert [row["signal"] for row in first][-2:] == ["rsv_ed", "all"]
    assert (first[-1]["recipe"], first[-1]["season"], first[-1]["seed"]) == ("trend", "2025-26", 7)
    assert first[-1]["tasks"] == sum(row["tasks"] for row in first[:-1])
    assert 0.5 < first[-1]["relative_wis"] < 2
    assert first[-1]["notes"][0].startswith("Synthetic data")


def test_the_first_releases_notebook_calls(guide_home):
    known = api.as_of("2026-01-14", "flu_admissions", "US")
    assert known["week_end"].max().isoformat().startswith("2026-01-10")
    assert len(api.forecasts("trend", "2025-26", 7)) == 53 * 6 * 4 * 53
    assert len(api.scores("trend", "2025-26", 7)) == api.backtest("trend", "2025-26", 7)["tasks"].iloc[-1]


def test_the_ui_definitions_hold_the_users_recipes(guide_home):
    import dagster as dg

    definitions = build_definitions(guide_home)
    dg.Definitions.validate_loadable(definitions)
    assert dg.AssetKey(["scores", "c3-half-errors"]) in definitions.resolve_asset_graph().get_all_asset_keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--recipe", "basline"], "Did you mean 'baseline'"),
        (["--season", "2022-23"], "Season 2022-23 has no hub ensemble"),
    ],
)
def test_an_invalid_option_is_a_clear_error(guide_home, arguments, message):
    assert message in run_command("backtest", *arguments, status=1)
