"""Ingest a local file: a release table, wastewater samples, or a CDC download."""

from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

import pandas as pd

from tapestry_assets.files import hash_file
from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.sources import downloads, wastewater
from tapestry_assets.sources.corrections import remove_corrected_rows
from tapestry_assets.sources.file_checks import check_rows, prepare_table
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.sources.releases import (
    RowErrorFactory,
    add_new_releases,
    build_release_rows,
    filter_hub_locations,
    validate_releases,
)
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import TableLayout, check_size, read_table
from tapestry_assets.sources.tables import Table
from tapestry_assets.sources.undated import add_settled_releases, add_undated_revisions
from tapestry_assets.store.conflicts import list_release_parts
from tapestry_assets.store.writing import Transaction, compute_editions, open_transaction
from tapestry_models.errors import TapestryError

RELEASE_TABLE = TableLayout(
    "a release table", dict.fromkeys(("signal", "location", "week_end", "released", "value"), ())
)


@dataclass(frozen=True)
class ReleaseOption:
    """The value of `--released`. If `is_required`, a source that cannot use it is refused."""

    time: datetime | None = None
    is_required: bool = False

    def report_unused(self, cause: str, summary: IngestSummary) -> None:
        if self.time is None:
            return
        if self.is_required:
            raise TapestryError(f"--released does not apply, because {cause}. Ingest it without that option.")
        summary.notes.append(f"Warning: --released was not applied to this source, because {cause}.")


def ingest_file(
    home: Home,
    path: Path,
    command_id: str,
    summary: IngestSummary,
    released: ReleaseOption,
    overrides: IngestOverrides,
) -> None:
    """Store the file's new rows. Rows that it corrects are replaced if they came from the same path."""
    check_size(str(path), path.stat().st_size)
    version = f"{hash_file(path)}@{released.time or ''}"
    with open_transaction(home, path, command_id) as transaction:
        if released.time is None and is_file_stored(transaction, version):
            return
        table = read_table(path, RELEASE_TABLE, wastewater.SAMPLES, *downloads.LAYOUTS)
        if not len(table):
            raise TapestryError(f"{path} has a header and no rows.")
        kind, rows, build_error = _read_rows(prepare_table(home, table, overrides), released, summary)
        wastewater.check_single_index_source(transaction, rows, table.layout)
        rows = validate_releases(rows, summary, build_error, read_domain(home))
        check_rows(transaction, rows, overrides, build_error)
        is_complete, last_settled_week = (
            table.layout == wastewater.SAMPLES.name,
            downloads.get_last_settled_week(table),
        )
        store_file_rows(transaction, rows, kind, summary, build_error, is_complete, last_settled_week)
        if transaction.entry.parts or transaction.entry.replaces:
            transaction.entry.seen[version] = table.layout


def store_file_rows(
    transaction: Transaction,
    rows: pd.DataFrame,
    kind: str,
    summary: IngestSummary,
    build_error: RowErrorFactory,
    is_complete: bool = False,
    last_settled_week: date = date.min,
) -> None:
    """Store a file's validated `rows`, as new releases or as corrections of its earlier versions."""
    rows, earlier_row_count = rows.assign(edition=compute_editions(rows, kind)), summary.added_row_count
    new_rows = add_undated_revisions(transaction, rows, kind, summary)
    remove_corrected_rows(transaction, rows, kind, summary, is_complete)
    add_new_releases(transaction, new_rows, kind, summary, build_error)
    add_settled_releases(transaction, rows[rows["week_end"] <= pd.Timestamp(last_settled_week)], summary)
    entry = transaction.entry
    if len(entry.parts) == 1 and not entry.replaces and summary.added_row_count == earlier_row_count:
        _mark_as_duplicate(transaction, new_rows, kind)


def _mark_as_duplicate(transaction: Transaction, rows: pd.DataFrame, kind: str) -> None:
    """Hide the entry's only part for as long as the other sources that hold the same `rows` are unchanged."""
    entry = transaction.entry
    sources = set(transaction.find_stored_rows(rows, kind)["source"]) - {entry.source}
    entry.duplicates.extend(
        (other.id, part.digest)
        for other, part in list_release_parts(transaction.entries)
        if other.source in sources
    )
    if any(
        other.duplicates and other.parts == entry.parts and not other.undone for other in transaction.ledger
    ):
        entry.parts.clear()  # This file is already recorded as a duplicate.


def is_file_stored(transaction: Transaction, version: str) -> bool:
    """Return whether the file with this `version` can be skipped without parsing it."""
    # These downloads are dated at their ingest, so a second copy would become a false release.
    if any(
        entry.seen.get(version) in (downloads.NHSN.name, downloads.NSSP.name) for entry in transaction.entries
    ):
        return True
    # An entry omits the rows that were stored before it, which an undo may have removed since.
    if any(entry.undone for entry in transaction.ledger):
        return False
    return any(version in entry.seen for entry in transaction.source_entries[-1:])


def _read_release_table(
    table: Table, option: ReleaseOption, summary: IngestSummary
) -> tuple[Table, pd.DataFrame]:
    table, locations = filter_hub_locations(table, "location", summary, strict=True)
    signals, released = (
        table.read_signals("signal", table.domain.signals),
        read_release_times(table, option, summary),
    )
    return table, build_release_rows(
        signals, locations, table.read_dates("week_end"), released, table.read_numbers("value"), table.domain
    )


def read_release_times(table: Table, option: ReleaseOption, summary: IngestSummary) -> pd.DatetimeIndex:
    """Return each row's own release time, or else that of `option`, or else NaT."""
    if "released" in table:
        released = table.read_timestamps("released", optional=True)
    else:
        released = pd.DatetimeIndex([pd.NaT], tz="UTC").repeat(len(table))
    if not released.hasnans:
        option.report_unused("every row has its own release time", summary)
    elif option.time:
        summary.record_count("dated", "rows with no release time by --released", released.isna().sum())
        released = released.fillna(pd.Timestamp(option.time).tz_convert("UTC"))
    return released


def _read_rows(
    table: Table, released: ReleaseOption, summary: IngestSummary
) -> tuple[str, pd.DataFrame, RowErrorFactory]:
    """Return the releases' `kind`, their rows, and the error factory that locates a row in the file."""
    if table.layout == wastewater.SAMPLES.name:  # An index row has no single source line.
        released.report_unused("every sample needs its own release time", summary)
        rows = wastewater.read_index(table, summary)
        return "table", rows, lambda row, cause: TapestryError(f"{table.name}, in its index: {cause}")
    if table.layout == RELEASE_TABLE.name:
        kind, (table, rows) = "table", _read_release_table(table, released, summary)
    else:
        kind, (table, rows) = "download", downloads.read_download(table, released.time, summary)
    # A download has one block of `len(table)` rows per signal.
    return kind, rows, lambda row, cause: table.build_row_error(row % len(table), cause)
