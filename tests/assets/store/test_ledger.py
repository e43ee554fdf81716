"""The commands `log`, `undo`, `redo` and `purge`, and the migration from format 1."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tapestry_assets.cli import app
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_assets.store.ledger import execute_purge, plan_purge
from tapestry_models.errors import TapestryError
from tests.assets.store.test_integrity import KILLED_INGEST
from tests.ingest_helpers import query_rows, query_values, read_store_files, run_cli, write_csv

NHSN = "weekendingdate,jurisdiction,totalconfflunewadm"
OHIO = ("39", "2026-01-03")
FORMAT_1 = Path(__file__).parent / "format_1"


def ingest_download(directory, released, value):
    directory.mkdir(exist_ok=True)
    path = write_csv(directory / "nhsn.csv", f"2026-01-03,OH,{value}", header=NHSN)
    return run_cli("ingest", path, "--released", released)


def read_log():
    """Return each ingest's ID, row count and status."""
    lines = [line.split() for line in run_cli("log").splitlines()[1:]]
    return [(int(fields[0]), fields[3], fields[5]) for fields in lines]


@pytest.fixture
def two_weeks(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ingest_download(tmp_path / "w1", "2026-01-07", 10)
    ingest_download(tmp_path / "w2", "2026-01-14", 21)


def test_field_case_33_correction_replaces_only_its_own_rows(home, tmp_path, two_weeks):
    output = ingest_download(tmp_path / "w2", "2026-01-14", 12)
    assert "replaced 1 values" in output and "recorded as ingest 3" in output
    assert query_rows(home, "SELECT source, value FROM releases ORDER BY released") == [
        ("nhsn.csv", "10.0"),
        ("w2/nhsn.csv", "12.0"),
    ]
    with pytest.raises(TapestryError, match="tapestry undo 2 3"):
        run_cli("undo", "2")
    assert f"Removed ingest 3: {tmp_path}/w2/nhsn.csv" in run_cli("undo")
    assert query_values(home) == {OHIO: 21}
    assert read_log() == [(1, "1", "active"), (2, "1", "active"), (3, "1", "undone")]


def test_field_case_33_undone_rows_survive_later_and_refused_ingests(home, tmp_path, two_weeks):
    with pytest.raises(TapestryError, match=r"ambiguous.*\n.*w1/nhsn.csv \(ingest 1\)\n.*w2/nhsn.csv"):
        run_cli("undo", "nhsn.csv")
    run_cli("undo", "w2/nhsn.csv")
    assert query_values(home) == {OHIO: 10}
    with pytest.raises(TapestryError, match="tapestry undo 1"):
        ingest_download(tmp_path / "w3", "2026-01-07", 11)
    ingest_download(tmp_path / "w3", "2026-01-21", 13)
    assert "Restored ingest 2" in run_cli("redo")
    assert [query_values(home, f"2026-01-{day}")[OHIO] for day in ("07", "14", "21")] == [10, 21, 13]


def test_redo_refuses_a_second_value_for_one_release(home, tmp_path, two_weeks):
    run_cli("undo")
    ingest_download(tmp_path / "w2", "2026-01-14", 12)
    with pytest.raises(TapestryError, match="first run `tapestry undo 3`"):
        run_cli("redo")
    run_cli("undo", "3")
    run_cli("redo", "2")
    assert query_values(home) == {OHIO: 21}


def test_duplicate_file_takes_effect_when_the_original_is_undone(home, tmp_path, two_weeks):
    for _ in range(2):
        assert "nothing new" in ingest_download(tmp_path / "copy", "2026-01-14", 21)
    assert len(read_log()) == 3 and query_rows(home, "SELECT count(*) FROM releases") == [("2",)]
    run_cli("undo", "2")
    assert query_values(home) == {OHIO: 21}


def test_undo_of_a_correction_cannot_contradict_another_source(home, tmp_path, two_weeks):
    ingest_download(tmp_path / "w2", "2026-01-14", 12)
    ingest_download(tmp_path / "copy", "2026-01-14", 12)
    with pytest.raises(TapestryError, match="ingest 2 that conflict with ingest 4"):
        run_cli("undo", "3")
    run_cli("undo", "3", "4")
    assert query_values(home) == {OHIO: 21}


def test_purge_needs_confirmation_and_deletes_only_undone_ingests(home, tmp_path, two_weeks):
    with pytest.raises(TapestryError, match="ingest 2 is active"):
        run_cli("purge", "2", "--yes")
    run_cli("undo")
    before = read_store_files(home)
    for answer in ("n\n", ""):
        result = CliRunner().invoke(app, ["purge"], input=answer)
        assert result.exit_code == 1 and "w2/nhsn.csv" in result.stdout and read_store_files(home) == before
    assert "Deleted 1 files" in CliRunner().invoke(app, ["purge"], input="y\n").stdout
    with pytest.raises(TapestryError, match="ingest 2 is purged"):
        run_cli("redo", "2")
    assert query_values(home) == {OHIO: 10} and len(read_store_files(home)) == len(before) - 1
    assert "recorded as ingest 3" in ingest_download(tmp_path / "w2", "2026-01-14", 12)


def test_purge_deletes_nothing_if_the_store_changed_since_confirmation(home, two_weeks):
    run_cli("undo")
    plan = plan_purge(home)
    run_cli("redo")
    with pytest.raises(TapestryError, match="nothing was deleted"):
        execute_purge(home, plan)
    assert query_values(home) == {OHIO: 21}


def test_corrupt_file_is_listed_but_not_restored(home, tmp_path):
    ingest_download(tmp_path, "2026-01-07", 10)
    next((home.store / "parts").iterdir()).write_bytes(b"corrupt")
    assert read_log() == [(1, "-", "active")] and "unreadable rows" in run_cli("undo", "1")
    with pytest.raises(TapestryError, match="missing or corrupt"):
        run_cli("redo")
    ingest_download(tmp_path, "2026-01-07", 10)
    run_cli("purge", "--yes")
    assert query_values(home) == {OHIO: 10}


def test_synthetic_world_is_not_restored_beside_real_data(world, tmp_path):
    run_cli("undo")
    ingest_download(tmp_path, "2026-01-07", 10)
    with pytest.raises(TapestryError, match="cannot share a home"):
        run_cli("redo")


def test_format_1_is_migrated_atomically_by_the_first_change(home, tmp_path):
    shutil.copytree(FORMAT_1, home.store)
    (home.store / "parts" / "undone-by-0.1.0.parquet").write_bytes(b"rows")
    before, store_hash = read_store_files(home), queries.hash_store(home)
    assert [(entry_id, status) for entry_id, _, status in read_log()] == [(1, "active"), (2, "active")]
    killed = subprocess.run([sys.executable, "-B", "-c", KILLED_INGEST, "undo", "1"])
    assert killed.returncode == -signal.SIGKILL and read_store_files(home) == before
    run_cli("undo", "releases.csv")
    ingest(home, [write_csv(tmp_path / "a.csv", "flu_admissions,06,2026-01-03,2026-01-07,5")])
    run_cli("undo")
    run_cli("redo", "releases.csv")
    after = read_store_files(home)
    assert json.loads(after["manifest.json"])["format"] == 2 and queries.hash_store(home) == store_hash
    assert all(after[name] == content for name, content in before.items() if name != "manifest.json")
