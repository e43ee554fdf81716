"""Store transactions. One writer at a time adds files, then commits by replacing the manifest."""

import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.store.conflicts import SAME_KEY
from tapestry_assets.store.database import RELEASES, build_forecast_schema, open_releases
from tapestry_assets.store.manifest import (
    ManifestEntry,
    StoredFile,
    filter_active_entries,
    get_manifest_path,
    get_part_path,
    get_parts_directory,
    read_ledger,
    write_entries,
)
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import HUBS

RELEASE_KEY = ["signal", "location", "week_end", "released"]
# Parquet stores both forms as strings, and this one is faster to sort and write.
_ENCODED_RELEASES = pa.schema(
    field.with_type(pa.dictionary(pa.int32(), field.type)) if field.type == pa.string() else field
    for field in RELEASES
)

_CANDIDATES_QUERY = "FROM releases WHERE kind = ? AND list_contains(?, signal) LIMIT 1"
_STORED_ROWS_QUERY = f"""
    SELECT incoming.row, incoming.value IS DISTINCT FROM stored.value AS differs, stored.source
    FROM incoming
    JOIN releases AS stored ON {SAME_KEY}
    ORDER BY incoming.row, stored.source <> incoming.source, stored.source
"""


def create_command_id() -> str:
    return datetime.now(UTC).isoformat()


class Transaction:
    """The additions from one source, committed when the `open_transaction` block exits without error."""

    def __init__(self, home: Home, source: str | Path, command_id: str) -> None:
        """`source` is the name of a hub or service, or the path of a local file."""
        self.home = home
        self.ledger = read_ledger(home)
        self.entries = filter_active_entries(self.ledger)
        if isinstance(source, Path):
            path = to_source_path(source)
            self.entry = ManifestEntry(
                _choose_source_name(path, self.ledger, home.domain), command_id, path=str(path)
            )
        else:
            self.entry = ManifestEntry(source, command_id)
        self.created_paths: list[Path] = []

    @property
    def source_entries(self) -> list[ManifestEntry]:
        """The active entries of this source, by edition and then in commit order."""
        entries = (entry for entry in self.entries if entry.source == self.entry.source)
        return sorted(entries, key=lambda entry: entry.edition)

    def begin_edition(self, commit_time: int) -> None:
        """Order a hub's versions by `commit_time`, breaking ties by ingest order."""
        self.entry = replace(self.entry, edition=commit_time * 1_000_000 + len(self.source_entries))

    def get_seen_versions(self) -> dict[str, str]:
        """Return the inputs that earlier ingests of this source read, each with its newest version."""
        return {key: version for entry in self.source_entries for key, version in entry.seen.items()}

    def find_outdated_keys(self, versions: Mapping[str, str]) -> list[str]:
        """Return the keys of `versions` stored neither in that version nor from a later edition."""
        seen = self.get_seen_versions()
        newer_keys = {
            key for entry in self.source_entries if entry.edition > self.entry.edition for key in entry.seen
        }
        return [
            key for key, version in versions.items() if seen.get(key) != version and key not in newer_keys
        ]

    def find_stored_rows(self, rows: pd.DataFrame, kind: str) -> pd.DataFrame:
        """Return each already stored row's index (`row`), its `source`, and whether its value `differs`."""
        with open_releases(self.home, self.entries) as database:
            signals = list(rows["signal"].unique())
            has_candidates = database.execute(_CANDIDATES_QUERY, [kind, signals]).fetchall()
            database.register("incoming", self.to_indexed_table(rows if has_candidates else rows[:0], kind))
            return database.execute(_STORED_ROWS_QUERY).df().drop_duplicates("row")

    def add_releases(self, rows: pd.DataFrame, kind: str, keep: np.ndarray | None = None) -> None:
        """Store `rows`, which are unique by `RELEASE_KEY`. The boolean mask `keep` selects a subset."""
        order = np.lexsort(
            [
                rows["released"].array.asi8,
                rows["location"].cat.codes,
                rows["week_end"],
                rows["signal"].cat.codes,
            ]
        )
        table = self.to_release_table(rows, kind, _ENCODED_RELEASES)
        self.add_table(table.take(order if keep is None else order[keep[order]]), "releases")

    def add_forecasts(self, forecasts: pd.DataFrame, hub: str, model: str, season: str) -> None:
        content = self.encode_forecasts(forecasts, read_domain(self.home), hub, model)
        self.add_file(content, "forecasts", model, season)

    def encode_forecasts(self, forecasts: pd.DataFrame, domain: Domain, hub: str, model: str) -> bytes:
        """Return the content of a part. It changes nothing, so threads may call it."""
        rows = forecasts.assign(hub=hub, model=model, edition=self.entry.edition)
        return _encode_parquet(to_arrow(rows, build_forecast_schema(domain)))

    def add_table(self, table: pa.Table, content_type: str, name: str = "", season: str = "") -> None:
        self.add_file(_encode_parquet(table), content_type, name, season)

    def add_file(self, content: bytes, content_type: str, name: str = "", season: str = "") -> None:
        part = StoredFile(hashlib.sha256(content).hexdigest(), content_type, name, season)
        path = get_part_path(self.home, part)
        if not path.exists():
            self.created_paths.append(path)
        write_atomically(path, content)
        self.entry.parts.append(part)

    def to_release_table(self, rows: pd.DataFrame, kind: str, schema: pa.Schema = RELEASES) -> pa.Table:
        """Convert `rows` to the `RELEASES` schema, adding `source`, `kind` and `edition`."""
        editions = rows["edition"] if "edition" in rows else compute_editions(rows, kind)
        constants = {"source": self.entry.source, "kind": kind}
        constant_columns = {
            name: pd.Categorical([text]).repeat(len(rows)) for name, text in constants.items()
        }
        return to_arrow(rows.assign(edition=editions, **constant_columns), schema)

    def to_indexed_table(self, rows: pd.DataFrame, kind: str) -> pa.Table:
        """`to_release_table`, with each row's position in the column `row`."""
        return self.to_release_table(rows, kind).append_column("row", [np.arange(len(rows))])


def _encode_parquet(table: pa.Table) -> bytes:
    content = pa.BufferOutputStream()
    pq.write_table(table, content, compression="zstd", row_group_size=60_000, store_schema=False)
    return content.getvalue().to_pybytes()


def compute_editions(rows: pd.DataFrame, kind: str) -> pd.Series:
    """Return each signal's newest week with a value. Only downloads and undated values have an edition."""
    has_edition = rows["released"].isna() | (kind == "download")
    weeks = rows["week_end"].where(has_edition & rows["value"].notna())
    if not has_edition.any():
        return weeks
    return weeks.groupby(rows["signal"], observed=True).transform("max").where(has_edition)


def to_source_path(path: Path) -> Path:
    """Return the path that identifies a local file. A symbolic link to a file keeps its own name."""
    return path.parent.resolve() / path.name


def _choose_source_name(path: Path, ledger: Sequence[ManifestEntry], domain_name: str) -> str:
    """Return the name already assigned to `path`, or else its shortest suffix that no other source uses.

    Format 1 recorded no paths, so its file sources are continued by the first file of the same name.
    """
    names = {entry.path: entry.source for entry in ledger if entry.path}
    used_names = {*names.values(), *HUBS, domain_name}
    suffixes = (str(Path(*path.parts[-count:])) for count in range(1, len(path.parts) + 1))
    return names.get(str(path)) or next(suffix for suffix in suffixes if suffix not in used_names)


def to_arrow(frame: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    return pa.table([pa.array(frame[field.name]).cast(field.type) for field in schema], schema=schema)


@contextmanager
def open_transaction(home: Home, source: str | Path, command_id: str) -> Iterator[Transaction]:
    with lock_store(home):
        for path in (*home.store.glob(".*.tmp"), *get_parts_directory(home).glob(".*.tmp")):
            path.unlink()  # An incomplete write of a killed process.
        transaction = Transaction(home, source, command_id)
        try:
            yield transaction
            if transaction.entry.parts or transaction.entry.seen:
                write_entries(home, [*transaction.ledger, transaction.entry])
        except BaseException:
            # An interrupt can arrive after the commit, so the manifest decides what is rolled back.
            for path in set(transaction.created_paths) - list_part_paths(home, read_ledger(home)):
                path.unlink(missing_ok=True)
            raise


@contextmanager
def lock_store(home: Home) -> Iterator[None]:
    """Hold the store's write lock. The operating system releases it if the process dies."""
    read_ledger(home)  # Fail before modifying a store that this version cannot read.
    home.store.mkdir(parents=True, exist_ok=True)
    lock = FileLock(home.store / ".lock")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        print("Waiting for another ingest to finish.", file=sys.stderr)
        lock.acquire()
    try:
        if not get_manifest_path(home).exists():
            write_entries(home, [])
        yield
    finally:
        lock.release()


def list_part_paths(home: Home, entries: Sequence[ManifestEntry]) -> set[Path]:
    return {get_part_path(home, part) for entry in entries for part in entry.parts}
