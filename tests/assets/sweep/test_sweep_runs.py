"""Sweeps on real worker processes. A fit that blocks on a barrier directory lets a test interrupt them."""

import errno
import json
import os
import shutil
import signal
import sqlite3
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from datetime import date
from functools import partial
from pathlib import Path

import dagster as dg
import psutil
import pytest
from sqlalchemy.exc import OperationalError

from tapestry_assets import cli
from tapestry_assets.assets import panels, sweep_asset
from tapestry_assets.assets.backtests import run_backtests
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.rounds import materialize_round
from tapestry_assets.assets.submissions import RoundRequest
from tapestry_assets.assets.sweeps import run_sweep
from tapestry_assets.engine import scheduler
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.partitions import AssetPartition, BacktestKey, select_input_seasons
from tapestry_assets.engine.runs import materialize, use_listener
from tapestry_assets.settings.home import Home
from tapestry_assets.store.queries import query_vintages
from tapestry_assets.sweep import text
from tapestry_assets.sweep.library import read_design, store_design
from tapestry_models.errors import LeakError
from tests.commands import start_command, wait_for_command
from tests.engine_helpers import start_dask_cluster
from tests.ingest_helpers import run_cli
from tests.store_copies import copy_store

PLUGIN_SOURCE = """
import os, pathlib, time
import numpy as np
from tapestry_models.signals import TARGETS

class Scaled:
    def __init__(self, barrier, scale=1.0, fault=None):
        self.barrier, self.scale, self.fault = pathlib.Path(barrier), scale, fault

    def fit(self, training, seed):
        if seed == 2 and self.barrier.is_dir():
            (self.barrier / str(os.getpid())).touch()
            while self.barrier.is_dir():
                time.sleep(0.02)
        if seed == 2 and self.fault == "crash":
            os._exit(1)
        if seed == 2 and self.fault == "error":
            raise ValueError("planted")
        return {"scale": np.array([self.scale + seed / 100])}

    def predict(self, state, view, samples, rng):
        last = np.nan_to_num([view.panel[target][-1] for target in TARGETS])[:, None]
        return last * state["scale"] * rng.lognormal(0, 0.2, (samples, 6, 4, 53))
"""
PLUGIN_OPTIONS = {
    "unbiased": {},
    "inflated": {"scale": 20},
    "raising": {"fault": "error"},
    "crashing": {"fault": "crash"},
}
SEASON, ROUND = "2024-25", date(2024, 11, 30)
DESIGN = f"{{recipes: [inflated, unbiased], seasons: {SEASON}, seeds: [1, 2]}}"
SWEEP_KINDS = ("forecaster", "sweep_result")
TIMEOUT_SECONDS = 120


def select_early_flu(releases):
    """Keep one signal, up to about the season's tenth scored round, so that each backtest is short."""
    return releases.query("signal == 'flu_admissions' and released < '2024-12-10T00:00Z'")


class InlineExecutor:
    """Runs each task in this process, and counts them."""

    task_count = 0

    def get_capacity(self):
        return 1

    def submit(self, task):
        self.task_count += 1
        future = Future()
        future.set_result(task())
        return future


def sweep_design(home, design=DESIGN, options=None, confirm=0):
    path = write_design(home, design)
    with use_listener(scheduler.BuildListener()):
        return run_sweep(
            build_graph(home), path.stem, read_design(home, path), options or ExecutionOptions(), confirm
        )


def write_design(home, design=DESIGN):
    path = home.root / "mine.yaml"
    path.write_text(design)
    return path


def read_results(home):
    """Return the content of each complete fit and sweep result, by relative path."""
    paths = (path for kind in SWEEP_KINDS for path in home.assets.glob(f"artifacts/{kind}/*/*.safetensors"))
    return {
        path.relative_to(home.root): path.read_bytes()
        for path in paths
        if path.with_name("manifest").exists()
    }


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_blocked_workers(barrier, worker_count):
    wait_until(lambda: len(list(barrier.iterdir())) >= worker_count)
    return [psutil.Process(int(path.name)) for path in barrier.iterdir()]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def template_home(tmp_path_factory, world_home):
    home = Home(tmp_path_factory.mktemp("sweep") / "home")
    copy_store(world_home, home, select_early_flu)
    home.plugins.mkdir()
    (home.plugins / "scaled_for_sweeps.py").write_text(PLUGIN_SOURCE)
    forecaster, barrier = {"path": "scaled_for_sweeps:Scaled"}, {"barrier": str(home.root.parent / "barrier")}
    recipes = {
        name: {"forecaster": forecaster | {"options": barrier | options}, "samples": 8}
        for name, options in PLUGIN_OPTIONS.items()
    }
    home.recipes.write_text(json.dumps(recipes))
    return home


@pytest.fixture(scope="module")
def expected_findings(template_home):
    return sweep_design(template_home, options=ExecutionOptions(workers=2))


@pytest.fixture(scope="module")
def expected_results(template_home, expected_findings):
    results = read_results(template_home)
    assert len(results) == 2 * 4
    return results


@pytest.fixture
def finished_home(home, template_home, expected_findings):
    """The test's own home, in which the sweep of `DESIGN` is complete."""
    shutil.copytree(template_home.root, home.root)
    return home


@pytest.fixture
def unfitted_home(finished_home):
    """The same home with its fold data, but no fit or sweep result."""
    for kind in SWEEP_KINDS:
        shutil.rmtree(finished_home.assets / "artifacts" / kind)
    return finished_home


@pytest.fixture
def barrier(template_home):
    """A directory. While it exists, each fit of seed 2 writes its pid there and blocks."""
    directory = template_home.root.parent / "barrier"
    directory.mkdir()
    yield directory
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def inline_executor(monkeypatch):
    executor = InlineExecutor()
    monkeypatch.setattr(scheduler, "open_executor", lambda options: nullcontext(executor))
    return executor


def test_the_planted_winner_is_confirmed_on_fresh_seeds(finished_home, inline_executor):
    findings = sweep_design(finished_home, confirm=1)
    assert [comparison["seeds"] for comparison in findings["comparisons"]] == [[1, 2], [3, 4]]
    for comparison in findings["comparisons"]:
        best = comparison["ranking"][0]
        assert (best["model"], best["control"]["model"], best["seeds_better"]) == ("unbiased", "inflated", 2)
        assert best["low"] < best["change"] < best["high"] < 0
    assert "Synthetic data" in text.format_findings(findings)


def test_only_a_corrupt_result_is_rebuilt(
    finished_home, inline_executor, expected_findings, expected_results
):
    path = finished_home.root / max(expected_results)
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    assert sweep_design(finished_home) == expected_findings
    assert inline_executor.task_count == 1
    assert read_results(finished_home) == expected_results


def test_a_failed_fit_and_a_crashed_process_stop_no_other(finished_home):
    findings = sweep_design(finished_home, DESIGN.replace("[inflated", "[crashing, raising, inflated"))
    errors = {(row["model"], row["seed"]): row["error"] for row in findings["failures"]}
    assert errors.keys() == {("crashing", 2), ("raising", 2)}
    assert errors["raising", 2] == "ValueError: planted" and "died" in errors["crashing", 2]
    (comparison,) = findings["comparisons"]
    assert [row["model"] for row in comparison["ranking"]] == ["unbiased", "inflated"]
    assert [row["seeds"] for row in comparison["incomplete"]] == [[1], [1]]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_leaves_no_worker_and_resumes_bit_for_bit(
    unfitted_home, barrier, inline_executor, expected_findings, expected_results, signal_number
):
    # A shell's background job inherits an ignored SIGINT.
    reset_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with start_command(
        "sweep", write_design(unfitted_home), "--workers", 1, preexec_fn=reset_sigint
    ) as process:
        try:
            (worker,) = wait_for_blocked_workers(barrier, 1)
        finally:
            process.send_signal(signal_number)
        assert "Traceback" not in process.communicate(timeout=TIMEOUT_SECONDS)[1]
    wait_until(lambda: has_exited(worker))
    shutil.rmtree(barrier)
    missing_count = len(expected_results) - len(read_results(unfitted_home))
    assert sweep_design(unfitted_home) == expected_findings
    assert 0 < inline_executor.task_count == missing_count < len(expected_results)
    assert read_results(unfitted_home) == expected_results


def test_a_full_disk_is_a_clear_error_and_the_sweep_resumes(
    unfitted_home, inline_executor, expected_results, monkeypatch
):
    write_bytes = Path.write_bytes

    def write_until_full(path, content):
        if len(read_results(unfitted_home)) < 3:
            return write_bytes(path, content)
        write_bytes(path, content[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def raise_database_full(*_):
        raise OperationalError("INSERT", None, sqlite3.OperationalError("database or disk is full"))

    monkeypatch.setattr(sys, "argv", ["tapestry", "sweep", str(write_design(unfitted_home))])
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="The disk is full"):
        patch.setattr(Path, "write_bytes", write_until_full)
        cli.main()
    assert len(read_results(unfitted_home)) == 3 and not list(unfitted_home.assets.rglob("*.tmp"))
    monkeypatch.setattr("tapestry_assets.engine.instance.open_instance", raise_database_full)
    with pytest.raises(SystemExit, match=r"Cannot record runs .* disk is full"):
        cli.main()
    run_cli(*sys.argv[1:], "--no-dagster")
    assert read_results(unfitted_home) == expected_results


def test_dask_survives_a_lost_worker_and_equals_the_local_run(
    unfitted_home, barrier, expected_findings, expected_results, tmp_path
):
    with start_dask_cluster(2, unfitted_home.plugins, tmp_path) as address, ThreadPoolExecutor(1) as threads:
        future = threads.submit(sweep_design, unfitted_home, options=ExecutionOptions(scheduler=address))
        try:
            wait_for_blocked_workers(barrier, 2)[0].kill()
        finally:
            shutil.rmtree(barrier)
        assert future.result(timeout=TIMEOUT_SECONDS) == expected_findings
    assert read_results(unfitted_home) == expected_results


def test_a_backtest_on_dask_equals_the_local_sweep(unfitted_home, barrier, expected_findings, tmp_path):
    arguments = ["backtest", "--recipe", "unbiased", "--season", SEASON, "--seed", "2", "--json"]
    with start_dask_cluster(1, unfitted_home.plugins, tmp_path) as address:
        process = start_command(*arguments, "--scheduler", address)
        (worker,) = wait_for_blocked_workers(barrier, 1)
        assert "distributed.cli.dask_worker" in worker.cmdline()
        shutil.rmtree(barrier)
        rows = json.loads(wait_for_command(process))
    expected = [row for row in expected_findings["results"] if (row["model"], row["seed"]) == ("unbiased", 2)]
    assert [row["wis"] for row in rows[:-1]] == pytest.approx(
        [row["wis"] for row in expected[:-1]], rel=1e-12
    )
    assert rows[-1]["relative_wis"] == pytest.approx(expected[-1]["relative_wis"], rel=1e-12)


def test_dagster_lists_a_sweep_and_reuses_its_results(finished_home, inline_executor):
    name = store_design(finished_home, write_design(finished_home))
    (asset,) = sweep_asset.build_definitions(build_graph(finished_home)).assets
    assert set(asset.partitions_def.get_partition_keys()) == {"mine", "study"}
    result = dg.materialize([asset], partition_key=name, resources={"io_manager": dg.mem_io_manager})
    (event,) = (
        event for event in result.asset_materializations_for_node("sweep") if event.asset_key == asset.key
    )
    assert "inflated" in event.metadata["comparisons"].value
    assert inline_executor.task_count == 0


def test_the_findings_of_a_cuda_sweep_need_no_local_gpu(finished_home, expected_findings):
    node = AssetPartition("sweep", store_design(finished_home, write_design(finished_home)))
    result = scheduler.build(build_graph(finished_home), [node], ExecutionOptions(device="cuda"))
    assert result.resolver.load(node).read_json() == expected_findings | {"device": "cuda"}


def list_computed_kinds(result):
    return [node.asset.partition("/")[0] for node in result.computed]


def backtest_seed(home, seed):
    with use_listener(scheduler.BuildListener()):
        node = BacktestKey("unbiased", SEASON, seed).get_recipe_partition("scores")
        return materialize(build_graph(home), [node])


def forecast_round(home, seed):
    with use_listener(scheduler.BuildListener()):
        request = RoundRequest(recipe="unbiased", seed=seed)
        return materialize_round(build_graph(home), ROUND, request, ExecutionOptions())


def test_a_sweeps_fits_serve_a_backtest_and_a_weekly_round(finished_home):
    assert list_computed_kinds(backtest_seed(finished_home, 1)) == ["forecasts", "scores"]
    assert list_computed_kinds(forecast_round(finished_home, 2)) == ["submissions"]


def test_the_fits_of_a_backtest_and_a_weekly_round_serve_a_sweep(unfitted_home, inline_executor):
    assert "forecaster" in list_computed_kinds(backtest_seed(unfitted_home, 1))
    assert "forecaster" in list_computed_kinds(forecast_round(unfitted_home, 2))
    findings = sweep_design(unfitted_home, DESIGN.replace("inflated, ", ""))
    assert len(findings["comparisons"][0]["ranking"]) == 1
    assert inline_executor.task_count == 2  # One result for each seed, and no fit.


def test_a_sweep_fails_on_a_mapping_that_reaches_the_evaluated_season(unfitted_home, monkeypatch):
    monkeypatch.setattr(panels, "select_training_seasons", select_input_seasons)
    with pytest.raises(LeakError, match=f"training_panel_final.* may not train on season {SEASON}"):
        sweep_design(unfitted_home, DESIGN.replace("}", ", protocols: strict}"))
    assert not read_results(unfitted_home)


def test_a_sweep_fails_on_a_donor_from_the_evaluated_season(unfitted_home, monkeypatch):
    shutil.rmtree(unfitted_home.assets / "artifacts/donor_library")
    monkeypatch.setattr(panels, "select_early_reports", lambda *_: query_vintages(unfitted_home, SEASON))
    with pytest.raises(LeakError, match=f"donor_library.* may not train on season {SEASON}"):
        sweep_design(unfitted_home)
    assert not read_results(unfitted_home)


def test_a_corrected_network_scores_as_in_a_backtest_with_the_same_notes(unfitted_home, inline_executor):
    home = unfitted_home
    settings = {"samples": 8, "forecaster": {"fitting": {"epochs": 1}}, "protocol": "scheduled"}
    home.recipes.write_text(
        json.dumps({"tiny": {"architecture": "c1", "treatment": "ridge-unchanged", **settings}})
    )
    rows = sweep_design(home, f"{{recipes: tiny, seasons: {SEASON}, seeds: 42}}")["results"]
    expected = run_backtests(home, [BacktestKey("tiny", SEASON, 42)])
    assert [row["relative_wis"] for row in rows] == list(expected["relative_wis"])
    assert set(rows[0]["notes"]) == set(expected["notes"][0])
    assert any("stand in" in note for note in rows[0]["notes"])
