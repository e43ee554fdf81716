"""Restore undone ingests, unless they contradict what was ingested in the meantime."""

from collections.abc import Sequence
from dataclasses import replace

from tapestry_assets.settings.domains import format_domain_option
from tapestry_assets.settings.home import Home
from tapestry_assets.sources import wastewater
from tapestry_assets.sources.table_coverage import lock_and_update_coverage
from tapestry_assets.store.conflicts import find_conflicting_entry, list_release_parts, read_part
from tapestry_assets.store.ledger import format_ids, list_restorable_entries, select_entries
from tapestry_assets.store.manifest import (
    ManifestEntry,
    filter_active_entries,
    get_verified_path,
    read_ledger,
    write_entries,
)
from tapestry_assets.store.queries import SYNTHETIC
from tapestry_assets.store.writing import Transaction, lock_store
from tapestry_models.errors import TapestryError


def redo_ingest(home: Home, *selectors: str) -> list[ManifestEntry]:
    """Restore and return the entries of the last undo, or of the last undo that each selector matches."""
    with lock_store(home):
        ledger = read_ledger(home)
        undone = list_restorable_entries(ledger)
        ids: set[int] = set()
        for matches in [select_entries(ledger, undone, [selector]) for selector in selectors] or [undone]:
            if not matches:
                raise TapestryError(f"{home.root} has no undone ingest, so there is nothing to redo.")
            last_undo = max(entry.undone for entry in matches)
            ids.update(entry.id for entry in matches if entry.undone == last_undo)
        selected = [entry for entry in undone if entry.id in ids]
        for entry in selected:
            for part in entry.parts:
                get_verified_path(home, entry, part)
        ledger = [replace(entry, undone="") if entry.id in ids else entry for entry in ledger]
        active = filter_active_entries(ledger)
        for entry in active:
            if entry.id in ids:
                others = [other for other in active if other.id != entry.id]
                _check_dependencies(home, entry, others)
                _check_rows(home, entry, others)
        write_entries(home, ledger)
    lock_and_update_coverage(home)
    return selected


def _check_dependencies(home: Home, entry: ManifestEntry, others: Sequence[ManifestEntry]) -> None:
    if missing_ids := entry.replaced_ids - {other.id for other in others}:
        raise TapestryError(
            f"Ingest {entry.id} is a correction of an undone ingest. "
            f"First run `tapestry redo {format_ids(missing_ids)}{format_domain_option(home.domain)}`."
        )
    for other in others:
        if set(entry.replaces) & set(other.replaces):
            raise _build_conflict_error(home, entry, other, "both correct the same rows")
        if (entry.source == SYNTHETIC) != (other.source == SYNTHETIC):
            raise _build_conflict_error(home, entry, other, "synthetic and real data cannot share a home")


def _check_rows(home: Home, entry: ManifestEntry, others: list[ManifestEntry]) -> None:
    transaction = Transaction(home, entry.source, entry.command)
    transaction.entries = others
    for _, part in list_release_parts([entry]):
        rows = read_part(home, entry, part)
        if other := find_conflicting_entry(home, rows, others):
            raise _build_conflict_error(
                home, entry, other, "they have different values for one cell and release time"
            )
        series = rows.group_by(["signal", "location"]).aggregate([]).to_pandas()
        layout = wastewater.SAMPLES.name if wastewater.SAMPLES.name in entry.seen.values() else ""
        wastewater.check_single_index_source(transaction, series, layout)


def _build_conflict_error(
    home: Home, entry: ManifestEntry, other: ManifestEntry, cause: str
) -> TapestryError:
    return TapestryError(
        f"Ingest {entry.id} ({entry.origin}) conflicts with ingest {other.id} ({other.origin}): {cause}. "
        "Nothing was restored. To restore it, first run "
        f"`tapestry undo {other.id}{format_domain_option(home.domain)}`."
    )
