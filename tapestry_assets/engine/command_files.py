"""The files that a command's output depends on, as far as its settings and scripts name them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tapestry_assets.engine.versions import list_files
from tapestry_assets.settings.home import Home
from tapestry_models.recipes.external import Command

SOURCE_SUFFIXES = (".r", ".py", ".jl", ".sh", ".stan", ".m", ".js")
LOG_SUFFIX = ".log"
PATH_PATTERNS = (re.compile(r"[\w./~-]+"), re.compile(r"[^'\"\n]+"))  # The second allows spaces.
READ_PATTERN = re.compile(r"""\b(?:read[._]\w+|readRDS|fread|load|loadtxt)\( *['"]([^'"\n]+)""")
MODULE_PATTERN = re.compile(r"(?:\bimport|\bfrom| -m) +(\w+)")


def resolve_path(home: Home, path: str) -> Path:
    return home.root / os.path.expanduser(path)  # noqa: PTH111 `Path.expanduser` raises on `~x + y`.


def list_command_paths(spec: Command, home: Home) -> list[Path]:
    """Return `plugins`, `depends_on`, the files in arguments (`--data=x.csv`) and what they load."""
    arguments = (*spec.command, *(spec.fit or ()))
    named = (
        resolve_path(home, text) for argument in arguments for text in (argument, argument.partition("=")[2])
    )
    pending = [path for path in named if path.suffix != LOG_SUFFIX and path.is_file()]
    pending += _find_loaded_files(" ".join(arguments), home.root, home)
    files: dict[Path, Path] = {}  # By real path.
    while pending:
        if (path := pending.pop()).resolve() not in files:
            files[path.resolve()] = path
            if _is_source(path):
                pending += _find_loaded_files(path.read_text("utf-8", "replace"), path.parent, home)
    return [home.plugins, *(resolve_path(home, path) for path in spec.depends_on), *files.values()]


def list_command_sources(spec: Command, home: Home) -> list[Path]:
    return [file for path in list_command_paths(spec, home) for file in list_files(path) if _is_source(file)]


def _find_loaded_files(code: str, directory: Path, home: Home) -> Iterator[Path]:
    """Yield the files that `code` names or imports, relative to the home or to its own `directory`.

    A file of another type counts only in a call such as `read.csv("x.csv")`, because `code` may write it.
    """
    yield from filter(Path.is_file, (resolve_path(home, name) for name in READ_PATTERN.findall(code)))
    names = [name for pattern in PATH_PATTERNS for name in pattern.findall(code)]
    modules = list(dict.fromkeys(MODULE_PATTERN.findall(code)))
    for name in dict.fromkeys([*names, *(f"{module}.py" for module in modules)]):
        if name.lower().endswith(SOURCE_SUFFIXES):  # A leading slash may follow a variable: `$DIR/model.R`.
            yield from filter(Path.is_file, (resolve_path(home, name), directory / name.lstrip("/")))
    for package in (parent / module for module in modules for parent in (home.root, directory)):
        if (package / "__init__.py").is_file():
            yield from filter(_is_source, list_files(package))


def _is_source(path: Path) -> bool:
    return path.suffix.lower() in SOURCE_SUFFIXES
