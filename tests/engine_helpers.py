"""Builds of the small world's plug-in, and a loopback Dask cluster."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client, LocalCluster

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.engine.scheduler import build
from tapestry_assets.engine.storage import ArtifactStore
from tests.small_world import FOLD

BACKTEST = BacktestKey("mine", FOLD, 42)
FORECASTS, FORECASTER = map(BACKTEST.get_recipe_partition, ("forecasts", "forecaster"))


def build_partitions(home, nodes=(FORECASTS,), options=None):
    """Make `nodes` fresh, and return the partitions that were computed."""
    return build(build_graph(home), nodes, options).computed


def read_artifact(home, node=FORECASTS):
    return ArtifactStore(home).require_latest(node)


def sum_medians(home):
    return read_artifact(home).read_table()["q0.5"].sum()


@contextmanager
def start_dask_cluster(worker_count, plugin_directory, working_directory):
    """Yield a scheduler's address. Its workers have no home, and no nanny restarts them."""
    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None))
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1"]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--local-directory", working_directory]
        command += ["--dashboard-address", "127.0.0.1:0"]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), str(plugin_directory)]),
            "TAPESTRY_HOME": str(working_directory / "missing"),
        }
        for _ in range(worker_count):
            worker = stack.enter_context(subprocess.Popen(command, env=environment, cwd=working_directory))
            stack.callback(worker.kill)
        stack.enter_context(Client(address, set_as_default=False)).wait_for_workers(worker_count, timeout=120)
        yield address
