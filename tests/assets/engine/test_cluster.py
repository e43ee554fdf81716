"""Plug-ins on a loopback Dask cluster whose worker outlives an edit."""

import shutil

import pytest

from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_models.errors import TapestryError
from tests.engine_helpers import build_partitions, start_dask_cluster, sum_medians
from tests.small_world import add_plugin, build_plugin_source


def test_a_worker_never_runs_an_outdated_plugin(built_home, tmp_path):
    local_sum, worker_plugins = sum_medians(built_home), tmp_path / "worker_plugins"
    shutil.copytree(built_home.plugins, worker_plugins)
    shutil.rmtree(built_home.assets / "artifacts/forecasts")
    with start_dask_cluster(1, worker_plugins, tmp_path) as address:
        options = ExecutionOptions(scheduler=address)
        build_partitions(built_home, options=options)
        assert sum_medians(built_home) == local_sum
        add_plugin(built_home, build_plugin_source(scale="100"))
        with pytest.raises(TapestryError, match="plug-in mine, or has a different version"):
            build_partitions(built_home, options=options)
        shutil.copy(built_home.plugins / "mine.py", worker_plugins)
        build_partitions(built_home, options=options)
    assert sum_medians(built_home) > 10 * local_sum
