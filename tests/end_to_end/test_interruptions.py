"""Builds that are killed, interrupted or out of disk space."""

import errno
import os
import shutil
import signal
import time
from pathlib import Path

import dagster as dg
import psutil
import pytest

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.engine.instance import fail_abandoned_runs, open_instance
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.engine.runs import materialize
from tapestry_assets.engine.storage import ArtifactStore
from tests import small_world
from tests.commands import start_command
from tests.small_world import FOLD, add_plugin, build_plugin_source, ingest_rows

FORECASTS = BacktestKey("mine", FOLD, 42).get_recipe_partition("forecasts")
# While the file `hold` exists, a fit writes a pid file and blocks.
BLOCKING_SOURCE = build_plugin_source().replace(
    "seed):",
    """seed):
        import os, time
        while (Home.default().root / "hold").exists():
            (Home.default().root / f"{os.getpid()}.pid").touch()
            time.sleep(0.05)""",
)


@pytest.fixture
def small_home(home):
    ingest_rows(home, small_world.build_releases())
    add_plugin(home, BLOCKING_SOURCE)
    return home


def wait_for_fit_processes(home, command, count):
    while len(pid_files := list(home.root.glob("*.pid"))) < count:
        assert command.poll() is None, command.stderr.read()
        time.sleep(0.05)
    return [psutil.Process(int(path.stem)) for path in pid_files]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_backtest_leaves_no_worker_and_no_run_in_progress(world, signal_number):
    add_plugin(world, BLOCKING_SOURCE)
    (world.root / "hold").touch()
    arguments = ["--recipe", "mine", "--season", "2024-25", "--seed", 42, "--seed", 43, "--workers", 2]
    command = start_command(
        "backtest", *arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    workers = wait_for_fit_processes(world, command, 2)
    instance = open_instance(world)
    assert fail_abandoned_runs(world, instance) == 0
    command.send_signal(signal_number)
    assert "Traceback" not in command.communicate(timeout=60)[1]
    alive = psutil.wait_procs(workers, timeout=5)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    fail_abandoned_runs(world, instance)
    assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.FAILURE]


def test_a_full_disk_loses_nothing_and_the_next_run_succeeds(small_home, monkeypatch):
    materialize(build_graph(small_home), [FORECASTS])
    expected = ArtifactStore(small_home).require_latest(FORECASTS).content
    shutil.rmtree(small_home.assets / "artifacts/forecasts")

    def write_partially(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_partially)
        with pytest.raises(OSError, match="No space left"):
            materialize(build_graph(small_home), [FORECASTS])
    assert materialize(build_graph(small_home), [FORECASTS]).computed == [FORECASTS]
    assert ArtifactStore(small_home).require_latest(FORECASTS).content == expected
