"""The five commands of docs/own-data.md, on a synthetic table that continues the page's example."""

import re
import shlex
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from tests.ingest_helpers import run_cli

PAGE = Path(__file__).parents[2] / "docs" / "own-data.md"
QUICK_RECIPE = (
    "quick: {base: pooled, forecaster: {kind: pooled, steps: 20, copies: 1, calibrate: false}, samples: 64}"
)
QUICK_OPTIONS = {
    "backtest": ("--recipe", "quick", "--seed", "42", "--workers", "1"),
    "forecast": ("--recipe", "quick"),
}


def read_first_block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


def test_five_commands_give_a_scored_backtest_and_a_forecast(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, today = np.random.default_rng(0), date.today()
    rows = [
        f"{county},{age},{week:%Y-%m-%d},{rng.poisson(30 + 20 * np.cos(week.dayofyear / 58))}"
        for week in pd.date_range(today - timedelta(weeks=60), today - timedelta(days=2), freq="W-SAT")
        for county in ("Athens", "=Vinton")
        for age in ("0-17", "18+")
    ]
    Path("lakes.csv").write_text("\n".join([read_first_block("csv").splitlines()[0], *rows]))
    home.root.mkdir()
    home.recipes.write_text(QUICK_RECIPE)
    commands = [shlex.split(line, comments=True)[1:] for line in read_first_block("sh").splitlines()]
    outputs = {command[0]: run_cli(*command, *QUICK_OPTIONS.get(command[0], ())) for command in commands}

    assert list(outputs) == ["init", "ingest", "backtest", "report", "forecast"]
    assert re.search(r"flu_visits +[\d,]+ +[\d.]+ +\d\.\d{3}", outputs["backtest"])
    assert "Optimistic" in outputs["backtest"] and "Optimistic" in Path("lakes.html").read_text()
    (path,) = Path("forecasts/lakes/model-output").rglob("*.csv")
    medians = pd.read_csv(path).query("output_type == 'quantile' and output_type_id == 0.5 and horizon == 0")
    assert set(zip(medians["location"], medians["age_group"], strict=True)) == {
        (county, age) for county in ("Athens", "'=Vinton") for age in ("0-17", "18+")
    }
    assert medians["value"].between(3, 100).all()
