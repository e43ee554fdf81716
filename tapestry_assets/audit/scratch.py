"""Temporary homes that stand in for the user's, and a watch for code that opens the real one anyway."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.storage import ArtifactStore
from tapestry_assets.settings.domains import list_domain_names
from tapestry_assets.settings.home import Home

WATCHED_DIRECTORIES = ("store", "assets", "rounds", "clones")  # They can hold data from after a deadline.
DATA_DIRECTORIES = (*WATCHED_DIRECTORIES, "sweeps", "dagster", "live", "demo")
PATH_EVENTS, COMMAND_EVENTS = ("open", "os.listdir", "os.scandir"), ("subprocess.Popen", "os.system")
MAX_REWRITTEN_BYTES = 1_000_000

_watched: dict[str, list[str]] = {}  # The list that records the accesses to each directory.


def create_scratch_home(home: Home, parent: Path) -> Home:
    """Create a home in the new directory `parent`, with the user's own files and no data of any domain.

    In the recipes and plug-ins, the path of `home` is replaced by that of the new one.
    """
    scratch = replace(home, root=(root := parent / home.root.name))
    parent.mkdir()
    for sibling in {*home.root.parent.glob("*")} - {home.root}:  # For a path such as `../team/model.R`.
        (parent / sibling.name).symlink_to(root if sibling.resolve() == home.root.resolve() else sibling)
    for directory in _list_domain_directories(home):
        (root / directory).mkdir(parents=True)
        for path in (home.root / directory).iterdir():
            target = root / directory / path.name
            if path in (home.plugins, home.recipes):
                _copy_rewritten(path, target, home, root)
            elif path.name not in DATA_DIRECTORIES and path != home.domains:
                target.symlink_to(_map_data_path(path, home, root) or path)
    return scratch


def _list_domain_directories(home: Home) -> list[Path]:
    """Return each domain's directory, relative to the root."""
    return [
        home.select_domain(name).domain_directory.relative_to(home.root) for name in list_domain_names(home)
    ]


def _list_subdirectories(home: Home, names: Iterable[str]) -> list[Path]:
    return [directory / name for directory, name in product(_list_domain_directories(home), names)]


def _compile_path_pattern(home: Home) -> re.Pattern[bytes]:
    """Match the ways in which a user's file may spell the root of `home`."""
    spellings = [bytes(home.root), os.fsencode(os.environ.get("TAPESTRY_HOME", ""))]
    if home.root.is_relative_to(Path.home()):
        spellings.append(bytes("~" / home.root.relative_to(Path.home())))
    patterns = (
        re.escape(text.rstrip(b"/"))
        for text in spellings
        if text.startswith((b"/", b"~/"))
        and Path(os.fsdecode(text)).expanduser().resolve() == home.root.resolve()
    )
    return re.compile(rb"(?<![\w.-])(?:%b)(?![\w.-])" % b"|".join(patterns))


def _copy_rewritten(source: Path, target: Path, home: Home, root: Path) -> None:
    if source.is_symlink() and (destination := _map_data_path(source, home, root)):
        target.symlink_to(destination)
    elif source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            is_cycle = source.resolve().is_relative_to(child.resolve())
            if child.name not in ("__pycache__", ".git") and not is_cycle:
                _copy_rewritten(child, target / child.name, home, root)
    elif source.is_file():
        shutil.copy2(source, target)
        content = source.read_bytes() if source.stat().st_size <= MAX_REWRITTEN_BYTES else b""
        if b"\0" not in content and (pattern := _compile_path_pattern(home)).search(content):
            target.write_bytes(pattern.sub(lambda _: bytes(root), content))


def _map_data_path(link: Path, home: Home, root: Path) -> Path | None:
    """Return the counterpart under `root` of a link to `home` or into one of its data directories."""
    destination = link.resolve()
    for name in (*_list_subdirectories(home, DATA_DIRECTORIES), Path(home.domains.name)):
        if link.is_symlink() and destination.is_relative_to(directory := (home.root / name).resolve()):
            return root / name / destination.relative_to(directory)
    return root if destination == home.root.resolve() else None


def copy_artifacts(home: Home, scratch: Home, nodes: Iterable[AssetPartition]) -> None:
    """Offer stored artifacts to `scratch`, which uses only those that are fresh there."""
    for node in nodes:
        if artifact := ArtifactStore(home).read_latest(node):
            ArtifactStore(scratch).write(artifact)


@contextmanager
def use_scratch_home(home: Home, scratch: Home) -> Iterator[list[str]]:
    """Make `scratch` the default home, and yield a list of the data directories of `home` that get opened."""
    _install_audit_hook()
    opened: list[str] = []
    names = _list_subdirectories(home, WATCHED_DIRECTORIES) if scratch != home else []
    with (
        patch.dict(os.environ, TAPESTRY_HOME=str(scratch.root)),
        patch.dict(_watched, {str((home.root / name).resolve()): opened for name in names}),
    ):
        yield opened


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_access)


def _record_access(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watched:
        return
    if event in COMMAND_EVENTS:
        text = str(arguments[:2])
    elif event in PATH_EVENTS and isinstance(arguments[0], str | bytes | os.PathLike):
        text = os.path.realpath(os.fsdecode(arguments[0]))
    else:
        return
    for directory, opened in _watched.items():
        if f"{directory}{os.sep}" in f"{text}{os.sep}":
            opened.append(directory)
