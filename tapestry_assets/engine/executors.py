"""Where tasks run: local processes or a Dask cluster, behind one interface."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Protocol

from tapestry_assets.engine.processes import open_worker_pool
from tapestry_assets.engine.stage import Task
from tapestry_models.errors import TapestryError

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 4, 16


@dataclass(frozen=True)
class ExecutionOptions:
    workers: int = 1
    device: str | None = "cpu"  # None accepts a fresh artifact from any device, and computes on the CPU.
    batch_size: int | None = None
    scheduler: str | None = None
    slurm_jobs: int | None = None
    show_progress: bool = False
    # Run every remote stage in a worker, and continue with the other partitions when one fails.
    isolate_failures: bool = False

    def __post_init__(self) -> None:
        if self.scheduler and self.slurm_jobs:
            raise TapestryError("Give either a Dask scheduler or a number of Slurm jobs, not both.")

    @property
    def is_clustered(self) -> bool:
        return bool(self.scheduler or self.slurm_jobs)

    def choose_batch_size(self, fit_count: int) -> int:
        """Return the networks per task. A CPU worker should get two tasks; a cluster's size is unknown."""
        if self.batch_size or self.device == "cuda":
            return self.batch_size or GPU_BATCH_SIZE
        return 1 if self.is_clustered else max(1, min(CPU_BATCH_SIZE, fit_count // (2 * self.workers)))


class TaskExecutor(Protocol):
    def get_capacity(self) -> int:
        """Return how many tasks can run concurrently at present."""
        ...

    def submit(self, task: Task) -> Future: ...


class LocalExecutor:
    """One pool per process, so that a process that dies fails only its own task."""

    def __init__(self, worker_count: int, pools: ExitStack) -> None:
        self._worker_count, self._pools = worker_count, pools
        self._latest: dict[Executor, Future] = {}

    def get_capacity(self) -> int:
        return self._worker_count

    def submit(self, task: Task) -> Future:
        idle = (pool for pool, future in self._latest.items() if future.done())
        pool = next(idle, None) or self._pools.enter_context(open_worker_pool(1))
        try:
            self._latest[pool] = pool.submit(task)
        except BrokenExecutor:
            del self._latest[pool]
            return self.submit(task)
        return self._latest[pool]


def open_executor(options: ExecutionOptions) -> AbstractContextManager[TaskExecutor]:
    if not options.is_clustered:
        return _open_local_executor(options.workers)
    try:
        from tapestry_assets.engine.cluster import open_dask_executor
        from tapestry_assets.engine.slurm import open_slurm_executor
    except ModuleNotFoundError as error:
        raise TapestryError("Dask is not installed. Install Tapestry with its `cluster` extra.") from error
    if options.scheduler:
        return open_dask_executor(options.scheduler)
    return open_slurm_executor(options.slurm_jobs or 1)


@contextmanager
def _open_local_executor(worker_count: int) -> Iterator[TaskExecutor]:
    with ExitStack() as pools:
        yield LocalExecutor(worker_count, pools)
