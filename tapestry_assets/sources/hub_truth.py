"""A hub's target data as releases: from the git history of its CSV files, and from its `as_of` table."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

import numpy as np
import pandas as pd

from tapestry_assets.settings.domains import format_domain_option
from tapestry_assets.sources.git import FileVersion, Repository
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.sources.release_times import find_future_times
from tapestry_assets.sources.releases import (
    RowErrorFactory,
    add_new_releases,
    build_release_rows,
    filter_hub_locations,
    validate_releases,
)
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import TableLayout, check_size, parse_table
from tapestry_assets.sources.tables import Table
from tapestry_assets.store.writing import RELEASE_KEY, Transaction
from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import FLUSIGHT, HUBS, Hub
from tapestry_models.errors import TapestryError

# Per hub, the files whose commits are releases, mapped to their signals.
VERSIONED_FILES = {
    "flusight": {
        "target-data/target-hospital-admissions.csv": "flu_admissions",
        "target-data/target-ed-visits-prop.csv": "flu_ed",
    },
    "covid": {"target-data/covid-hospital-admissions.csv": "covid_admissions"},
    "rsv": {},
}
TIME_SERIES_FILES = ("target-data/time-series.parquet", "target-data/time-series.csv")

_COLUMNS = {"target_end_date": ("date",), "location": (), "value": ("observation",)}
SNAPSHOT = TableLayout("a hub's target data", _COLUMNS)
TIME_SERIES = TableLayout("a hub's time series", {**_COLUMNS, "as_of": (), "target": ()})


# Parses a file's name in messages, content and commit time to release rows.
type SnapshotParser = Callable[[str, bytes, datetime, IngestSummary], pd.DataFrame]


def find_hubs_with_time_series(clone: HubClone) -> list[Hub]:
    """Return the hubs whose targets are in the clone's time series, which is not read for FluSight."""
    if (path := _find_time_series_path(clone.blobs)) is None:
        return []
    table = parse_table(f"{clone.source}: {path}", clone.read_file(path), TIME_SERIES)
    targets = table.read_categories("target").categories
    return [hub for hub in HUBS.values() if hub != FLUSIGHT and targets.isin(hub.targets.values()).any()]


def add_commits(
    transaction: Transaction,
    clone: HubClone,
    parsers: Mapping[str, SnapshotParser],
    domain: Domain,
    summary: IngestSummary,
    reader_version: str = "",
    build_error: RowErrorFactory = None,
) -> None:
    """Store the commits of each path in `parsers` that were not read under `reader_version` before."""
    if parsers and clone.repository.is_shallow():
        raise TapestryError(
            f"{clone.source} is a shallow clone, which lacks the commits that date its releases. "
            "Run `git fetch --unshallow` in it, or ingest the hub's URL."
        )
    seen, tables = transaction.get_seen_versions(), []
    for path, parse in parsers.items():
        versions = clone.repository.list_versions(path)
        keys = [f"{path}@{version.commit}" for version in versions]
        if not (new_indices := [index for index, key in enumerate(keys) if seen.get(key) != reader_version]):
            continue
        summary.record_count(
            "found",
            "stored version(s) of the target data that this history lacks",
            len({key for key in seen if key.startswith(f"{path}@")} - set(keys)),
            f"if they came from a fork, run `tapestry undo {transaction.entry.source}"
            f"{format_domain_option(domain.name)}` and ingest the hub again",
        )
        # The first new version is compared with its predecessor.
        rows = _read_versions(clone, path, versions[max(new_indices[0] - 1, 0) :], parse, summary)
        rows = _drop_repeated_snapshots(validate_releases(rows, summary, domain=domain), summary)
        tables.append(rows[rows["released"] >= versions[new_indices[0]].time])
        transaction.entry.seen.update({keys[index]: reader_version for index in new_indices})
    if tables:
        rows = pd.concat(tables, ignore_index=True)
        if sum(table["signal"].nunique() for table in tables) > rows["signal"].nunique():
            rows = rows.drop_duplicates(RELEASE_KEY, keep="last")  # Files of one signal may overlap.
        add_new_releases(transaction, rows, "hub commit", summary, build_error)


def _read_versions(
    clone: HubClone, path: str, versions: Sequence[FileVersion], parse: SnapshotParser, summary: IngestSummary
) -> pd.DataFrame:
    repository, blobs, snapshots = clone.repository, {version.blob for version in versions}, []
    repository.fetch_blobs(repository.find_missing_blobs(path) & blobs)
    sizes = repository.get_blob_sizes(blobs)
    with repository.open_blob_reader() as read_blob:
        for version in versions:
            name = f"{clone.source}: commit {version.commit[:8]} of {path}"
            try:
                check_size(name, sizes[version.blob])
                snapshots.append(parse(name, read_blob(version.blob), version.time, summary))
            except TapestryError as error:
                if version == versions[-1]:
                    raise
                summary.record_rejected_rows("unreadable commits superseded by a later one", 1, str(error))
    return pd.concat(snapshots, ignore_index=True)


def add_cdc_time_series(
    transaction: Transaction, hub: Hub, clone: HubClone, summary: IngestSummary, overrides: IngestOverrides
) -> None:
    """Store the versions in the head's `as_of` table."""
    path = _find_time_series_path(clone.blobs)
    # FluSight's early `as_of` dates are days before publication, so its table would leak.
    if hub == FLUSIGHT or path is None or f"{path}@{clone.blobs[path]}" in transaction.get_seen_versions():
        return
    table = parse_table(f"{clone.source}: {path}", clone.read_file(path), TIME_SERIES)
    signal_by_target = {target: signal for signal, target in hub.targets.items()}
    is_hub_target = table.read_categories("target", signal_by_target.get).notna()
    summary.record_dropped_rows("rows for other targets", (~is_hub_target).sum())
    table, locations = filter_hub_locations(table.filter_rows(is_hub_target), "location", summary)
    signals, weeks = (
        table.read_categories("target", signal_by_target.get),
        table.read_dates("target_end_date"),
    )
    rows = build_release_rows(
        signals, locations, weeks, table.read_timestamps("as_of"), table.read_numbers("value")
    )
    add_dated_rows(transaction, rows, {f"{path}@{clone.blobs[path]}": ""}, CDC, summary, overrides)


def add_dated_rows(
    transaction: Transaction,
    rows: pd.DataFrame,
    versions: Mapping[str, str],
    domain: Domain,
    summary: IngestSummary,
    overrides: IngestOverrides,
    build_error: RowErrorFactory = None,
) -> None:
    """Store the `rows` of an `as_of` table, and record the `versions` of its files as read."""
    summary.record_rejected_rows("rows with no as_of", rows["released"].isna().sum())
    rows = rows.dropna(subset="released").reset_index(drop=True)
    is_future = find_future_times(rows["released"], domain.timezone)
    if is_future.any() and not overrides.apply_option("--allow-future"):
        example = f"first: as_of {rows['released'][is_future].iloc[0]:%Y-%m-%d}; --allow-future stores them"
        summary.record_rejected_rows("rows with an as_of in the future", is_future.sum(), example)
        rows = rows[~is_future]
    else:  # Otherwise the next ingest reads the table again, when those rows may be due.
        transaction.entry.seen.update(versions)
    rows = _drop_repeated_snapshots(validate_releases(rows, summary, domain=domain), summary)
    add_new_releases(transaction, rows, "hub table", summary, build_error)


def _find_time_series_path(blobs: Mapping[str, str]) -> str | None:
    return next((path for path in TIME_SERIES_FILES if path in blobs), None)


def read_blob_table(repository: Repository, blob: str, name: str, layout: TableLayout) -> Table:
    check_size(name, repository.get_blob_sizes([blob])[blob])
    return parse_table(name, repository.read_blob(blob), layout)


def parse_cdc_snapshot(
    signal: str, name: str, content: bytes, time: datetime, summary: IngestSummary
) -> pd.DataFrame:
    table, locations = filter_hub_locations(parse_table(name, content, SNAPSHOT), "location", summary)
    return build_release_rows(
        pd.Categorical([signal]).repeat(len(table)),
        locations,
        table.read_dates("target_end_date"),
        time,
        table.read_numbers("value"),
    )


def _drop_repeated_snapshots(rows: pd.DataFrame, summary: IngestSummary) -> pd.DataFrame:
    """Drop snapshots identical to their predecessor, which would override CDC releases made between them."""
    hashes = pd.util.hash_pandas_object(rows[["location", "week_end", "value"]], index=False)
    snapshots = hashes.groupby([rows["signal"], rows["released"]], observed=True)
    contents = snapshots.sum()
    signals, sums = contents.index.codes[0], contents.to_numpy()
    repeats = np.r_[False, (signals[1:] == signals[:-1]) & (sums[1:] == sums[:-1])]
    is_repeated = repeats[snapshots.ngroup()]
    summary.record_dropped_rows("rows of snapshots identical to their predecessor", is_repeated.sum())
    return rows[~is_repeated]
