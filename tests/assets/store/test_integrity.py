"""Store integrity under undo, corruption, format changes, kills, a full disk and parallel writers."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_models.errors import TapestryError
from tapestry_models.places import LOCATIONS
from tests.ingest_helpers import (
    FLU_FILE,
    Clone,
    build_forecast_file,
    build_snapshot,
    query_rows,
    query_values,
    read_store_files,
    run_cli,
    write_csv,
)

# Runs the command line, and kills it just before its nth file rename.
KILLED_INGEST = """
import itertools, os, signal, sys
from tapestry_assets.cli import main
count, last = itertools.count(1), int(sys.argv.pop())
def kill_on_rename(event, _):
    if event == "os.rename" and next(count) == last:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_on_rename)
main()
"""


def write_week_csv(directory, day, value=5, locations=("39",)):
    rows = [f"flu_admissions,{location},2026-01-{day:02d},2026-02-04,{value}" for location in locations]
    return write_csv(directory / f"{day}.csv", *rows)


@pytest.fixture
def hub(tmp_path):
    files = {
        FLU_FILE: build_snapshot("2026-01-10,06,80"),
        "model-output/A-b/2026-01-03-A-b.csv": build_forecast_file("2026-01-03", 7),
    }
    return Clone(tmp_path / "hub").commit("2026-01-14T18:00Z", files)


def test_undo_reverts_the_last_ingest_or_one_source(home, tmp_path, hub):
    ingest(home, [write_week_csv(tmp_path, 3)])
    before = queries.hash_store(home)
    ingest(home, [write_week_csv(tmp_path, 10), hub])
    ingest(home, [hub])
    assert run_cli("undo").count("Removed") == 2 and queries.hash_store(home) == before
    ingest(home, [hub])
    run_cli("undo", "3.csv")
    assert query_values(home) == {("06", "2026-01-10"): 80}
    with pytest.raises(TapestryError, match="Did you mean 'flusight'"):
        run_cli("undo", "flusite")
    run_cli("undo")
    with pytest.raises(TapestryError, match="nothing to undo"):
        run_cli("undo")


@pytest.mark.parametrize(
    "corrupt", [Path.unlink, lambda path: path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2"))]
)
def test_corrupt_release_file_is_reported_and_can_be_replaced(home, tmp_path, corrupt):
    ingest(home, [write_week_csv(tmp_path, 3)])
    (path,) = (home.store / "parts").iterdir()
    corrupt(path)
    for operation in (
        query_values,
        queries.hash_store,
        lambda home: ingest(home, [write_week_csv(tmp_path, 10)]),
    ):
        with pytest.raises(TapestryError, match=f"{path.name}.*'3.csv'.*corrupt"):
            operation(home)
    run_cli("undo", "3.csv")
    ingest(home, [write_week_csv(tmp_path, 3)])
    assert query_values(home) == {("39", "2026-01-03"): 5}


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (Path.unlink, "missing or corrupt"),
        (lambda path: path.write_text(path.read_text()[:50]), "missing or corrupt"),
        (
            lambda path: path.write_text(path.read_text().replace('"releases"', '"releasez"')),
            "missing or corrupt",
        ),
        (lambda path: path.write_text(json.dumps({"format": 3})), "has format 3.*Upgrade"),
    ],
)
def test_unreadable_manifest_raises_and_is_not_modified(home, tmp_path, corrupt, message):
    ingest(home, [write_week_csv(tmp_path, 3)])
    corrupt(home.store / "manifest.json")
    before = read_store_files(home)
    for command in (
        ["ingest", write_week_csv(tmp_path, 10)],
        ["undo"],
        ["redo"],
        ["purge", "--yes"],
        ["sql", "FROM releases"],
    ):
        with pytest.raises(TapestryError, match=message):
            run_cli(*command)
    assert read_store_files(home) == before


def test_format_1_store_opens_and_accepts_an_ingest(home, tmp_path):
    shutil.copytree(Path(__file__).parent / "format_1", home.store)
    assert query_values(home, "2026-01-14") == {("39", "2023-01-07"): 3, ("39", "2026-01-10"): 80}
    assert list(queries.query_vintages(home, "2025-26")["value"]) == [80, 95]
    assert list(queries.query_hub_forecasts(home, "2025-26")["q0.5"]) == [7]
    assert "wk inc flu hosp" in queries.read_hub_config(home, "flusight")["tasks.json"]
    ingest(home, [write_week_csv(tmp_path, 17)])
    assert len(query_values(home)) == 3


def test_killed_ingest_stores_nothing_and_the_next_succeeds(home, tmp_path, hub):
    ingest(home, [write_week_csv(tmp_path, 3), hub])
    expected_hash, files = queries.hash_store(home), set(read_store_files(home))
    run_cli("undo", "flusight")
    run_cli("purge", "--yes")
    for rename_count in ("2", "4"):  # Among its three files, and just before the manifest.
        killed = subprocess.run([sys.executable, "-B", "-c", KILLED_INGEST, "ingest", str(hub), rename_count])
        assert killed.returncode == -signal.SIGKILL and query_values(home) == {("39", "2026-01-03"): 5}
    ingest(home, [hub])
    assert queries.hash_store(home) == expected_hash and set(read_store_files(home)) == files
    assert not list(home.store.rglob("*.tmp"))


@pytest.mark.parametrize("write_limit", range(4))
def test_full_disk_leaves_the_store_unchanged(home, tmp_path, hub, monkeypatch, write_limit):
    ingest(home, [write_week_csv(tmp_path, 3)])
    before, writes = read_store_files(home), iter(range(write_limit))

    def fsync(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(TapestryError, match="No space left"):
        ingest(home, [hub])
    assert read_store_files(home) == before


def test_field_case_21_parallel_ingests_all_finish(home, tmp_path):
    paths = [write_week_csv(tmp_path, day, locations=LOCATIONS[:10]) for day in (3, 10, 17, 24)]
    processes = [
        subprocess.Popen([sys.executable, "-m", "tapestry_assets", "ingest", path]) for path in paths
    ]
    assert [process.wait() for process in processes] == [0] * 4
    assert query_rows(home, "SELECT count(*) FROM releases") == [("40",)]
    ingest(home, paths[:1])
    assert query_rows(home, "SELECT count(*) FROM releases") == [("40",)]


@pytest.mark.parametrize(
    "query",
    [
        "COPY (SELECT 1) TO '{part}' (USE_TMP_FILE false)",
        "SELECT 1; COPY releases TO '{directory}/made.csv'",
        "EXPLAIN ANALYZE COPY releases TO '{directory}/made.csv'",
        "ATTACH '{directory}/made.db'",
        "DROP VIEW releases",
        "SET enable_external_access = true",
        "FROM read_text('{directory}/3.csv')",
        "FROM query('COPY releases TO ''{directory}/made.csv''')",
        "FROM enable_logging(storage = 'file', storage_path = '{directory}/made')",
        "FROM enable_logging(storage = 'file', storage_path = '{part}')",
        "FROM enable_profiling(format = 'json', save_location = '{directory}/made.json')",
        "SELEKT",
    ],
)
def test_sql_cannot_write_or_read_outside_the_store(home, tmp_path, query):
    ingest(home, [write_week_csv(tmp_path, 3)])
    before, (part,) = read_store_files(home), (home.store / "parts").iterdir()
    with pytest.raises(TapestryError):
        run_cli("sql", query.format(part=part, directory=tmp_path))
    assert read_store_files(home) == before and not list(tmp_path.glob("made*"))


def test_sql_prints_csv(home, tmp_path):
    ingest(home, [write_week_csv(tmp_path, 3)])
    query = "SELECT location, week_end, 'a,b' AS note, NULL AS empty FROM as_of('2026-02-05')"
    assert run_cli("sql", query) == 'location,week_end,note,empty\n39,2026-01-03,"a,b",\n'
