"""The recipes that a home offers: the built-in ones, and the user's in `recipes.yaml`."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, get_args

from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.yaml_files import StringResolver, read_yaml, validate_settings
from tapestry_models.data.domain import Domain
from tapestry_models.data.views import ProtocolName
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.recipes.architectures import ARCHITECTURES
from tapestry_models.recipes.named import RECIPES
from tapestry_models.recipes.network import Network
from tapestry_models.recipes.recipe import Ensemble, Recipe
from tapestry_models.recipes.treatments import TREATMENTS

MAX_RECIPES = 200
MAX_NESTING = 20
NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9-]{0,59}")
PRESET_KEYS = ("base", "architecture", "treatment")
CASE_SENSITIVE_KEYS = ("path", "options", "targets", "covariates")
# A forecaster's settings that keep their text as typed, so that the argument `0.50` or `TRUE` does too.
VERBATIM_KEYS = ("command", "fit", "depends_on", "hub_model", "files")
COVARIATE_KINDS = ("pooled", "plugin", "command")
KINDS_BY_KEY = {"path": "plugin", "command": "command", "hub_model": "hub_model", "files": "files"}

type RecipeResolver = Callable[[str], Recipe]

_plugin_directories: set[str] = set()  # Of every home that this process has loaded.


def load_recipes(home: Home) -> dict[str, Recipe]:
    """Return every recipe by name, and make the modules in `home.plugins` importable."""
    _add_plugins_to_path(home)
    if not home.recipes.exists():
        return dict(RECIPES)
    entries, recipes, domain = _read_entries(home), dict(RECIPES), read_domain(home)

    def resolve_recipe(name: str, dependents: tuple[str, ...]) -> Recipe:
        """Parse a recipe after those that it names, so that members precede their ensembles."""
        name = resolve_name("recipe", name, {**RECIPES, **entries})
        if name in dependents:
            raise TapestryError(f"The recipes form a cycle: {' -> '.join([*dependents, name])}.")
        if len(dependents) > MAX_NESTING:
            raise TapestryError(f"Recipes are nested more than {MAX_NESTING} deep.")
        if name not in recipes:
            resolve = partial(resolve_recipe, dependents=(*dependents, name))
            recipes[name] = _parse_recipe(entries[name], resolve, domain, f"{home.recipes}, recipe {name!r}")
        return recipes[name]

    for name in entries:
        resolve_recipe(name, ())
    return recipes


def _read_entries(home: Home) -> dict[str, dict[str, Any]]:
    """Return the lowercase settings of each entry of `recipes.yaml`."""
    content = read_yaml(home.recipes)
    if len(content) > MAX_RECIPES:
        raise TapestryError(
            f"{home.recipes} exceeds the limit of {MAX_RECIPES} recipes. Use a sweep for more."
        )
    entries: dict[str, dict[str, Any]] = {}
    for (key, entry), texts in zip(
        content.items(), read_yaml(home.recipes, StringResolver).values(), strict=True
    ):
        name, error_prefix = str(key).strip().lower(), f"{home.recipes}, recipe {key!r}"
        if name in RECIPES or name in entries or not NAME_PATTERN.fullmatch(name):
            raise TapestryError(f"{error_prefix}: choose a new name of up to 60 letters, digits and hyphens.")
        if not isinstance(entry, dict):
            raise TapestryError(f"{error_prefix}: expected settings, such as `base: c1`.")
        entries[name] = lowercase_settings(entry)
        if isinstance(forecaster := _lowercase_keys(texts).get("forecaster"), dict):
            verbatim = {
                key: text for key, text in _lowercase_keys(forecaster).items() if key in VERBATIM_KEYS
            }
            entries[name]["forecaster"] |= verbatim
    return entries


def get_recipe(home: Home, name: str) -> tuple[str, Recipe]:
    recipes = load_recipes(home)
    name = resolve_name("recipe", name, recipes)
    recipes[name].check_domain(name, read_domain(home))
    return name, recipes[name]


def _add_plugins_to_path(home: Home) -> None:
    """Put `home.plugins` on `sys.path`, and unload imported plug-ins so that edits take effect."""
    prefixes = tuple(directory + os.sep for directory in _plugin_directories)
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(prefixes):
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if entry not in _plugin_directories]
    if home.plugins.is_dir():
        _plugin_directories.add(str(home.plugins))
        sys.path.append(str(home.plugins))
    importlib.invalidate_caches()


def _parse_recipe(
    entry: dict[str, Any], resolve: RecipeResolver, domain: Domain, error_prefix: str
) -> Recipe:
    """Start from `base`, apply a named `architecture` and `treatment`, then the other settings."""
    try:
        base = _resolve_base(entry, resolve)
        overrides = _expand_forecaster({key: entry[key] for key in entry if key not in PRESET_KEYS}, resolve)
        settings = _merge_settings(base.model_dump() if base else {}, overrides)
        settings = apply_signal_names(settings, domain)
    except TapestryError as error:
        is_prefixed = str(error).startswith(error_prefix.rpartition(", ")[0])
        raise TapestryError(str(error) if is_prefixed else f"{error_prefix}: {error}") from None
    recipe = validate_settings(Recipe, settings, error_prefix, (*PRESET_KEYS, "ensemble"))
    if not isinstance(recipe.forecaster, Ensemble):
        return recipe
    protocols = [member.recipe.protocol for member in recipe.forecaster.members]
    protocol = max(protocols, key=get_args(ProtocolName).index)  # They are listed from the strictest.
    if entry.get("protocol", protocol) != protocol:
        raise TapestryError(f"{error_prefix}: an ensemble has its members' protocol. Set `protocol` on them.")
    return recipe.model_copy(update={"protocol": protocol})


def _expand_forecaster(settings: dict[str, Any], resolve: RecipeResolver) -> dict[str, Any]:
    """Return `settings` with the forecaster's `kind`, and with an `ensemble` as the forecaster."""
    if "ensemble" in settings:
        ensemble = settings.pop("ensemble")
        if "forecaster" in settings or not isinstance(ensemble, dict):
            raise TapestryError(
                "`ensemble` replaces `forecaster`, as in `ensemble: {members: [pooled, c1]}`."
            )
        settings["forecaster"] = ensemble | {"kind": "ensemble"}
        if "members" in ensemble:
            names = map(str, _to_list(ensemble["members"]))
            settings["forecaster"]["members"] = [{"name": name, "recipe": resolve(name)} for name in names]
    elif isinstance(forecaster := settings.get("forecaster"), str):
        is_plugin = ":" in forecaster
        settings["forecaster"] = {"kind": "plugin", "path": forecaster} if is_plugin else {"kind": forecaster}
    elif isinstance(forecaster, dict):
        kind = next((kind for key, kind in KINDS_BY_KEY.items() if key in forecaster), None)
        settings["forecaster"] = forecaster | ({"kind": kind} if kind else {})
    return settings


def apply_signal_names(settings: dict[str, Any], domain: Domain) -> dict[str, Any]:
    """Spell `targets` and `covariates` as `domain` does, and move `covariates` to the forecaster.

    An unknown name is kept, because the recipe may be meant for another domain.
    """
    spellings = {signal.lower(): signal for signal in domain.signals}
    for key in ("targets", "covariates"):
        if settings.get(key) is not None:
            names = (str(name).strip() for name in _to_list(settings[key]))
            settings[key] = list(dict.fromkeys(spellings.get(name.lower(), name) for name in names))
    if "covariates" in settings and isinstance(forecaster := settings.get("forecaster"), dict):
        if forecaster.get("kind") not in COVARIATE_KINDS:
            raise TapestryError("`covariates` applies only to `pooled`, plug-ins and commands.")
        settings["forecaster"] = forecaster | {"covariates": settings.pop("covariates") or ()}
    return settings


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _resolve_base(entry: Mapping[str, Any], resolve: RecipeResolver) -> Recipe | None:
    if not {"architecture", "treatment"} & entry.keys():
        return resolve(str(entry["base"])) if "base" in entry else None
    base = resolve(str(entry.get("base", "c1")))
    if not isinstance(base.forecaster, Network):
        raise TapestryError("`architecture` and `treatment` need a base that is one of the study's networks.")
    if "architecture" in entry:
        architecture = ARCHITECTURES[resolve_name("architecture", str(entry["architecture"]), ARCHITECTURES)]
        network = base.forecaster.model_copy(update={"architecture": architecture})
        base = base.model_copy(update={"forecaster": network})
    if "treatment" in entry:
        base = TREATMENTS[resolve_name("treatment", str(entry["treatment"]), TREATMENTS)](base)
    return base


def _merge_settings(base: Any, overrides: Any) -> Any:
    """Merge `overrides` into `base` recursively. A mapping with another `kind` replaces the whole mapping."""
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    if overrides.get("kind", base.get("kind")) != base.get("kind"):
        return overrides
    return base | {key: _merge_settings(base.get(key), value) for key, value in overrides.items()}


def _lowercase_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): child for key, child in mapping.items()}


def lowercase_settings(value: Any) -> Any:
    """Lowercase keys and strings recursively, except those under `CASE_SENSITIVE_KEYS`."""
    if isinstance(value, dict):
        return {
            key: child if key in CASE_SENSITIVE_KEYS else lowercase_settings(child)
            for key, child in _lowercase_keys(value).items()
        }
    if isinstance(value, list):
        return [lowercase_settings(child) for child in value]
    return value.strip().lower() if isinstance(value, str) and ":" not in value else value
