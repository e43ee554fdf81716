"""Select, describe, undo and purge the ingests in the manifest. Only a purge deletes files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tapestry_assets.settings.domains import format_domain_option
from tapestry_assets.settings.home import Home
from tapestry_assets.store.conflicts import find_conflicting_entry, list_release_parts, read_part
from tapestry_assets.store.manifest import (
    ManifestEntry,
    filter_active_entries,
    get_part_path,
    get_parts_directory,
    read_ledger,
    write_entries,
)
from tapestry_assets.store.writing import create_command_id, list_part_paths, lock_store, to_source_path
from tapestry_models.errors import TapestryError, resolve_name


@dataclass(frozen=True)
class PurgePlan:
    entries: list[ManifestEntry]
    paths: set[Path]  # The files to delete. A file that another entry also lists is kept.


def undo_ingest(home: Home, *selectors: str) -> list[ManifestEntry]:
    """Mark the selected entries as undone, and return them. The default is those of the last command."""
    with lock_store(home):
        ledger = read_ledger(home)
        active = [entry for entry in ledger if not entry.undone]
        if not active:
            raise TapestryError(f"{home.root} has no active ingest, so there is nothing to undo.")
        selected = select_entries(ledger, active, selectors) or [
            entry for entry in active if entry.command == active[-1].command
        ]
        ids = {entry.id for entry in selected}
        if corrections := sorted(_add_correction_ids(ids, active) - ids):
            arguments = format_ids(ids | set(corrections)) + format_domain_option(home.domain)
            raise TapestryError(
                f"Ingest {corrections[0]} is a correction of the selected rows. To undo the correction too, "
                f"run `tapestry undo {arguments}`."
            )
        command_id = create_command_id()
        ledger = [replace(entry, undone=command_id) if entry.id in ids else entry for entry in ledger]
        _check_restored_parts(home, filter_active_entries(ledger), selected)
        write_entries(home, ledger)
        return selected


def roll_back_entries(home: Home, command_id: str, start_index: int) -> None:
    """Delete the command's entries from the ledger's `start_index` on, and the files that only they list."""
    with lock_store(home):
        ledger = read_ledger(home)
        if removed := [entry for entry in ledger[start_index:] if entry.command == command_id]:
            retained = [entry for entry in ledger if entry not in removed]
            write_entries(home, retained)
            for path in list_part_paths(home, removed) - list_part_paths(home, retained):
                path.unlink()


def plan_purge(home: Home, *selectors: str) -> PurgePlan:
    """Plan to delete the selected undone entries and their corrections.

    The default is every undone entry, and every file that the manifest does not list.
    """
    ledger = read_ledger(home)
    undone = list_restorable_entries(ledger)
    ids = _add_correction_ids(
        {entry.id for entry in select_entries(ledger, undone, selectors) or undone}, undone
    )
    entries = [entry for entry in undone if entry.id in ids]
    paths = list_part_paths(home, entries) if selectors else set(get_parts_directory(home).glob("[!.]*"))
    paths -= list_part_paths(home, [entry for entry in ledger if entry.id not in ids])
    return PurgePlan(entries, {path for path in paths if path.is_file()})


def execute_purge(home: Home, plan: PurgePlan, *selectors: str) -> None:
    """Delete what `plan_purge` returned for `selectors`. Purged entries stay in the log, without parts."""
    with lock_store(home):
        if plan_purge(home, *selectors) != plan:
            raise TapestryError(
                "The store changed before the purge began, so nothing was deleted. Run it again."
            )
        write_entries(
            home,
            [
                replace(entry, parts=[], seen={}, purged=True) if entry in plan.entries else entry
                for entry in read_ledger(home)
            ],
        )
        for path in plan.paths:
            path.unlink()


def list_restorable_entries(ledger: Sequence[ManifestEntry]) -> list[ManifestEntry]:
    return [entry for entry in ledger if entry.undone and not entry.purged]


def select_entries(
    ledger: Sequence[ManifestEntry], candidates: Sequence[ManifestEntry], selectors: Sequence[str]
) -> list[ManifestEntry]:
    """Return the `candidates` that `selectors` match. Each is an ID or a source, and must match."""
    ids: set[int] = set()
    for selector in selectors:
        matches = _match_selector(ledger, selector)
        if not (eligible := [entry for entry in matches if entry in candidates]):
            raise TapestryError(
                f"{selector!r} selects no ingest that this command applies to: "
                f"ingest {matches[-1].id} is {get_status(matches[-1])}. See `tapestry log`."
            )
        ids_by_origin = defaultdict(set)
        for entry in eligible:
            ids_by_origin[entry.origin].add(entry.id)
        if len(ids_by_origin) > 1:
            choices = "".join(
                f"\n  {origin} (ingest {format_ids(ids)})" for origin, ids in ids_by_origin.items()
            )
            raise TapestryError(
                f"{selector!r} is ambiguous, so nothing was changed. Give a path or IDs instead:{choices}"
            )
        ids.update(entry.id for entry in eligible)
    return [entry for entry in candidates if entry.id in ids]


def get_status(entry: ManifestEntry) -> str:
    return "purged" if entry.purged else "undone" if entry.undone else "active"


def count_rows(home: Home, entry: ManifestEntry, content_type: str) -> int | None:
    """Return the number of stored rows of `content_type`, or None if they are purged or unreadable."""
    paths = [get_part_path(home, part) for part in entry.parts if part.holds == content_type]
    try:
        return None if entry.purged else sum(pq.read_metadata(path).num_rows for path in paths)
    except OSError, pa.ArrowException:
        return None


def describe_entry(home: Home, entry: ManifestEntry) -> str:
    release_count, forecast_count = (count_rows(home, entry, name) for name in ("releases", "forecasts"))
    details = [
        f"ingested {format_time(entry)} UTC",
        "unreadable rows" if release_count is None else f"{release_count:,} rows",
        *([f"{forecast_count:,} forecasts"] if forecast_count else []),
        *(["duplicates of stored rows"] if entry.duplicates else []),
        *([f"a correction of ingest {format_ids(entry.replaced_ids)}"] if entry.replaces else []),
    ]
    return f"ingest {entry.id}: {entry.origin} ({', '.join(details)})"


def format_time(entry: ManifestEntry) -> str:
    return entry.command[:19].replace("T", " ")


def format_ids(ids: set[int]) -> str:
    return " ".join(map(str, sorted(ids)))


def _match_selector(ledger: Sequence[ManifestEntry], selector: str) -> list[ManifestEntry]:
    """Match an ID, else a path with a directory, else a source's name or the end of its path."""
    if selector.isdecimal() or not ledger:
        if matches := [entry for entry in ledger if entry.id == int(selector)]:
            return matches
        raise TapestryError(f"Unknown ingest {selector!r}. `tapestry log` lists the IDs.")
    path = str(to_source_path(Path(selector)))
    if "/" in selector and (matches := [entry for entry in ledger if entry.path == path]):
        return matches
    if matches := [
        entry for entry in ledger if entry.path.endswith(f"/{selector}") or entry.source == selector
    ]:
        return matches
    return _match_selector(
        ledger, resolve_name("source", selector, sorted({entry.source for entry in ledger}))
    )


def _check_restored_parts(
    home: Home, active: Sequence[ManifestEntry], undone: Sequence[ManifestEntry]
) -> None:
    """Raise if a value that an `undone` correction had replaced contradicts an `active` entry."""
    restored_keys = {key for entry in undone for key in entry.replaces}
    for entry, part in list_release_parts(active):
        if (entry.id, part.digest) in restored_keys and (
            other := find_conflicting_entry(home, read_part(home, entry, part), active)
        ):
            raise TapestryError(
                f"This would restore values of ingest {entry.id} that conflict with ingest {other.id} "
                f"({other.origin}). Nothing was changed. Undo one of those two in the same command."
            )


def _add_correction_ids(ids: set[int], entries: Sequence[ManifestEntry]) -> set[int]:
    """Return `ids` and the IDs of the `entries` that correct them, transitively."""
    for entry in entries:  # A correction follows the entries that it corrects.
        if entry.replaced_ids & ids:
            ids = ids | {entry.id}
    return ids
