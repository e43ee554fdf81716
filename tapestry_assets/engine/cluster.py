"""An executor on a Dask scheduler."""

import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from importlib import invalidate_caches
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from distributed import Client

from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.model_versions import hash_command_sources
from tapestry_assets.engine.stage import Task
from tapestry_assets.engine.versions import (
    PROJECT_PACKAGES,
    hash_dynamic_import,
    hash_plugin_sources,
    hash_project_package,
    unload_plugin,
)
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.interface import get_module_name
from tapestry_models.recipes.external import Command, Plugin

CONNECT_TIMEOUT_SECONDS = 10


class PluginVersion(NamedTuple):
    module: str
    sources: str  # A hash of its Python files, which a worker's copy must match.
    dependencies: str  # A hash of all that it can depend on. A worker imports it again when this changes.


_imported_plugins: dict[str, PluginVersion] = {}  # In a worker, which outlives edits to a plug-in.
_task_lock = Lock()  # The visibility limit and the imported modules belong to the whole process.


class DaskExecutor:
    """The scheduler itself reruns the task of a lost worker."""

    def __init__(self, client: Client, on_no_workers: Callable[[], None]) -> None:
        self._client, self._executor = client, client.get_executor(pure=False)
        self._on_no_workers, self._hash_plugin = on_no_workers, cache(_hash_plugin)

    def get_capacity(self) -> int:
        if not (thread_count := sum(self._client.nthreads().values())):
            self._on_no_workers()
        return max(1, thread_count)

    def submit(self, task: Task) -> Future:
        home = task.contexts[0].home
        plugins = [
            self._hash_plugin(get_module_name(spec), home.plugins)
            for spec in task.models
            if isinstance(spec, Plugin)
        ]
        # As bytes, because Dask would otherwise traverse and rebuild the task's containers.
        content = pickle.dumps((plugins, _hash_commands(task), task))
        return self._executor.submit(_run_task, _hash_project(), content)


@contextmanager
def open_dask_executor(
    address: str, on_no_workers: Callable[[], None] = lambda: None
) -> Iterator[DaskExecutor]:
    """`on_no_workers` is called while the cluster has no worker, and may raise to end the wait."""
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TapestryError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield DaskExecutor(client, on_no_workers)


def _run_task(expected_version: list[str], pickled_task: bytes) -> list[Artifact]:
    if _hash_project() != expected_version:
        raise TapestryError("A Dask worker has a different version of Tapestry. Install this one there.")
    plugins, commands, task = pickle.loads(pickled_task)
    if _hash_commands(task) != commands:
        raise TapestryError(
            "A Dask worker lacks a command's scripts, or has different versions of them. "
            f"It needs the home {task.contexts[0].home.root} on a shared file system."
        )
    with _task_lock:
        for plugin in plugins:
            _require_plugin_version(plugin)
        return task()


def _require_plugin_version(expected: PluginVersion) -> None:
    if _imported_plugins.get(expected.module) == expected:
        return
    invalidate_caches()
    if hash_plugin_sources(expected.module) != expected.sources:
        raise TapestryError(
            f"A Dask worker lacks the plug-in {expected.module}, or has a different version of it. "
            "Put this version on the worker's import path."
        )
    unload_plugin(expected.module)
    _imported_plugins[expected.module] = expected


def _hash_plugin(module: str, plugin_directory: Path) -> PluginVersion:
    return PluginVersion(module, hash_plugin_sources(module), hash_dynamic_import(module, plugin_directory))


def _hash_commands(task: Task) -> list[str]:
    return [
        hash_command_sources(spec, task.contexts[0].home) for spec in task.models if isinstance(spec, Command)
    ]


def _hash_project() -> list[str]:
    return [hash_project_package(name) for name in PROJECT_PACKAGES]
