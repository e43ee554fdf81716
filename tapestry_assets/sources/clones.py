"""Open a hub by path or URL. The home caches a repository for a URL, and for a directory with no history."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from tapestry_assets.settings.descriptions import GIT_URL
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.git import run_git
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_models.data.hubs import TASKS_FILE
from tapestry_models.errors import TapestryError

URL_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")


@contextmanager
def open_hub_clone(
    home: Home, source: str, name: str, allow_plain_directory: bool = False
) -> Iterator[HubClone]:
    """`name` identifies the clone in messages."""
    path = Path(source)
    if GIT_URL.match(source):
        if source.startswith("http") and URL_CREDENTIALS.search(source):
            raise TapestryError(
                "the URL contains credentials, which the clone would store. Use a git credential helper."
            )
        with _lock_cached_repository(home, source) as directory:
            _update_partial_clone(directory, source)
            yield HubClone.open(name, directory)
    elif allow_plain_directory and (path / TASKS_FILE).is_file() and not (path / ".git").exists():
        with _lock_cached_repository(home, str(path.resolve())) as directory:
            _commit_directory(directory, path.resolve())
            yield HubClone.open(name, directory, has_history=False)
    else:
        yield HubClone.open(name, path)


@contextmanager
def _lock_cached_repository(home: Home, source: str) -> Iterator[Path]:
    """Yield the repository's directory, which may not exist, without the leftovers of a killed process."""
    clones_directory = home.root / "clones"
    clones_directory.mkdir(parents=True, exist_ok=True)
    directory = clones_directory / hashlib.sha256(source.encode()).hexdigest()[:16]
    with FileLock(directory.with_suffix(".lock")):
        for temporary_directory in clones_directory.glob(f"{directory.name}.*.tmp"):
            shutil.rmtree(temporary_directory, ignore_errors=True)
        for stale_lock in directory.rglob("*.lock"):
            stale_lock.unlink(missing_ok=True)
        yield directory


def _update_partial_clone(directory: Path, url: str) -> None:
    if directory.exists():
        run_git(directory, "fetch", "--quiet", "--no-tags", "origin", "HEAD")
        run_git(directory, "update-ref", "HEAD", "FETCH_HEAD")
    else:
        temporary_directory = directory.with_suffix(f".{uuid4().hex}.tmp")
        options = ("--quiet", "--bare", "--single-branch", "--no-tags", "--filter=blob:none")
        run_git(directory.parent, "clone", *options, "--", url, temporary_directory.name)
        temporary_directory.rename(directory)


def _commit_directory(directory: Path, work_tree: Path) -> None:
    """Commit the content of `work_tree` now, so that each ingest of a changed file is a release."""
    run_git(directory.parent, "init", "--quiet", "--bare", directory.name)
    settings = (
        "user.name=Tapestry",
        "user.email=tapestry@localhost",
        "commit.gpgSign=false",
        "core.autocrlf=false",
    )
    options = (
        "--git-dir=.",
        f"--work-tree={work_tree}",
        *(text for setting in settings for text in ("-c", setting)),
    )
    run_git(directory, *options, "add", "--all", "--force")
    run_git(directory, *options, "commit", "--quiet", "--allow-empty", "--message=Ingest")
