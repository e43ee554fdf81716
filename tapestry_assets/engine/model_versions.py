"""Versions of what a model loads at run time: a module, a command's files or a directory of forecasts."""

import shutil
from pathlib import Path

from tapestry_assets.engine.command_files import list_command_paths, list_command_sources, resolve_path
from tapestry_assets.engine.versions import (
    PROJECT_PACKAGES,
    describe_file,
    describe_plugin_sources,
    hash_dynamic_import,
    hash_path,
    list_files,
    unload_plugin,
)
from tapestry_assets.files import hash_file, hash_parts
from tapestry_assets.settings.home import Home
from tapestry_models.forecasting.interface import get_module_name
from tapestry_models.recipes.external import Command, ForecastFiles, HubModel, Plugin
from tapestry_models.recipes.fits import ModelSpec


def hash_model(spec: ModelSpec, home: Home) -> str:
    """Hash the files that `spec` depends on. Unload a plug-in, so that the code hashed is the code run."""
    if isinstance(spec, Command):
        names = (arguments[0] for arguments in (spec.command, spec.fit) if arguments)
        programs = filter(None, (shutil.which(name) for name in names if "/" not in name))  # Else in `paths`.
        paths = list_command_paths(spec, home)
        return hash_parts(*(describe_file(Path(program)) for program in programs), *map(hash_path, paths))
    if isinstance(spec, ForecastFiles):
        path = resolve_path(home, spec.files)
        return hash_parts(*map(describe_file, list_files(path)))
    if isinstance(spec, HubModel):
        return ""  # Its forecasts are in the store, which the asset `releases` represents.
    unload_plugin(module := get_module_name(spec))
    return hash_dynamic_import(module, home.plugins)


def describe_model_sources(spec: ModelSpec, home: Home) -> set[str]:
    """Return the size and modification time of each source file that the user may edit during a build."""
    if isinstance(spec, Command):
        return set(map(describe_file, list_command_sources(spec, home)))
    if isinstance(spec, Plugin):
        module = get_module_name(spec)
        if module.partition(".")[0] not in (*PROJECT_PACKAGES, "__main__"):
            return describe_plugin_sources(module, home.plugins)
    return set()


def hash_command_sources(spec: Command, home: Home) -> str:
    """Hash a command's source files by content, which is the same on every machine."""
    return hash_parts(*map(hash_file, list_command_sources(spec, home)))
