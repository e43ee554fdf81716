"""Copies of a store in which everything after a round's deadline is deleted or falsified.

The releases and hub forecasts are split once into files by the first round that may see them, each in a
true and a falsified version. One round's store is then a set of hard links and a manifest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import duckdb

from tapestry_assets.files import hash_file
from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.store import database, manifest

RESTATED_WEEKS = 8
# Each kind of row with the first round that may see it and the labels of its file.
SLICE_QUERIES = {
    "releases": """
        SELECT releases.*, first_round, '' AS file_name, '' AS file_season
        FROM releases JOIN calendar USING (week_end)
        ASOF JOIN rounds ON coalesce(released, season_ended) <= rounds.deadline
    """,
    "forecasts": """
        SELECT forecast_files.*, first_round, if(model IN getvariable('hub_models'), model, '') AS file_name,
            season AS file_season
        FROM forecast_files JOIN calendar USING (reference_date)
        ASOF JOIN rounds ON calendar.deadline < rounds.deadline
    """,
}
IS_COUNT = "signal IN getvariable('count_signals')"
# Valid values that are far from the true ones, but not so far that they are masked as typos.
FALSIFIED = f"CASE WHEN {IS_COUNT} THEN round(1.5 * {{0}}) + 7 ELSE 0.6 * {{0}} + 0.001 END"


class Slice(NamedTuple):
    file: manifest.StoredFile
    path: Path
    first_round: int  # The position among the audited rounds of the first that may see it.
    is_falsified: bool = False


@dataclass(frozen=True)
class AlteredStores:
    entries: Sequence[manifest.ManifestEntry]  # The original ones, with their config files alone.
    slices: Sequence[Slice]

    def write_store(self, home: Home, position: int, falsify: bool, added: Sequence[Slice] = ()) -> None:
        """Make `home` hold what the round at `position` may see. With `falsify`, false values follow."""
        selected = [
            *(
                item
                for item in self.slices
                if (
                    falsify and item.first_round > position
                    if item.is_falsified
                    else item.first_round <= position
                )
            ),
            *added,
        ]
        sources = {manifest.get_part_path(home, item.file): item.path for item in selected}
        directory = manifest.get_parts_directory(home)
        directory.mkdir(parents=True, exist_ok=True)
        existing = set(directory.iterdir())
        for path in existing - sources.keys():
            path.unlink()
        for path in sources.keys() - existing:
            path.hardlink_to(sources[path])
        files = [item.file for item in selected if item.file.holds != "config"]
        manifest.write_entries(home, [*self.entries, manifest.ManifestEntry("audit", "", parts=files)])


def split_store(home: Home, deadlines: Sequence[datetime], directory: Path) -> AlteredStores:
    """Split the store of `home` by the rounds' `deadlines`, into `directory` on the same file system."""
    entries = manifest.read_entries(home)
    config_entries = [
        replace(entry, parts=[file for file in entry.parts if file.holds == "config"]) for entry in entries
    ]
    slices = [
        Slice(file, manifest.get_part_path(home, file), 0) for entry in config_entries for file in entry.parts
    ]
    directory.mkdir()
    with _open_database(home) as connection:
        database.add_forecasts(connection, home, database.list_stored_paths(home, entries, "forecasts"))
        connection.execute(
            "CREATE TABLE rounds AS SELECT unnest($1) AS deadline, unnest(range(len($1))) AS first_round",
            [[*deadlines, datetime(manifest.LAST_YEAR + 9, 1, 1, tzinfo=UTC)]],
        )
        for holds, query in SLICE_QUERIES.items():
            columns = ("value",) if holds == "releases" else read_domain(home).quantile_columns
            connection.execute(f"CREATE OR REPLACE TABLE sliced AS {query}")
            replacements = ", ".join(f'{FALSIFIED.format(f'"{name}"')} AS "{name}"' for name in columns)
            falsified = f"SELECT * REPLACE ({replacements}) FROM sliced WHERE first_round > 0"
            slices += _write_slices(connection.sql("FROM sliced"), holds, False, directory)
            slices += _write_slices(connection.sql(falsified), holds, True, directory)
    return AlteredStores(config_entries, slices)


def write_restatement(home: Home, round_index: int, released: datetime, scale: float, path: Path) -> Slice:
    """Write false values of the weeks before a round, as one release at `released`."""
    query = f"""
        SELECT signal, location, week_end, $released AS released,
            CASE WHEN {IS_COUNT} THEN round(value * $scale) + 1 ELSE value / $scale END AS value,
            'audit' AS source, 'table' AS kind, NULL::DATE AS edition
        FROM as_of($released) WHERE week_end BETWEEN $first_week AND $last_week
    """
    domain = read_domain(home)
    weeks = {
        "first_week": domain.get_week_end(round_index - RESTATED_WEEKS),
        "last_week": domain.get_week_end(round_index - 1),
    }
    with _open_database(home) as connection:
        connection.sql(query, params={"released": released, "scale": scale, **weeks}).write_parquet(str(path))
    return Slice(manifest.StoredFile(hash_file(path), "releases"), path, 0)


def _open_database(home: Home) -> duckdb.DuckDBPyConnection:
    connection, domain = database.open_releases(home), read_domain(home)
    variables = {
        "count_signals": [target.name for target in domain.targets if target.is_count],
        "hub_models": [name for hub in domain.hubs for name in (hub.ensemble, hub.baseline)],
    }
    for name, values in variables.items():
        connection.execute(f"SET VARIABLE {name} = ?::VARCHAR[]", [values])
    return connection


def _write_slices(rows: duckdb.DuckDBPyRelation, holds: str, is_falsified: bool, parent: Path) -> list[Slice]:
    directory, slices = parent / f"{holds}-{is_falsified}", []
    rows.write_parquet(str(directory), partition_by=["first_round", "file_name", "file_season"])
    for path in sorted(directory.rglob("*.parquet")):
        first_round, name, season = (
            unquote(part.partition("=")[2]) for part in path.relative_to(directory).parts[:3]
        )
        file = manifest.StoredFile(hash_file(path), holds, name, season)
        slices.append(Slice(file, path, int(first_round), is_falsified))
    return slices
