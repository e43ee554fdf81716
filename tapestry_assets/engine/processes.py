"""Local worker and child processes, which never outlive the command that started them."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

SINGLE_THREADED = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
MAX_DEFAULT_WORKERS = 6  # This many concurrent fits use about 8 GB.
PARENT_POLL_SECONDS = 0.1


def get_default_worker_count() -> int:
    return min(os.process_cpu_count() or 1, MAX_DEFAULT_WORKERS)


@contextmanager
def open_worker_pool(worker_count: int) -> Iterator[Executor]:
    """Yield single-threaded workers. They are killed when the block exits or this process dies."""
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        worker_count, initializer=_initialize_worker, initargs=(os.getpid(),), env=SINGLE_THREADED
    )
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def open_process_group() -> Iterator[Callable[..., subprocess.Popen]]:
    """Yield a `Popen`. Its processes and their children are killed when the block exits or this process dies.

    The group's leader reads a pipe from this process, and kills the group at the end of file.
    """
    leader = subprocess.Popen(
        ["/bin/sh", "-c", "read line; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
    )
    processes = [leader]

    def start_process(arguments: list[Any], **options: Any) -> subprocess.Popen:
        processes.append(subprocess.Popen(arguments, process_group=leader.pid, **options))
        return processes[-1]

    try:
        yield start_process
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, signal.SIGKILL)
        for process in processes:
            process.kill()  # It may have left the group.
            process.communicate()


class FreshProcessExecutor(ThreadPoolExecutor):
    """Runs each call in a new process. Leaving its `with` block cancels and kills the unfinished ones."""

    def __init__(self, worker_count: int) -> None:
        super().__init__(worker_count)
        self._pools: list[ExitStack] = []
        self._lock = threading.Lock()  # loky's start-up and shutdown are not thread-safe.

    def submit(self, function: Callable, /, *arguments: Any, **keywords: Any) -> Future:
        def run_in_process() -> Any:
            with self._lock:
                self._pools.append(pool := ExitStack())
                future = pool.enter_context(open_worker_pool(1)).submit(function, *arguments, **keywords)
            wait([future])
            with self._lock:
                pool.close()
            return future.result()

        return super().submit(run_in_process)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        super().shutdown(wait=False, cancel_futures=cancel_futures)
        with self._lock:
            for pool in self._pools:
                pool.close()
        super().shutdown(wait)


def _initialize_worker(parent_pid: int) -> None:
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # Its default lock is a semaphore, which a killed worker would leak.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)
