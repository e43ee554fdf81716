"""Planted leaks, each of which the audit must catch and name."""

from contextlib import nullcontext
from dataclasses import replace
from datetime import date, timedelta

import pytest

from tapestry_assets.assets import panels
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.audit.audit import audit_backtest
from tapestry_assets.audit.verdict import format_verdict
from tapestry_assets.engine import stage
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.partitions import AssetPartition, BacktestKey
from tapestry_assets.engine.scheduler import build
from tapestry_assets.files import hash_file
from tapestry_assets.store import queries
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.panel import REPORT_AGES
from tapestry_models.data.training import select_early_reports
from tests import small_world
from tests.assets.audit.conftest import SynchronousExecutor
from tests.commands import run_command
from tests.small_world import FOLD, add_plugin, build_plugin_source, ingest_rows

STORE_SIZE = "len(list(Home.default().store.rglob('*.parquet')))"


def hash_files(home):
    return {
        path: hash_file(path) for path in home.root.rglob("*") if path.is_file() and path.suffix != ".pyc"
    }


@pytest.fixture
def run_audit(home):
    ingest_rows(home, small_world.build_releases())

    def audit_plugin(source=None, settings=""):
        add_plugin(home, source or build_plugin_source(), settings)
        return audit_backtest(SynchronousExecutor(), build_graph, home, BacktestKey("mine", FOLD, 42))

    return audit_plugin


def test_a_leak_free_forecaster_is_clean_and_the_home_is_unchanged(run_audit, home):
    add_plugin(home, build_plugin_source())
    before = hash_files(home)
    verdict = run_audit()
    assert verdict.outcome == "clean"
    assert [trial.changed > 0 for trial in verdict.trials] == [False, False, False, False, True]
    assert verdict.grid["forecaster/mine"]["2022-23"] == "read"
    assert verdict.grid["forecaster/mine"][FOLD] == ""
    assert "Verdict: CLEAN" in format_verdict(verdict)
    assert hash_files(home) == before


def test_a_missing_partition_mapping(run_audit, monkeypatch):
    monkeypatch.setattr(panels, "select_training_seasons", lambda domain, fold: [fold])
    verdict = run_audit()
    assert verdict.outcome == "leak"
    assert "training_panel[2023-24]: its partition mappings reach season 2023-24" in verdict.leaks[0]
    assert verdict.grid["forecaster/mine"][FOLD] == "forbidden"


def test_a_donor_from_the_evaluation_season(run_audit, home, monkeypatch):
    future = select_early_reports(queries.query_vintages(home, FOLD), REPORT_AGES)
    monkeypatch.setattr(panels, "select_early_reports", lambda *_: future)
    assert run_audit().leaks == ["donor_library[2023-24]: Fold 2023-24 may not train on season 2023-24."]


def test_a_release_a_minute_late(run_audit, monkeypatch):
    query_vintages = queries.query_vintages

    def query_with_late_release(home, season):
        rows = query_vintages(home, season)
        if season == FOLD:
            rows.loc[0, "released"] = CDC_DEADLINES.get_deadline(rows.loc[0, "round"].date()) + timedelta(
                minutes=1
            )
        return rows

    monkeypatch.setattr(queries, "query_vintages", query_with_late_release)
    (leak,) = run_audit().leaks
    assert leak.startswith("round_inputs[2023-24]")
    assert "release of 2023-08-10 03:01 UTC" in leak


def test_the_command_exits_1_on_a_leak_and_the_verdict_is_stored_until_the_data_changes(home):
    ingest_rows(home, small_world.build_releases())
    add_plugin(
        home, build_plugin_source(scale=f"({STORE_SIZE} if str(view.reference_date) == '2023-08-26' else 1)")
    )
    output = run_command("audit", "--recipe", "mine", "--season", FOLD, "--seed", 42, status=1)
    assert "2023-08  05 clean  12 clean  19 clean  26 LEAK" in output
    assert "in 1 of 11 rounds, first in round 2023-08-26" in output
    assert "Warning" not in output
    report = AssetPartition("report")
    assert build_graph(home).map_inputs(report)["audit/mine"] == [AssetPartition("audit/mine", f"{FOLD}|42")]
    ingest_rows(home, small_world.build_releases().tail(1).assign(released="2024-01-03T17:00Z"))
    assert build_graph(home).map_inputs(report)["audit/mine"] == []


def test_another_protocol_declares_what_it_uses(run_audit):
    verdict = run_audit(settings="  protocol: finalized\n")
    assert verdict.outcome == "declared"
    assert verdict.declared[0].startswith("Training: final values. 3 of 312 rows were not public")
    assert verdict.declared[1].startswith("Inputs: every value is final")


def test_the_audit_uses_the_homes_deadlines(run_audit, home):
    rounds = [date(2023, 8, 5) + timedelta(weeks=week) for week in range(10)]
    home.deadlines.write_text("".join(f"{round_}: {round_}T12:00Z\n" for round_ in rounds))
    verdict = run_audit()
    assert verdict.outcome == "clean"
    assert verdict.cutoff == "2023-08-05T12:00:00+00:00"
    assert verdict.deadline == f"{verdict.round}T12:00:00+00:00"


# The fit depends on an environment variable, as a real one's rounding does on its libraries and device.
ROUNDING_SOURCE = "import os\n" + build_plugin_source().replace(
    "keepdims=True)", "keepdims=True) + float(os.environ['ROUNDING'])"
)
FORECASTS = BacktestKey("mine", FOLD, 42).get_recipe_partition("forecasts")


@pytest.mark.parametrize(("version", "outcome"), [("2.0", "clean"), ("1.0", "leak")])
def test_a_library_upgrade_is_no_leak_but_an_unexplained_change_is(
    run_audit, home, install_library, monkeypatch, version, outcome
):
    add_plugin(home, ROUNDING_SOURCE)
    install_library("solver", "1.0")
    monkeypatch.setenv("ROUNDING", "0")
    build(build_graph(home), [FORECASTS])
    install_library("solver", version)
    monkeypatch.setenv("ROUNDING", "50")
    assert run_audit(ROUNDING_SOURCE).outcome == outcome


def test_a_fit_from_another_device_is_no_leak(home, monkeypatch):
    """A plug-in marked `uses_device` mocks a network, and no GPU is used."""

    def build_device_graph(home):
        graph = build_graph(home)
        names = ("forecaster/mine", "forecasts/mine")
        return graph.add_stages(
            replace(graph.stages[name], uses_device=True, specialize=None) for name in names
        )

    ingest_rows(home, small_world.build_releases())
    add_plugin(home, ROUNDING_SOURCE)
    monkeypatch.setattr(stage, "use_device", nullcontext)
    monkeypatch.setenv("ROUNDING", "0")
    result = build(build_device_graph(home), [FORECASTS], ExecutionOptions(device="cuda"))
    assert result.resolver.resolve(FORECASTS).fingerprint.device == "cuda"
    monkeypatch.setenv("ROUNDING", "50")
    backtest = BacktestKey("mine", FOLD, 42)
    assert audit_backtest(SynchronousExecutor(), build_device_graph, home, backtest).outcome == "clean"
