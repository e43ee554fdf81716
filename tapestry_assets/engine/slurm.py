"""A Dask cluster of Slurm jobs, through dask-jobqueue."""

import asyncio
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

import dask.config

from tapestry_assets.engine.cluster import DaskExecutor, open_dask_executor
from tapestry_models.errors import TapestryError

SETTINGS_HINT = "Set jobqueue.slurm in ~/.config/dask/jobqueue.yaml."
QUEUE_POLL_SECONDS = 30  # Between calls of squeue, which loads a shared controller.


class JobMonitor:
    """Detects that all submitted jobs have ended, in which case Dask would wait indefinitely."""

    def __init__(self, ids: set[str]) -> None:
        self._ids, self._last_check_time = ids, time.monotonic()

    def require_active_job(self) -> None:
        if time.monotonic() - self._last_check_time < QUEUE_POLL_SECONDS:
            return
        self._last_check_time = time.monotonic()
        queue = _run_slurm_command("squeue", "--all", "--noheader", "--format=%A", f"--user={os.getuid()}")
        if queue.returncode == 0 and self._ids.isdisjoint(queue.stdout.split()):
            raise TapestryError(
                "Every Slurm job ended before the work was done; see their logs (slurm-*.out). "
                "Run the command again to resume."
            )


def check_script(script: str) -> None:
    """Validate `script` with sbatch, because dask-jobqueue only logs a rejected submission."""
    if (result := _run_slurm_command("sbatch", "--test-only", stdin=script)).returncode:
        raise TapestryError(f"Slurm refuses the job. {SETTINGS_HINT}\n{result.stderr.strip()}")


@contextmanager
def open_slurm_executor(job_count: int) -> Iterator[DaskExecutor]:
    """Dask's own `jobqueue.slurm` settings give the queue, cores, memory and wall time."""
    from dask_jobqueue import SLURMCluster

    if not shutil.which("sbatch"):
        raise TapestryError(
            "Slurm's sbatch is not on the PATH. Run the command on a node that can submit jobs."
        )
    options = {"dashboard_address": None, **dask.config.get("jobqueue.slurm.scheduler-options")}
    try:
        cluster = SLURMCluster(n_workers=0, scheduler_options=options)
    except ValueError as error:
        raise TapestryError(f"{SETTINGS_HINT} {error}") from error
    with cluster:
        check_script(cluster.job_script())
        cluster.scale(jobs=job_count)
        try:
            cluster.sync(asyncio.wait_for, cluster, None)  # Awaiting it submits the jobs.
        except RuntimeError as error:
            raise TapestryError(f"Slurm did not accept all {job_count} jobs. {error}") from error
        monitor = JobMonitor({job.job_id for job in cluster.workers.values()})
        with open_dask_executor(cluster.scheduler_address, monitor.require_active_job) as executor:
            yield executor


def _run_slurm_command(*command: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Run without the user's SQUEUE_ variables, which could filter out the submitted jobs."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False, env=environment)
