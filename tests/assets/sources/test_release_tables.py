"""Release tables as people and spreadsheets save them."""

from datetime import UTC, date, datetime

import pandas as pd
import pytest

from tapestry_assets.sources import table_files
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_models.errors import TapestryError
from tests.ingest_helpers import HEADER, query_rows, query_values, run_cli, write_csv

CLEAN = (
    f"{HEADER}\nflu_admissions,06,2026-01-10,2026-01-14,1234.5\nflu_admissions,09,2026-01-17,2026-01-21,7\n"
)
ROW = "flu_admissions,39,2026-01-10,2026-01-14"
VARIANTS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1234.5", "1.234,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "upper case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , ").replace("week_end", "Week End"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": f"Admissions, by week\n\n{CLEAN}",
    "no leading zero": CLEAN.replace(",06,", ",6,").replace(",09,", ",9.0,"),
    "names": CLEAN.replace(",06,", ",California,").replace(",09,", ",ct,"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "month first": CLEAN.replace("2026-01-10", "1/10/2026").replace("2026-01-14", "1/14/26"),
    "day first": CLEAN.replace("2026-01-10", "10.01.2026").replace("2026-01-17", "17.01.2026"),
    "month names": CLEAN.replace("2026-01-10", "10-Jan-26").replace("2026-01-14", '"January 14, 2026"'),
    "times": CLEAN.replace("-14", "-14 12:00 PM").replace("-21", "-21T12:00:00-05:00"),
    "no trailing newline": CLEAN.strip(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_format_variant_gives_the_same_rows(home, tmp_path, variant):
    (tmp_path / "a.csv").write_bytes(VARIANTS[variant].encode())
    ingest(home, [tmp_path / "a.csv"])
    assert query_rows(home, "SELECT location, week_end, released, value FROM releases ORDER BY ALL") == [
        ("06", "2026-01-10", "2026-01-14 17:00:00+00", "1234.5"),
        ("09", "2026-01-17", "2026-01-21 17:00:00+00", "7.0"),
    ]


@pytest.mark.parametrize(
    "released",
    [date(2026, 1, 14), datetime(2026, 1, 14), datetime(2026, 1, 14, 17, tzinfo=UTC), "2026-01-14"],
)
def test_parquet_types_give_the_same_row(home, tmp_path, released):
    row = {
        "signal": "flu_ed",
        "location": 6,
        "week_end": datetime(2026, 1, 10),
        "released": released,
        "value": 0.1,
    }
    pd.DataFrame([row]).astype({"value": "float32", "signal": "category"}).to_parquet(tmp_path / "a.parquet")
    ingest(home, [tmp_path / "a.parquet"])
    assert query_rows(home, "SELECT location, released, value FROM releases") == [
        ("06", "2026-01-14 17:00:00+00", "0.1")
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"{ROW},-1", "negative value"),
        (f"{ROW},inf", "value above 1e.09"),
        (f"{ROW},many", "Invalid number 'many' in column value"),
        (f"{ROW},1,234", "has 6 fields"),
        ("flu_admissions,39,2026-01", "has 3 fields"),
        ("flu_ed,39,2026-01-10,2026-01-14,2.4", "share above 1"),
        ("flu_admissions,39,2026-01-11,2026-01-14,5", "not a Saturday"),
        ("flu_admissions,39,2026-01-10,2026-01-07,5", "release before the end of its week"),
        ("flu_admissions,39,2026-01-10,9999-01-01,5", "Invalid date '9999-01-01' in column released"),
        ("flu_admissions,39,2026-01-10,02/03/2026,5", "could be 2026-02-03 or 2026-03-02"),
        ("flu_admissions,39,,2026-01-14,5", "Invalid date '' in column week_end"),
        ("flu_admision,39,2026-01-10,2026-01-14,5", "Did you mean 'flu_admissions'"),
        ("flu_admissions,Ohoi,2026-01-10,2026-01-14,5", "Did you mean 'Ohio'"),
    ],
)
def test_invalid_row_rejects_the_file_with_line_and_cause(home, tmp_path, row, message):
    rows = ("flu_admissions,GU,2026-01-10,2026-01-14,1", "", "flu_admissions,06,2026-01-10,2026-01-14,1", row)
    with pytest.raises(TapestryError, match=f"a.csv, line 6: .*{message}"):
        ingest(home, [write_csv(tmp_path / "a.csv", *rows, header=f"A title\n{HEADER}")])
    assert query_values(home) == {}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", HEADER.encode(), "no rows"),
        ("a.csv", CLEAN.encode("utf-16"), "UTF-8"),
        (
            "a.csv",
            CLEAN.replace("value", "count").encode(),
            "Expected: signal, .*value. Found: signal, .*count",
        ),
        ("a.csv", CLEAN.replace("\n", ",Value\n").encode(), "more than one column 'value'"),
        (
            "a.csv",
            CLEAN.replace(",", ";").replace("1234.5", "1.234").encode(),
            "line 2: .*could be 1.234 or 1234",
        ),
        ("a.parquet", b"PAR1 cut short", "cannot be read"),
        ("a.json", b'[{"signal": ', "cannot be read"),
        ("a.json", b'{"error": true}', "not a JSON list"),
    ],
)
def test_unreadable_file_error_has_name_and_cause(home, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TapestryError, match=f"{name}.*{message}"):
        ingest(home, [tmp_path / name])


def test_files_over_the_size_limits_are_rejected(home, tmp_path, monkeypatch):
    with (tmp_path / "large.csv").open("wb") as sparse:
        sparse.truncate(table_files.MAX_BYTES + 1)
    with pytest.raises(TapestryError, match="the limit is 1,000 MB"):
        ingest(home, [tmp_path / "large.csv"])
    monkeypatch.setattr(table_files, "MAX_ROWS", 50)
    with pytest.raises(TapestryError, match="over 50 rows"):
        ingest(home, [write_csv(tmp_path / "long.csv", *[f"{ROW},5"] * 100)])


def test_field_case_01_leading_zeros_are_preserved(home, tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    ingest(home, [tmp_path / "a.csv"])
    assert list(queries.query_vintages(home, "2025-26")["location"]) == ["06", "09"]
    output = run_cli("as-of", "2026-02-01", "--signal", "FLU_admissions", "--location", "CT")
    assert output == "location,week_end,value\n09,2026-01-17,7\n"


def test_field_case_05_a_repeated_row_is_stored_once(home, tmp_path):
    path = write_csv(tmp_path / "a.csv", f"{ROW},50", f"{ROW},50")
    assert "added 1 row" in run_cli("ingest", path)
    before = queries.hash_store(home)
    assert "nothing new" in run_cli("ingest", path)
    assert "nothing new" in run_cli("ingest", write_csv(tmp_path / "b.csv", f"{ROW},50.0"))
    assert (
        query_rows(home, "SELECT value FROM releases") == [("50.0",)] and queries.hash_store(home) == before
    )


@pytest.mark.parametrize("values", [(50, 55), (55, 50)])
def test_field_case_05_conflict_rejects_the_file(home, tmp_path, values):
    key = "conflict.*flu_admissions, location 39, week 2026-01-10, released 2026-01-14"
    rows = [f"{ROW},{value}" for value in values]
    with pytest.raises(TapestryError, match=key):
        ingest(home, [write_csv(tmp_path / "both.csv", *rows)])
    assert query_values(home) == {}
    with pytest.raises(TapestryError, match=key):
        ingest(
            home, [write_csv(tmp_path / "first.csv", rows[0]), write_csv(tmp_path / "second.csv", rows[1])]
        )
    assert list(query_values(home).values()) == [values[0]]


def test_failed_file_does_not_stop_the_others(home, tmp_path):
    with pytest.raises(TapestryError, match=r"1 of 2 sources.*\n.*absent.csv: no such file"):
        ingest(home, [tmp_path / "absent.csv", write_csv(tmp_path / "a.csv", f"{ROW},5")])
    assert list(query_values(home).values()) == [5]


def test_appended_rows_are_ingested_and_a_correction_replaces_its_row(home, tmp_path):
    later = "flu_admissions,39,2026-01-17,2026-01-21,7"
    ingest(home, [write_csv(tmp_path / "a.csv", f"{ROW},5")])
    assert ingest(home, [write_csv(tmp_path / "a.csv", f"{ROW},5", later)])[0].added_row_count == 1
    ingest(home, [write_csv(tmp_path / "a.csv", f"{ROW},6", later)])
    assert list(query_values(home).values()) == [6, 7]
