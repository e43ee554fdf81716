"""An edition's record: everything that determined its files."""

import sys
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from pydantic import AwareDatetime

from tapestry_assets.engine.versions import PROJECT_PACKAGES, hash_project_package, list_libraries
from tapestry_assets.files import hash_file, hash_parts
from tapestry_assets.settings.home import Home, get_packaged_path
from tapestry_assets.settings.team import Team
from tapestry_assets.store import queries
from tapestry_assets.store.manifest import ManifestEntry, read_entries
from tapestry_models.errors import TapestryError
from tapestry_models.hub.decisions import Decision
from tapestry_models.recipes.config import FrozenConfig
from tapestry_models.recipes.recipe import Recipe

MAX_LISTED_LIBRARIES = 10


class HomeChangedError(TapestryError):
    """An ingest or an edit ran while a round was being made, so that no record would describe it."""


class RoundPlan(FrozenConfig):
    """What to forecast and submit, given the home's data and recipes."""

    recipe: str
    seed: int
    signals: tuple[str, ...]
    decisions: tuple[Decision, ...]
    team: Team


class HomeSnapshot(FrozenConfig):
    """A home's state. Its entries refer to stored files, which only `purge` deletes."""

    store_version: str
    entries: list[ManifestEntry]
    settings: dict[str, bytes]  # The content of each file of settings, by its path in the home.

    model_config = FrozenConfig.model_config | {"ser_json_bytes": "base64", "val_json_bytes": "base64"}


class CodeVersion(FrozenConfig):
    tapestry: str
    source: str  # A hash of Tapestry's own code.
    model: str  # A hash of the code that the round ran, including any plug-in.
    python: str
    libraries: list[str]

    def list_differences(self, current: CodeVersion) -> list[str]:
        """Describe how `current` differs from this version."""
        differences = []
        if self.source != current.source:
            differences.append(
                f"Tapestry's code was version {self.tapestry} ({self.source[:12]}), "
                f"and is now {current.tapestry} ({current.source[:12]})."
            )
        if self.python != current.python:
            differences.append(f"Python was {self.python}, and is now {current.python}.")
        for label, names in (
            ("no longer installed", sorted({*self.libraries} - {*current.libraries})),
            ("installed since", sorted({*current.libraries} - {*self.libraries})),
        ):
            if names:
                more = " and others" if len(names) > MAX_LISTED_LIBRARIES else ""
                differences.append(f"Libraries {label}: {', '.join(names[:MAX_LISTED_LIBRARIES])}{more}.")
        if self.model != current.model and not differences:
            differences.append("The code or files of the recipe's plug-in or command have changed.")
        return differences


class EditionRecord(FrozenConfig):
    made_at: AwareDatetime
    plan: RoundPlan
    recipe_settings: dict[str, Any]  # With every default filled in.
    code: CodeVersion
    home: HomeSnapshot


def list_settings_files(home: Home) -> list[str]:
    """Return the paths in the home, outside the store, of the settings that a forecast depends on."""
    paths = (home.recipes, home.signals, home.deadlines, home.definition)
    return [str(path.relative_to(home.root)) for path in paths]


def create_record(
    home: Home, plan: RoundPlan, recipe: Recipe, model_hash: str, snapshot: HomeSnapshot | None
) -> EditionRecord:
    """`snapshot` was taken before the round's inputs were read, and must still be the home's state."""
    current = take_snapshot(home)
    if snapshot not in (None, current):
        raise HomeChangedError("The store or the settings changed while the round was made. Make it again.")
    return EditionRecord(
        made_at=datetime.now(UTC),
        plan=plan,
        recipe_settings=recipe.model_dump(mode="json"),
        code=get_code_version(model_hash),
        home=current,
    )


def take_snapshot(home: Home) -> HomeSnapshot:
    entries = [replace(entry, seen={}, replaces=[], duplicates=[]) for entry in read_entries(home)]
    paths = {name: home.root / name for name in list_settings_files(home)}
    settings = {name: path.read_bytes() for name, path in paths.items() if path.exists()}
    return HomeSnapshot(store_version=queries.hash_store(home), entries=entries, settings=settings)


def get_code_version(model_hash: str) -> CodeVersion:
    scripts = sorted(get_packaged_path("sql").rglob("*.sql"))
    return CodeVersion(
        tapestry=version("tapestry"),
        source=hash_parts(*map(hash_project_package, PROJECT_PACKAGES), *map(hash_file, scripts)),
        model=model_hash,
        python=sys.version,
        libraries=[name.rpartition(".")[0] for name in list_libraries()],
    )
