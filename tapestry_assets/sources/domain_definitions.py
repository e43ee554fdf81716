"""Create or change a domain for an ingest, without orphaning or reinterpreting its stored data."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.descriptions import Description, write_description
from tapestry_assets.settings.domains import list_domain_names, read_domain, write_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.store.database import open_releases
from tapestry_assets.store.deadlines import load_deadlines
from tapestry_assets.store.ledger import roll_back_entries
from tapestry_assets.store.manifest import ManifestEntry, read_ledger
from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError


@contextmanager
def open_domain_transaction(home: Home, command_id: str) -> Iterator[None]:
    """Lock the selected domain. If the block raises, revert its definition and the entries it committed."""
    _check_name_is_free(home)
    home.domain_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(home.domain_directory / ".lock"):
        entry_count = len(read_ledger(home))
        contents = {path: path.read_bytes() for path in (home.definition, home.description) if path.exists()}
        try:
            yield
        except BaseException:
            if contents or entry_count:
                roll_back_entries(home, command_id, entry_count)
                for path, content in contents.items():
                    write_atomically(path, content)
            else:
                shutil.rmtree(home.domain_directory)
                with suppress(OSError):  # It holds other domains.
                    home.domains.rmdir()
            raise


def find_stored_domain(home: Home) -> Domain | None:
    """Return None if the definition is missing or corrupt, in which case an ingest replaces it."""
    with suppress(TapestryError):
        return read_domain(home)
    return None


def define_domain(home: Home, domain: Domain, description: Description) -> None:
    """Store `domain` and its `description`. Call it inside `open_domain_transaction`."""
    stored = find_stored_domain(home)
    if stored and stored != domain and (conflicts := list(_find_conflicts(home, stored, domain))):
        raise TapestryError(
            f"the description contradicts the data stored in domain {domain.name}: {'; '.join(conflicts)}. "
            "Nothing was changed. Give the description another `name`, or first undo and purge the "
            f"ingests that `tapestry log --domain {domain.name}` lists."
        )
    write_description(home, description)
    write_domain(home, domain)
    load_deadlines(home)  # Raises if the new rule invalidates an override.


def _check_name_is_free(home: Home) -> None:
    for name in list_domain_names(home):
        if name != home.domain and name.replace("-", "_") == home.domain.replace("-", "_"):
            raise TapestryError(
                f"name: {home.domain!r} would have the same Dagster names as the domain {name}."
            )


def _find_conflicts(home: Home, stored: Domain, domain: Domain) -> Iterator[str]:
    """Undone ingests count as stored, because `redo` restores them."""
    entries = [entry for entry in read_ledger(home) if entry.parts]
    content_types = {part.holds for entry in entries for part in entry.parts}
    old_settings, new_settings = (_get_fixed_settings(version, content_types) for version in (stored, domain))
    for key, old in old_settings.items():
        if old != new_settings.get(key, old):
            yield f"{key} was {old} and is now {new_settings[key]}"
    removed_locations = set(stored.location_keys) - set(domain.location_keys)
    old_units, new_units = stored.signal_units, domain.signal_units
    changed_signals = {signal for signal, unit in old_units.items() if new_units.get(signal) != unit}
    if not removed_locations and not changed_signals:
        return
    signals, locations = _query_stored_keys(home, entries)
    for signal in sorted(changed_signals & signals):
        if signal in new_units:
            yield f"the unit of {signal!r} was {old_units[signal]} and is now {new_units[signal]}"
        else:
            yield f"the signal {signal!r} has stored values and is no longer described"
    if orphans := sorted(removed_locations & locations):
        yield f"{len(orphans)} location(s) with stored values are no longer listed, such as {orphans[0]!r}"


def _get_fixed_settings(domain: Domain, content_types: set[str]) -> dict[str, object]:
    """Return the settings that give stored releases and forecasts their meaning."""
    settings: dict[str, object] = {}
    if content_types & {"releases", "forecasts"}:
        settings["the weekday that ends a week"] = f"{domain.get_week_end(0):%A}"
        settings["group_columns"] = list(domain.group_columns)
        settings["the source"] = "a table" if domain.hubs[0].is_local else "a hub"
        if domain.hubs[0].is_local and domain.has_release_history:  # It dates times that state no zone.
            settings["timezone"] = domain.timezone.key
    if "forecasts" in content_types:
        settings["levels"] = list(domain.levels)
        settings["horizon_offset_days"] = domain.horizon_offset_days
        settings["the weekday of a round"] = f"{domain.get_reference_date(0):%A}"
    return settings


def _query_stored_keys(home: Home, entries: list[ManifestEntry]) -> tuple[set[str], set[str]]:
    with open_releases(home, entries) as database:
        series = database.execute("SELECT DISTINCT signal, location FROM releases").fetchall()
    return {signal for signal, _ in series}, {location for _, location in series}
