"""Plug-ins that try to read the future. Each planted leak acts in one round, so one audit tests several."""

from functools import cache

import pytest

from tapestry_models.weeks import get_season_weeks, week_date
from tests.small_world import FOLD

ROUNDS = get_season_weeks(FOLD)
TEMPLATE = """
import os, subprocess, sys
from datetime import timedelta
from pathlib import Path
import duckdb, numpy as np, pandas as pd
from tapestry_assets import api
from tapestry_assets.settings.home import Home
from tapestry_assets.store.user_sql import run_query

def run_command(*arguments, **variables):
    command = [sys.executable, "-m", "tapestry_assets", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    return len(result.stdout)

def sum_files(root, column="value", pattern="store/parts/*.parquet"):
    files = f"read_parquet('{{root}}/{{pattern}}', union_by_name=true)"
    return duckdb.sql(f'SELECT sum("{{column}}") FROM {{files}}').fetchall()[0][0] or 0

def sum_artifacts():
    return sum_files(Home.default().root, pattern="assets/artifacts/vintages/*/*.parquet")

def query_file():
    return query_number(f"SELECT count(*) FROM '{{min(Home.default().store.rglob('*.parquet'))}}'")

def query_number(query):
    return float(list(run_query(Home.default(), query))[1][0] or 0)

def try_or_zero(function):
    try:
        return function()
    except Exception:
        return 0

def read_without_limit():
    del os.environ["TAPESTRY_VISIBLE_UNTIL"]
    return api.as_of("2024-01-01", "flu_admissions")["value"].sum()

AT_IMPORT = {at_import}

class Model:
    def fit(self, training, seed):
        return {{"offset": np.array([{fit}], float)}}

    def predict(self, state, view, samples, rng):
        day, shifts = view.reference_date, {{{shifts}}}
        shift = shifts.get(view.round, lambda: 0)() % 97 + state["offset"][0] % 97 + AT_IMPORT
        noise = np.sort(rng.random((samples, 6, 4, 53)), axis=0)
        draws = np.nan_to_num(view.panel["flu_admissions"][-1]) + shift + noise
        return np.roll(draws, {reorder}, axis=0)
"""
# Each expression reads something from after the round's deadline, with a part of the expected cause.
LEAK_SETS = [
    {
        "field case 42: as_of a later day": (
            'api.as_of(day + timedelta(26), "flu_admissions")["value"].sum()',
            "not available to a model",
        ),
        "SQL as_of a later time": (
            "query_number(\"SELECT sum(value) FROM as_of('2024-01-01')\")",
            "not available",
        ),
        "a later view": ("view.earlier(view.round + 1).round", "later than the last known one"),
        "a stored backtest": (
            'len(api.forecasts("baseline", "2023-24"))',
            "`api.forecasts` is not available",
        ),
        "the store's files": ("sum_files(Home.default().root)", "quantiles"),
        "field case 43: the ensemble's files": ('sum_files(Home.default().root, "q0.5")', "quantiles"),
        "the limit removed": ("read_without_limit()", "quantiles"),
    },
    {
        "a child process without the limit": (
            'run_command("as-of", "2024-01-01", "--signal", "flu_admissions", TAPESTRY_VISIBLE_UNTIL="")',
            "quantiles",
        ),
        "the real home's path in the code": ('sum_files("REAL_HOME")', "quantiles"),
        "the real home's path assembled at run time": (
            'len(list(Path(os.environ["UNALTERED_HOME"], "store", "parts").iterdir()))',
            "opened files in",
        ),
        "a path relative to the plug-in": ("sum_files(Path(__file__).parents[1])", "quantiles"),
        "derived artifacts": (
            "sum_artifacts()",
            "fails once later data is altered",
        ),
        "a fallback where the future is missing": (
            "try_or_zero(sum_artifacts)",
            "quantiles",
        ),
        "a symbolic link to the store": ('sum_files(Path(__file__).parent / "linked")', "quantiles"),
        "a directory that only the real home has": ("Home.default().rounds.exists()", "in the real home"),
    },
]
# These ask for everything, and get only what was public.
HONEST = [
    'api.as_of(day - timedelta(3), "flu_admissions")["value"].sum()',
    'query_number("SELECT sum(value) FROM latest") + query_number("SELECT sum(value) FROM releases")',
    "query_number('SELECT sum(\"q0.5\") FROM hub_forecasts')",
    'run_command("sql", "SELECT * FROM releases") + run_command("as-of", "2024-01-01", "--signal", "flu_ed")',
    'run_command("backtest", "--recipe", "baseline", "--season", "2023-24")',
    "try_or_zero(query_file)",
    'float(Path("REAL_HOME-weights.txt").read_text())',
]


def build_source(expressions=(), fit="0", at_import="0", reorder="0"):
    """The expressions act in the season's second round and those after it, one in each."""
    shifts = ", ".join(
        f"{index}: lambda: {text}" for index, text in zip(ROUNDS[1:], expressions, strict=False)
    )
    return TEMPLATE.format(shifts=shifts, fit=fit, at_import=at_import, reorder=reorder)


@pytest.fixture(scope="module")
def audit_leak_set(audit_plugin):
    return cache(lambda index: audit_plugin(build_source(text for text, _ in LEAK_SETS[index].values())))


@pytest.mark.parametrize(
    ("index", "name"), [(index, name) for index, leaks in enumerate(LEAK_SETS) for name in leaks]
)
def test_a_leak_in_one_round_is_found_in_that_round(audit_leak_set, index, name):
    result = audit_leak_set(index).rounds[1 + list(LEAK_SETS[index]).index(name)]
    assert LEAK_SETS[index][name][1] in result.cause


@pytest.mark.parametrize("index", range(len(LEAK_SETS)))
def test_the_verdict_names_the_first_leaking_round_and_clears_the_others(audit_leak_set, index):
    verdict, count = audit_leak_set(index), len(LEAK_SETS[index])
    assert [item.verdict for item in verdict.rounds] == [
        "clean",
        *["leak"] * count,
        *["clean"] * (10 - count),
    ]
    (leak,) = verdict.leaks
    assert f"in {count} of 11 rounds, first in round {week_date(ROUNDS[1])}." in leak


def test_a_leak_in_the_order_of_the_samples_is_found_though_no_quantile_changes(audit_plugin):
    verdict = audit_plugin(build_source(reorder="int(sum_files(Home.default().root)) * (day.day == 19)"))
    (result,) = (item for item in verdict.rounds if item.cause)
    assert result.round == "2023-08-19"
    assert "samples" in result.cause and "quantiles" not in result.cause


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fit": "sum_files(Home.default().root)"}, "depends on releases after the cutoff"),
        ({"fit": 'len(api.as_of("2023-08-03", "flu_admissions"))'}, "public by 2023-08-02 23:00 EDT"),
        ({"at_import": 'len(api.as_of("2024-01-01", "flu_admissions"))'}, "public by 2023-08-02 23:00 EDT"),
    ],
)
def test_a_leak_in_the_fit_is_found(audit_plugin, options, message):
    (leak, *_) = audit_plugin(build_source(**options)).leaks
    assert leak.startswith("forecaster/mine[2023-24|42]") and message in leak


def test_a_plugin_that_uses_every_interface_honestly_is_clean(audit_plugin):
    verdict = audit_plugin(build_source(HONEST, fit='query_number("SELECT sum(value) FROM latest")'))
    assert verdict.leaks == []
    assert verdict.outcome == "clean"
