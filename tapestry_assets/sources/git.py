"""Read a git repository. Paths and URLs are passed as data, never through a shell or as options."""

import os
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tapestry_assets.sources.mainline import Commit, MainlineCommit, find_mainline
from tapestry_assets.sources.parsing import FIRST_YEAR, is_in_year_range
from tapestry_assets.store.manifest import LAST_YEAR
from tapestry_models.errors import TapestryError

TIMEOUT_S = 1800
HUB_DIRECTORIES = ("target-data", "hub-config")  # Only the hub changes these; teams add forecasts.
REGULAR_FILE_MODES = ("100644", "100755")  # Not links or submodules.

# Override repository config that could run programs or change the output of `log`.
_CONFIG_OVERRIDES = (
    *("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "protocol.ext.allow=never", "gc.auto=0"),
    *("maintenance.auto=false", "log.showSignature=false", "log.follow=false", "log.showRoot=true"),
    *("http.lowSpeedLimit=1000", "http.lowSpeedTime=60"),
)


class FileVersion(NamedTuple):
    commit: str
    time: datetime
    blob: str


class FileChange(NamedTuple):
    path: str
    mode: str
    blob: str


class TreeEntry(NamedTuple):
    path: str
    blob: str


def _build_command(*arguments: str) -> list[str]:
    config_options = [argument for setting in _CONFIG_OVERRIDES for argument in ("-c", setting)]
    return ["git", "--literal-pathspecs", *config_options, *arguments]


def _build_environment(directory: Path) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_WORK_TREE")}
    return inherited | {
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_CEILING_DIRECTORIES": str(directory.resolve().parent),
    }


def run_git(directory: Path, *arguments: str, stdin_lines: Iterable[str] = ()) -> bytes:
    try:
        process = subprocess.run(
            _build_command(*arguments),
            cwd=directory,
            env=_build_environment(directory),
            input="".join(f"{line}\n" for line in stdin_lines).encode(),
            capture_output=True,
            timeout=TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise TapestryError(f"git {arguments[0]} timed out after {TIMEOUT_S // 60} minutes.") from None
    if process.returncode:
        raise TapestryError(
            f"git {arguments[0]} failed: {' '.join(process.stderr.decode(errors='replace').split())}"
        )
    return process.stdout


@dataclass(frozen=True)
class Repository:
    """One commit of a clone. Its working tree, if it has one, is never read."""

    directory: Path
    head: str
    commit_time: int

    @classmethod
    def open(cls, directory: Path) -> Repository:
        head, seconds = run_git(directory, "log", "-1", "--format=%H %ct", "HEAD", "--").decode().split()
        return cls(directory, head, int(seconds))

    def is_shallow(self) -> bool:
        return run_git(self.directory, "rev-parse", "--is-shallow-repository").strip() == b"true"

    def list_files(self) -> list[TreeEntry]:
        listing = run_git(self.directory, "ls-tree", "-r", "-z", self.head).decode(errors="replace")
        rows = [line.split("\t", 1) for line in listing.split("\0") if line]
        return [
            TreeEntry(path, metadata.split()[2])
            for metadata, path in rows
            if metadata.startswith(REGULAR_FILE_MODES)
        ]

    @cached_property
    def main_branches(self) -> dict[str, str]:
        """Map the local and remote branches named main or master to their tips."""
        patterns = [
            f"refs/{prefix}/{name}" for prefix in ("heads", "remotes/*") for name in ("main", "master")
        ]
        listing = run_git(self.directory, "for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        return dict(line.split(" ") for line in listing.decode(errors="replace").split("\n") if line)

    def list_remote_tips(self) -> list[tuple[str, str]]:
        """Return the URL and the main branch's tip of each remote. A bare clone mirrors its origin."""
        listing = run_git(self.directory, "config", "--list", "-z").decode(errors="replace")
        config = dict(setting.partition("\n")[::2] for setting in listing.split("\0"))
        branches = {f"remote.{name.split('/')[2]}.url": tip for name, tip in self.main_branches.items()}
        if config.get("core.bare") == "true":
            branches["remote.origin.url"] = self.head
        return [(config[key], tip) for key, tip in branches.items() if key in config]

    @cached_property
    def commits(self) -> dict[str, Commit]:
        """The ancestors of the head and of the main branches, by ID."""
        fields = "--format=%H%n%P%n%ct%n%at%n%ce%n%ae%n%s"
        log = run_git(self.directory, "log", "-z", fields, self.head, *self.main_branches.values(), "--")
        records = (record.split("\n", 6) for record in log.decode(errors="replace").split("\0") if record)
        return {
            commit: Commit(commit, parents.split(), int(commit_time), int(author_time or 0), *texts)
            for commit, parents, commit_time, author_time, *texts in records
        }

    @cached_property
    def mainline(self) -> list[MainlineCommit]:
        return self._find_mainline(self.head)

    def list_versions(self, path: str, tip: str | None = None) -> list[FileVersion]:
        """List the versions of `path` on the mainline of `tip` or of the head, oldest first."""
        mainline = self._find_mainline(tip) if tip else self.mainline
        changes = self._diff_commits(((entry.commit.id, entry.parent) for entry in mainline), path)
        versions: list[FileVersion] = []
        time = datetime.fromtimestamp(0, UTC)
        for commit, _, is_fork_merge in mainline:
            time = max(datetime.fromtimestamp(commit.commit_time, UTC), time)  # Never before its parent.
            if not is_in_year_range(time):
                raise TapestryError(
                    f"commit {commit.id[:8]} is dated {time.year}; expected {FIRST_YEAR} to {LAST_YEAR}."
                )
            for change in () if is_fork_merge else changes.get(commit.id, ()):
                if change.path == path and change.mode in REGULAR_FILE_MODES:
                    # Keep release times distinct for commits in the same second.
                    earliest = versions[-1].time + timedelta(microseconds=1) if versions else time
                    versions.append(FileVersion(commit.id, max(time, earliest), change.blob))
        return versions

    def list_changed_paths(self, commit: str, directory: str) -> list[str]:
        """List the files under `directory` that `commit` changes against its mainline parent."""
        pairs = [(commit, entry.parent) for entry in self.mainline if entry.commit.id == commit]
        return [change.path for change in self._diff_commits(pairs, directory).get(commit, ())]

    def _find_mainline(self, tip: str) -> list[MainlineCommit]:
        def find_hub_changes(commits: Sequence[Commit]) -> set[str]:
            pairs = ((commit.id, next(iter(commit.parents), "")) for commit in commits)
            return set(self._diff_commits(pairs, *HUB_DIRECTORIES))

        return find_mainline(self.commits, tip, list(self.main_branches.values()), find_hub_changes)

    def _diff_commits(self, pairs: Iterable[tuple[str, str]], *paths: str) -> dict[str, list[FileChange]]:
        """Map each commit of the `(commit, parent)` pairs to its changes under `paths`, if it has any."""
        options = ("--stdin", "--root", "-r", "-z", "--raw", "--no-abbrev", "--no-renames")
        lines = (f"{commit} {parent}".strip() for commit, parent in pairs)
        output = run_git(self.directory, "diff-tree", *options, "--", *paths, stdin_lines=lines)
        fields, commit = iter(output.decode(errors="replace").split("\0")), ""
        changes: dict[str, list[FileChange]] = {}
        for field in fields:
            if field.startswith(":"):
                _, mode, _, blob, _ = field.split()
                changes.setdefault(commit, []).append(FileChange(next(fields), mode, blob))
            else:
                commit = field
        return changes

    def find_missing_blobs(self, *paths: str) -> set[str]:
        """Return the unfetched blobs in the history of `paths`, or in the head if no path is given."""
        scope = ("--full-history", self.head, "--", *paths) if paths else ("--no-walk", self.head, "--")
        objects = run_git(
            self.directory, "rev-list", "--objects", "--no-object-names", "--missing=print", *scope
        )
        return {line[1:] for line in objects.decode().splitlines() if line.startswith("?")}

    def fetch_blobs(self, blobs: set[str]) -> None:
        """Fetch `blobs` in one request; git's lazy fetch makes one request per blob."""
        if blobs:
            options = ("--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--filter=blob:none")
            skip_negotiation = ("-c", "fetch.negotiationAlgorithm=noop")
            run_git(
                self.directory,
                *skip_negotiation,
                "fetch",
                *options,
                "--stdin",
                "origin",
                stdin_lines=sorted(blobs),
            )

    def get_blob_sizes(self, blobs: Iterable[str]) -> dict[str, int]:
        listing = run_git(
            self.directory, "cat-file", "--batch-check=%(objectname) %(objectsize)", stdin_lines=blobs
        )
        return {blob: int(size) for blob, size in map(str.split, listing.decode().splitlines())}

    def read_blob(self, blob: str) -> bytes:
        return run_git(self.directory, "cat-file", "blob", blob)

    @contextmanager
    def open_blob_reader(self) -> Iterator[Callable[[str], bytes]]:
        """Yield a `read_blob` for fetched blobs that uses one git process for all of them."""
        with subprocess.Popen(
            _build_command("cat-file", "--batch=%(objectsize)"),
            cwd=self.directory,
            env=_build_environment(self.directory),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process:

            def read_blob(blob: str) -> bytes:
                assert process.stdin and process.stdout
                process.stdin.write(f"{blob}\n".encode())
                process.stdin.flush()
                size = process.stdout.readline().strip()
                if size.isdigit() and len(content := process.stdout.read(int(size) + 1)) > int(size):
                    return content[:-1]  # git appends a newline.
                raise OSError(f"git cat-file cannot read blob {blob}; the clone is corrupt.")

            yield read_blob
