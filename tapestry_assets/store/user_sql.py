"""Run a user's SQL query in a database restricted to reading the store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.store.database import (
    VISIBLE_ROWS,
    add_forecasts,
    escape_glob,
    list_stored_paths,
    open_releases,
)
from tapestry_assets.store.manifest import get_part_path, read_entries
from tapestry_assets.store.user_views import create_user_views
from tapestry_assets.store.visibility import LIMIT_VARIABLE, build_leak_error, get_visibility_limit
from tapestry_models.errors import TapestryError

MEMORY_LIMIT = "3GB"


def run_query(home: Home, query: str) -> Iterator[Sequence[str | None]]:
    """Yield the column names, then each row as strings."""
    with open_query(home, query) as result:
        batches = pa.RecordBatchReader.from_stream(result.project("COLUMNS(*)::VARCHAR"))
        yield result.columns
        for batch in batches:
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


@contextmanager
def open_query(home: Home, query: str) -> Iterator[duckdb.DuckDBPyRelation]:
    """Yield the lazy result of `query`. A database error in the block becomes a TapestryError."""
    entries = read_entries(home)
    with open_releases(home, entries) as database:
        add_forecasts(database, home, list_stored_paths(home, entries, "forecasts"))
        paths = [get_part_path(home, part).absolute() for entry in entries for part in entry.parts]
        if limit := get_visibility_limit():  # The files hold later rows, so the query gets copies instead.
            paths = []
            for view in VISIBLE_ROWS:
                database.execute(f"CREATE TABLE visible_{view} AS FROM {view}")
                database.execute(f"CREATE OR REPLACE VIEW {view} AS FROM visible_{view}")
        create_user_views(database, read_domain(home))
        database.execute("SET allowed_paths = ?", [[*map(str, paths), *map(escape_glob, paths)]])
        database.execute("SET memory_limit = ?", [MEMORY_LIMIT])
        database.execute("SET enable_external_access = false; SET python_enable_replacements = false")
        database.execute("SET lock_configuration = true")
        try:
            statements = database.extract_statements(query)
            types = [statement.type for statement in statements]
            if types != [duckdb.StatementType.SELECT]:
                raise TapestryError(
                    f"Invalid query: found statement types {[kind.name for kind in types]}; "
                    "expected exactly one SELECT statement."
                )
            yield database.sql(statements[0])
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if limit and LIMIT_VARIABLE in str(error):
                raise build_leak_error("The time given to as_of", limit) from None
            raise TapestryError(f"The query failed. {error}") from error
