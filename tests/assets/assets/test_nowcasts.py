"""`tapestry backtest --nowcasts` in a world whose first reports are 80% of the final value."""

import json

import pytest

from tapestry_models.errors import TapestryError
from tests import small_world
from tests.ingest_helpers import run_cli
from tests.small_world import FOLD, ingest_rows

RECIPES = "chained: {base: baseline, correction: {nowcaster: {kind: chain}}}"
JOINT = "joint: {base: c1, forecaster: {reconstruction: 1, treatment: {errors: {}}, fitting: {epochs: 20}}}"


@pytest.fixture
def run_nowcasts(home):
    ingest_rows(home, small_world.build_releases())
    home.recipes.write_text(RECIPES)
    return lambda *options: run_cli("backtest", "--nowcasts", "--workers", "1", *options)


def test_nowcasters_correct_the_first_reports_and_no_forecaster_is_fitted(run_nowcasts, home):
    options = ["--season", FOLD, "--recipe", "pooled", "--recipe", "chained", "--seed", "1"]
    rows = json.loads(run_nowcasts(*options, "--json"))
    assert [(row["recipe"], row["signal"], row["age"]) for row in rows] == [
        (recipe, "flu_admissions", age) for recipe in ("pooled", "chained") for age in range(4)
    ]
    assert [row["reported_error"] for row in rows] == pytest.approx([0.2, 0, 0, 0] * 2, abs=1e-3)
    assert all(row["relative_error"] < 0.5 for row in rows[::4])
    assert rows[0]["relative_wis"] < 0.1 and rows[0]["coverage_90"] > 0.8
    assert rows[4]["wis"] == pytest.approx(rows[4]["nowcast_error"]) and rows[4]["coverage_90"] is None
    assert rows[0]["notes"] == []
    assert (home.assets / "artifacts/nowcaster").exists()
    assert not (home.assets / "artifacts/forecaster").exists()
    output = run_nowcasts(*options, "--seed", "2")
    assert f"chained on {FOLD}, mean of seeds (1, 2)" in output
    assert f"{rows[4]['nowcast_error']:.2%}" in output


@pytest.mark.parametrize(
    ("recipe", "season", "message"),
    [("baseline", FOLD, "baseline has no nowcaster"), ("pooled", "2025-26", "Nothing of season 2025-26")],
)
def test_nothing_to_score_is_a_clear_error(run_nowcasts, recipe, season, message):
    with pytest.raises(TapestryError, match=message):
        run_nowcasts("--recipe", recipe, "--season", season)


def test_a_joint_model_learns_to_correct_the_first_reports(run_nowcasts, home):
    home.recipes.write_text(JOINT)
    rows = json.loads(run_nowcasts("--season", FOLD, "--recipe", "joint", "--seed", "1", "--json"))
    assert [row["age"] for row in rows] == [0, 1, 2, 3]
    assert rows[0]["relative_error"] < 0.5
