"""The home's Dagster instance, which the command line and the UI share."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from uuid import uuid4

import dagster as dg
from filelock import BaseFileLock, FileLock, Timeout
from sqlalchemy.exc import OperationalError

from tapestry_assets.files import hash_file, write_atomically
from tapestry_assets.settings.home import Home, get_packaged_path
from tapestry_models.errors import TapestryError

OWNER_TAG = ".dagster/tapestry_owner"  # The UI hides tags with this prefix.
UNFINISHED_STATUSES = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]
# The SHA-256 of the previous default `dagster.yaml`, under which commands took the slots of backfills.
OUTDATED_CONFIG_HASH = "92545412b57083c1ea612bd8d2602cdcdba595df54064a3d1be39fc5e55ff61f"


def open_instance(home: Home) -> dg.DagsterInstance:
    home.dagster.mkdir(parents=True, exist_ok=True)
    with FileLock(home.dagster / ".lock"):  # Two processes must not create the tables concurrently.
        config_path = home.dagster / "dagster.yaml"
        if not config_path.exists() or hash_file(config_path) == OUTDATED_CONFIG_HASH:
            _load_instance.cache_clear()  # The directory may have been deleted since it was loaded.
            _acquire_owner_lock.cache_clear()
            write_atomically(config_path, get_packaged_path("dagster.yaml").read_bytes())
        return _load_instance(home.dagster)


@contextmanager
def use_instance(home: Home) -> Iterator[dg.DagsterInstance]:
    """Yield the instance, and convert `OperationalError` to `TapestryError` inside the block."""
    try:
        yield open_instance(home)
    except OperationalError as error:
        raise TapestryError(
            f"Cannot record runs in {home.dagster}: {error.orig}. Is the disk full?"
        ) from None


def get_owner_tags(home: Home) -> dict[str, str]:
    """Return the tags that tie a run to this process."""
    return {OWNER_TAG: _acquire_owner_lock(home)[0]}


def claim_run(home: Home, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Tie a run that the UI launched to the process that executes it."""
    if OWNER_TAG not in run.tags:
        instance.add_run_tags(run.run_id, get_owner_tags(home))


def fail_abandoned_runs(home: Home, instance: dg.DagsterInstance) -> int:
    """Mark as failed the runs whose process has died, and return their count."""
    for path in (home.dagster / "owners").glob("*.lock"):
        try:
            with FileLock(path, timeout=0):
                path.unlink(missing_ok=True)
        except Timeout:
            continue
    runs = [
        run for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED_STATUSES)) if OWNER_TAG in run.tags
    ]
    abandoned = [run for run in runs if not _get_lock_path(home, run.tags[OWNER_TAG]).exists()]
    for run in abandoned:
        instance.report_run_failed(run, "The process of this run was terminated. Run it again to resume.")
    return len(abandoned)


@cache
def _load_instance(directory: Path) -> dg.DagsterInstance:
    return dg.DagsterInstance.from_config(str(directory))


@cache
def _acquire_owner_lock(home: Home) -> tuple[str, BaseFileLock]:
    """Take a lock that the operating system releases when this process ends for any reason."""
    owner = uuid4().hex
    lock = FileLock(_get_lock_path(home, owner), thread_local=False)
    lock.acquire()
    return owner, lock


def _get_lock_path(home: Home, owner: str) -> Path:
    return home.dagster / "owners" / f"{owner}.lock"
