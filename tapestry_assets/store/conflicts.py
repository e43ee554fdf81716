"""Trace stored release rows to the manifest entries that hold them."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from tapestry_assets.settings.home import Home
from tapestry_assets.store.database import connect_database, escape_glob
from tapestry_assets.store.manifest import ManifestEntry, StoredFile, get_verified_path

# Joins the rows of `incoming` and `stored` that must have the same value.
SAME_KEY = """
    stored.signal = incoming.signal AND stored.location = incoming.location
    AND stored.week_end = incoming.week_end AND stored.kind = incoming.kind
    AND stored.released IS NOT DISTINCT FROM incoming.released
    AND (stored.released IS NOT NULL OR stored.edition = incoming.edition)
"""


def list_release_parts(entries: Sequence[ManifestEntry]) -> list[tuple[ManifestEntry, StoredFile]]:
    return [(entry, part) for entry in entries for part in entry.parts if part.holds == "releases"]


def read_part(home: Home, entry: ManifestEntry, part: StoredFile) -> pa.Table:
    return pq.read_table(get_verified_path(home, entry, part), partitioning=None)


def open_release_parts(
    home: Home, parts: Sequence[tuple[ManifestEntry, StoredFile]]
) -> duckdb.DuckDBPyConnection:
    """Open a database whose view `stored` has the rows of the non-empty `parts`, and their `digest`."""
    paths = sorted({escape_glob(get_verified_path(home, entry, part)) for entry, part in parts})
    database = connect_database()
    rows = database.read_parquet(paths, hive_partitioning=False, filename=True)
    rows.project("* EXCLUDE (filename), parse_filename(filename, true) AS digest").create_view("stored")
    return database


def find_conflicting_entry(
    home: Home, incoming: pa.Table, entries: Sequence[ManifestEntry]
) -> ManifestEntry | None:
    """Return the last of `entries` that has another value for the key of a row in `incoming`."""
    if not (parts := list_release_parts(entries)):
        return None
    query = f"""
        SELECT DISTINCT digest FROM incoming JOIN stored ON {SAME_KEY}
        WHERE incoming.value IS DISTINCT FROM stored.value
    """
    with open_release_parts(home, parts) as database:
        database.register("incoming", incoming)
        digests = {digest for (digest,) in database.execute(query).fetchall()}
    return next((entry for entry, part in reversed(parts) if part.digest in digests), None)
