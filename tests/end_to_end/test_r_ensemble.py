"""The commands of `examples/r_ensemble.sh`, run in this process on five rounds with a small `pooled`."""

import shlex
import shutil
from contextlib import nullcontext
from string import Template

import pandas as pd
import pytest
from typer.testing import CliRunner

from tapestry_assets.assets import audits
from tapestry_assets.assets.backtests import load_table
from tapestry_assets.cli import app
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.submissions.model_files import read_forecasts
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.hubs import FLUSIGHT, TASKS_FILE
from tapestry_models.hub.rules import build_default_rules
from tapestry_models.recipes.named import RECIPES
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.scoring.tasks import KEYS
from tapestry_models.signals import QUANTILE_COLUMNS
from tapestry_models.weeks import week_date
from tests.assets.audit.conftest import SynchronousExecutor
from tests.assets.submissions.test_hub_checks import format_tasks, write_file
from tests.end_to_end.test_example_models import EXAMPLES, NEEDS_R
from tests.scored_world import create_scored_world
from tests.small_world import FOLD, WEEKS

ROUND = week_date(WEEKS[-5])


@NEEDS_R
@pytest.mark.examples
def test_an_r_script_becomes_a_scored_audited_and_submitted_ensemble(home, tmp_path, monkeypatch):
    create_scored_world(home, CDC_DEADLINES.get_deadline(ROUND))
    shutil.copytree(EXAMPLES, home.plugins)
    home.recipes.write_text((EXAMPLES / "r_ensemble.yaml").read_text() + "  samples: 100\n")
    monkeypatch.setitem(RECIPES, "pooled", Recipe(forecaster=Pooled(steps=20, copies=1), samples=100))
    monkeypatch.setattr(audits, "FreshProcessExecutor", lambda _: nullcontext(SynchronousExecutor()))
    write_file(tmp_path / "hub" / TASKS_FILE, format_tasks(build_default_rules(FLUSIGHT, ROUND)))
    variables = {
        "season": FOLD,
        "round": ROUND,
        "hub": tmp_path / "hub",
        "output_directory": tmp_path / "out",
    }
    outputs = {}
    for line in (EXAMPLES / "r_ensemble.sh").read_text().splitlines():
        if line.startswith("tapestry "):
            _, *arguments = shlex.split(Template(line).substitute(variables))
            workers = ["--workers", "1"] if arguments[0] == "backtest" else []
            result = CliRunner().invoke(app, [*arguments, *workers], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            outputs[arguments[0]] = result.stdout

    assert "blend on 2023-24" in outputs["backtest"]
    assert "Verdict: CLEAN" in outputs["audit"] and "in the real home" in outputs["audit"]
    assert ".csv: valid" in outputs["validate"]
    (path,) = (tmp_path / "out").glob("*/model-output/*/*.csv")
    assert {"quantile", "sample", "pmf"} == set(pd.read_csv(path)["output_type"])
    submitted = read_forecasts([path]).query("horizon >= 0").set_index(KEYS)
    blend, pooled = (
        load_table(home, BacktestKey(name, FOLD, 42), "forecasts").set_index(KEYS).loc[submitted.index]
        for name in ("blend", "pooled")
    )
    pd.testing.assert_frame_equal(submitted, blend[list(QUANTILE_COLUMNS)])
    assert set(submitted.index.get_level_values("signal")) == {"flu_admissions"}
    assert not blend["q0.5"].equals(pooled["q0.5"])
