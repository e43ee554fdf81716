"""Hashes of code and libraries, which make an artifact stale when the code that produced it changes."""

import ast
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import cache_from_source, find_spec
from pathlib import Path

from tapestry_assets.files import hash_file, hash_parts
from tapestry_models.errors import TapestryError

PROJECT_ROOT = Path(__file__).parents[2]
PROJECT_PACKAGES = ("tapestry_models", "tapestry_assets")
LIBRARY_DIRECTORIES = ("site-packages", "dist-packages")
MAX_HASHED_BYTES = 10_000_000  # A larger file is identified by its size and modification time.


@cache  # A process keeps running the code that it loaded, whatever happens to the files.
def hash_code(module: str) -> str:
    """Hash a project module, the project modules that it imports transitively, and their package data."""
    sources = _find_imported_sources([module], _find_project_source)
    return hash_parts(*(_hash_project_source(sources[name]) for name in sorted(sources)))


@cache
def hash_libraries() -> str:
    """Hash the Python version and the name and version of every installed distribution."""
    return hash_parts(sys.version, *list_libraries())


def list_libraries() -> list[str]:
    """Return the name of each installed distribution's metadata directory, which includes its version."""
    directories = [Path(entry) for entry in sys.path if _holds_libraries(Path(entry))]
    return sorted({path.name for directory in directories for path in directory.glob("*.*-info")})


def hash_dynamic_import(module: str, plugin_directory: Path) -> str:
    """Hash every file that `module`, a built-in forecaster or a plug-in, can depend on.

    For a plug-in, that is the content of `plugin_directory` and of each package that it imports. Imports
    are not followed into installed libraries, whose Python files are identified by their metadata.
    """
    if module.partition(".")[0] in PROJECT_PACKAGES:
        return hash_code(module)
    if module == "__main__":
        raise TapestryError(
            f"Edits to a forecaster in __main__ cannot be detected. Move it to a file in {plugin_directory}."
        )
    parts = [hash_path(plugin_directory)]
    for name, location in sorted(_find_plugin_packages(module).items()):
        if name in PROJECT_PACKAGES:
            parts.append(hash_project_package(name))
        elif _is_installed(location) and name != module.partition(".")[0]:
            parts += map(describe_file, _list_python_files(location))
        else:
            parts.append(hash_path(location))
    return hash_parts(*parts)


def hash_plugin_sources(module: str) -> str:
    """Hash the plug-in's own and editable Python files by content, which is the same on every machine."""
    locations = [location for _, location in sorted(_find_editable_packages(module).items())]
    return hash_parts(*(hash_file(path) for location in locations for path in _list_python_files(location)))


def unload_plugin(module: str) -> None:
    """Remove the plug-in's editable packages from `sys.modules`, so that the code hashed is the code run."""
    packages = _find_editable_packages(module)
    # The other modules of a home's `plugins` directory can be imported by name, at run time.
    prefixes = tuple(f"{path.parent}{os.sep}" for path in packages.values() if path.parent.name == "plugins")
    for name, loaded in list(sys.modules.items()):
        path = str(getattr(loaded, "__dict__", {}).get("__file__"))
        if name.partition(".")[0] in packages or path.startswith(prefixes):
            del sys.modules[name]
    for location in {*packages.values(), *map(Path, prefixes)}:
        for source in _list_python_files(location):
            _delete_outdated_bytecode(source)


def _delete_outdated_bytecode(source: Path) -> None:
    """Python validates bytecode by size and whole seconds, so it can miss an edit that follows at once."""
    bytecode = Path(cache_from_source(source))
    with suppress(OSError):
        if bytecode.stat().st_mtime_ns <= source.stat().st_mtime_ns:
            bytecode.unlink()


def describe_plugin_sources(module: str, plugin_directory: Path) -> set[str]:
    """Return the size and modification time of each Python file that a plug-in can import and users edit."""
    locations = [plugin_directory, *_find_editable_packages(module).values()]
    return {describe_file(path) for location in locations for path in _list_python_files(location)}


@cache
def hash_project_package(name: str) -> str:
    return hash_parts(*map(hash_file, _list_python_files(PROJECT_ROOT / name)))


def is_loaded_code_outdated() -> bool:
    """Return whether the project or the libraries have changed on disk since this was first called."""
    return hash_libraries() != hash_libraries.__wrapped__() or any(
        hash_project_package(name) != hash_project_package.__wrapped__(name) for name in PROJECT_PACKAGES
    )


def _find_editable_packages(module: str) -> dict[str, Path]:
    """Return the plug-in's own package, and those that it imports from outside site-packages."""
    return {
        name: location
        for name, location in _find_plugin_packages(module).items()
        if name not in PROJECT_PACKAGES and (name == module.partition(".")[0] or not _is_installed(location))
    }


def _find_plugin_packages(module: str) -> dict[str, Path]:
    """Map each top-level name that `module` imports transitively to its directory or file."""
    own_package, locations = module.partition(".")[0], {}

    def find_source(name: str) -> Path | None:
        package, *submodules = name.split(".")
        if package not in locations:
            locations[package] = _locate_package(package)
        location = locations[package]
        if not location or package in PROJECT_PACKAGES:
            return None
        if _is_installed(location) and package != own_package:
            return None
        return _find_module_file(location.with_suffix("").joinpath(*submodules))

    _find_imported_sources([module], find_source)
    return {name: location for name, location in locations.items() if location}


def _locate_package(name: str) -> Path | None:
    spec = None if name in (*sys.stdlib_module_names, "__main__") else find_spec(name)
    location = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]))
    return Path(location) if location else None


def _is_installed(location: Path) -> bool:
    return _holds_libraries(location.parent)


def _holds_libraries(directory: Path) -> bool:
    """Include the directory of `pip install --target`: its compiled modules cannot be imported twice."""
    return directory.name in LIBRARY_DIRECTORIES or (
        directory.name != "plugins" and any(directory.glob("*.dist-info"))
    )


def _find_project_source(name: str) -> Path | None:
    parts = name.split(".")
    return _find_module_file(PROJECT_ROOT.joinpath(*parts)) if parts[0] in PROJECT_PACKAGES else None


def _find_module_file(stem: Path) -> Path | None:
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


def _find_imported_sources(names: list[str], find_source: Callable[[str], Path | None]) -> dict[str, Path]:
    """Return the source files of `names`, their parent packages and everything that those import."""
    sources, visited, pending = {}, {""}, list(names)
    while pending:
        if (name := pending.pop()) in visited:
            continue
        visited.add(name)
        parent = name.rpartition(".")[0]
        pending.append(parent)
        if path := find_source(name):
            sources[name] = path
            pending += _list_imports(path.read_bytes(), name if path.name == "__init__.py" else parent)
    return sources


@cache
def _list_imports(source: bytes, package: str) -> list[str]:
    """Return every dotted name that `source` may import as a module, at any nesting level."""
    try:
        pending: list[ast.AST] = [ast.parse(source)]
    except SyntaxError:
        return []  # The import itself reports the error.
    names = []
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [base, node.module]))
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
        else:
            pending += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return [name for name in names if name and not name.startswith(".")]


@cache
def _hash_project_source(path: Path) -> str:
    """Hash a module. A package's `__init__.py` also covers its data directories, such as templates."""
    directories = sorted(path.parent.glob("[!_]*/")) if path.name == "__init__.py" else []
    data = [directory for directory in directories if not (directory / "__init__.py").exists()]
    return hash_parts(path.read_bytes(), *map(hash_path, data))


def hash_path(root: Path) -> str:
    """Hash a file, or the names and contents of the files in a directory."""
    parts = []
    for path in list_files(root):
        is_large = path.stat().st_size > MAX_HASHED_BYTES
        parts += [str(path.relative_to(root)), describe_file(path) if is_large else hash_file(path)]
    return hash_parts(*parts)


def list_files(root: Path) -> list[Path]:
    return [root] if root.is_file() else list(_walk_files(root))


def describe_file(path: Path) -> str:
    status = path.stat()
    return f"{path.name} {status.st_size} {status.st_mtime_ns}"


def _list_python_files(location: Path) -> list[Path]:
    return [path for path in list_files(location) if path.suffix == ".py" or path == location]


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield files in a fixed order, following links, without bytecode caches and git's own files."""
    visited = set()
    for parent, directories, names in directory.walk(follow_symlinks=True):
        visited.add(parent.resolve())
        directories[:] = sorted(
            name
            for name in directories
            if name not in ("__pycache__", ".git") and (parent / name).resolve() not in visited
        )
        yield from (parent / name for name in sorted(names) if (parent / name).is_file())
