"""Ingest one of a user's tables into a domain other than `cdc`."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pandas as pd

from tapestry_assets.files import hash_file, hash_parts
from tapestry_assets.settings.descriptions import Description
from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.file_checks import check_rows
from tapestry_assets.sources.ingest_context import IngestContext
from tapestry_assets.sources.own_tables import TableFormat, read_release_rows
from tapestry_assets.sources.release_times import build_time_converter
from tapestry_assets.sources.releases import CONFLICT_CAUSE, add_new_releases, validate_releases
from tapestry_assets.sources.snapshots import SNAPSHOT_KIND, select_snapshot_changes
from tapestry_assets.sources.strata import check_domain_strata
from tapestry_assets.sources.tables import Table
from tapestry_assets.sources.user_files import is_file_stored, read_release_times, store_file_rows
from tapestry_assets.store.writing import open_transaction
from tapestry_models.errors import TapestryError


def ingest_table(home: Home, description: Description, path: Path, context: IngestContext) -> None:
    """Store the file's new rows. If it has no release times, they are released at the command's start."""
    domain, summary, option = read_domain(home), context.summary, context.get_release_option(home)
    table_format = TableFormat.from_domain(domain, description)
    now = datetime.fromisoformat(context.command_id)
    settings = repr((table_format, domain.location_keys, str(domain.timezone)))
    version = f"{hash_parts(hash_file(path), settings)}@{option.time or ''}"
    with open_transaction(home, path, context.command_id) as transaction:
        if option.time is None and is_file_stored(transaction, version):
            return
        table = table_format.read_table(path).select_domain(domain)
        table = replace(table, convert_time=build_time_converter(home, context.overrides))
        check_domain_strata(table, context.overrides, table_format.ignored_columns)
        rows, indices = read_release_rows(
            table, table_format, read_release_times(table, option, summary), summary
        )

        def build_error(row: int, cause: str) -> TapestryError:
            return table.build_row_error(
                indices[row], cause + (CONFLICT_CAUSE in cause) * _suggest_key_columns(table)
            )

        can_skip_next_time = True  # False if a later ingest of the same file would store more.
        # Beside dated releases, an empty column `released` marks undated history, as it does in `cdc`.
        is_undated_history = "released" in table and domain.has_release_history
        if is_snapshot := rows["released"].isna().all() and not is_undated_history:
            has_ended = rows["week_end"] <= pd.Timestamp(now.astimezone(domain.timezone).date())
            summary.record_dropped_rows("rows for weeks that have not ended", (~has_ended).sum())
            rows, can_skip_next_time = rows[has_ended].assign(released=pd.Timestamp(now)), has_ended.all()
        rows = validate_releases(rows, summary, build_error, domain)
        check_rows(transaction, rows, context.overrides, build_error)
        if not is_snapshot:
            store_file_rows(transaction, rows, "table", summary, build_error)
        elif len(changes := select_snapshot_changes(transaction, rows, summary)):
            add_new_releases(transaction, changes, SNAPSHOT_KIND, summary, build_error)
        if can_skip_next_time and (transaction.entry.parts or transaction.entry.replaces):
            transaction.entry.seen[version] = table.layout


def _suggest_key_columns(table: Table) -> str:
    if not (columns := table.read_extra_columns().cells.column_names):
        return ""
    return (
        f" If a further column ({', '.join(columns[:8])}) tells such rows apart, list it in `group_columns`, "
        "or name it under `columns` as the `location`, `signal` or `released`."
    )
