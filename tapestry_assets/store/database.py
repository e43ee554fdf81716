"""An in-memory DuckDB with the views of `sql/` over the stored files. Readers take no lock."""

import glob
from collections.abc import Callable, Sequence
from datetime import datetime, time, timedelta
from functools import lru_cache
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa

from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home, get_packaged_path
from tapestry_assets.store.deadlines import load_deadlines
from tapestry_assets.store.families import build_family_tables
from tapestry_assets.store.manifest import (
    LAST_YEAR,
    ManifestEntry,
    StoredFile,
    get_verified_path,
    read_entries,
)
from tapestry_assets.store.visibility import LIMIT_VARIABLE, get_last_queryable_time, get_visibility_limit
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain
from tapestry_models.weeks import (
    EPOCH,
    get_season,
    get_season_weeks,
    list_seasons_between,
)

TIMESTAMP = pa.timestamp("us", "UTC")
RELEASES = pa.schema(
    {
        "signal": pa.string(),
        "location": pa.string(),
        "week_end": pa.date32(),
        "released": TIMESTAMP,
        "value": pa.float64(),
        "source": pa.string(),
        "kind": pa.string(),
        "edition": pa.date32(),
    }
)
# The rows of each view over stored files that were public at `{limit}`.
VISIBLE_ROWS = {
    "releases": "coalesce(released <= '{limit}', week_end <= '{last_ended_week}')",
    "forecast_files": "reference_date <= '{last_closed_round}'",
}


def build_forecast_schema(domain: Domain) -> pa.Schema:
    return pa.schema(
        {
            "hub": pa.string(),
            "model": pa.string(),
            "signal": pa.string(),
            "reference_date": pa.date32(),
            "location": pa.string(),
            "horizon": pa.int64(),
            **dict.fromkeys(domain.quantile_columns, pa.float64()),
            "edition": pa.int64(),
        }
    )


def connect_database() -> duckdb.DuckDBPyConnection:
    """Connect to an in-memory database with extension installs and disk spilling disabled."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


def escape_glob(path: Path) -> str:
    """Escape `path`, which DuckDB would otherwise read as a glob pattern."""
    return glob.escape(str(path.absolute()))


def open_calendar(home: Home) -> duckdb.DuckDBPyConnection:
    database = connect_database()
    database.from_arrow(_build_calendar(read_domain(home), load_deadlines(home))).create("calendar")
    return database


def open_releases(home: Home, entries: Sequence[ManifestEntry] | None = None) -> duckdb.DuckDBPyConnection:
    """Open a database with `releases`, `calendar` and every view built on them."""
    entries = read_entries(home) if entries is None else entries
    database, domain = open_calendar(home), read_domain(home)
    _create_parquet_view(database, "releases", list_stored_paths(home, entries, "releases"), RELEASES)
    check = "query_time"
    if limit := get_visibility_limit():
        last_time = get_last_queryable_time(limit, domain.timezone)
        is_visible = f"isinf(query_time) OR query_time <= '{last_time.isoformat()}'"
        check = f"CASE WHEN {is_visible} THEN query_time ELSE error('{LIMIT_VARIABLE}') END"
    database.execute(f"CREATE MACRO require_visible(query_time) AS {check}")
    _run_scripts(database, "statements")
    _create_cell_values(database, domain)
    _run_scripts(database, "as_of", "vintages")
    database.execute(f"CREATE VIEW truth AS FROM {'latest' if domain.hubs[0].is_local else 'hub_truth'}")
    return database


def _create_cell_values(database: duckdb.DuckDBPyConnection, domain: Domain) -> None:
    """Create the view `cell_values`: the rows of `statements`, and those aggregated for parents."""
    families, lineage = build_family_tables(domain)
    database.from_arrow(families).create("families")
    query = "SELECT * EXCLUDE (source, kind) FROM statements"
    if len(families):
        database.from_arrow(lineage).create("lineage")
        _run_scripts(database, "child_starts")
    for height in sorted(families["height"].unique().to_pylist()):
        database.execute(_read_script("aggregates").format(height=height, lower_rows=query))
        query += f" UNION ALL FROM aggregates_{height}"
    database.execute(f"CREATE VIEW cell_values AS {query}")


def add_forecasts(database: duckdb.DuckDBPyConnection, home: Home, paths: Sequence[Path]) -> None:
    """Add the view `hub_forecasts` over some of the stored forecast files."""
    _create_parquet_view(database, "forecast_files", paths, build_forecast_schema(read_domain(home)))
    _run_scripts(database, "hub_forecasts")


def list_stored_paths(
    home: Home,
    entries: Sequence[ManifestEntry],
    content_type: str,
    predicate: Callable[[StoredFile], bool] = lambda part: True,
) -> list[Path]:
    files = {
        part: entry
        for entry in entries
        for part in entry.parts
        if part.holds == content_type and predicate(part)
    }
    return [get_verified_path(home, entry, part) for part, entry in files.items()]


def to_frame(result: duckdb.DuckDBPyRelation, categories: bool = False) -> pd.DataFrame:
    """Convert dates to naive `datetime64[ns]`, timestamps to UTC, and strings to categories if asked."""
    return result.to_arrow_table().to_pandas(
        date_as_object=False, coerce_temporal_nanoseconds=True, strings_to_categorical=categories
    )


def _create_parquet_view(
    database: duckdb.DuckDBPyConnection, name: str, paths: Sequence[Path], schema: pa.Schema
) -> None:
    """Create a view over `paths` that hides the rows released after any visibility limit."""
    if not paths:
        database.from_arrow(schema.empty_table()).create_view(name)
        return
    rows = database.read_parquet([escape_glob(path) for path in paths], hive_partitioning=False)
    if limit := get_visibility_limit():
        query = """
            SELECT max(week_end) FILTER (season_ended <= $1), max(reference_date) FILTER (deadline < $1)
            FROM calendar
        """
        ((week, reference),) = database.execute(query, [limit]).fetchall()
        rows = rows.filter(
            VISIBLE_ROWS[name].format(
                limit=limit.isoformat(), last_ended_week=week, last_closed_round=reference
            )
        )
    rows.create_view(name)


def _run_scripts(database: duckdb.DuckDBPyConnection, *scripts: str) -> None:
    for script in scripts:
        database.execute(_read_script(script))


def _read_script(name: str) -> str:
    return (get_packaged_path("sql") / f"{name}.sql").read_text()


@lru_cache(maxsize=8)
def _build_calendar(domain: Domain, deadlines: Deadlines) -> pa.Table:
    """Build one row per week: its season, the season's end time, and the round whose first horizon it is."""
    rows = []
    for season in list_seasons_between(get_season(EPOCH), str(LAST_YEAR + 1)):
        weeks = get_season_weeks(season)
        season_end = datetime.combine(
            domain.get_week_end(weeks[-1]) + timedelta(days=1), time(), domain.timezone
        )
        for week in weeks:
            reference = domain.get_reference_date(week)
            rows.append(
                (domain.get_week_end(week), season, season_end, deadlines.get_deadline(reference), reference)
            )
    schema = pa.schema(
        {
            "week_end": pa.date32(),
            "season": pa.string(),
            "season_ended": TIMESTAMP,
            "deadline": TIMESTAMP,
            "reference_date": pa.date32(),
        }
    )
    return pa.table(list(zip(*rows, strict=True)), schema=schema)
