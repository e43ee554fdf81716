"""The table readers in domains other than `cdc`, workbooks, and CSV output."""

from datetime import date, datetime
from io import BytesIO

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from tapestry_assets.csv_cells import escape_cell, format_csv, unescape_cell
from tapestry_assets.sources.names import NameIndex
from tapestry_assets.sources.releases import build_release_rows, validate_releases
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import TableLayout, parse_table
from tapestry_models.data.location_keys import expand_location_keys
from tapestry_models.errors import TapestryError
from tests.small_domains import ALPINE, LAKES

LAYOUT = TableLayout(
    "a table", {"location": ()}, optional=dict.fromkeys(("age_group", "week_end", "released", "value"), ())
)


def parse_text(text, domain):
    return parse_table("a.csv", text.encode(), LAYOUT).select_domain(domain)


def build_workbook(**sheets):
    workbook = Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def parse_workbook(workbook):
    workbook.save(content := BytesIO())
    return parse_table("a.xlsx", content.getvalue(), LAYOUT)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("007", "007"),
        ("7", "7"),
        ("07", None),
        ("12.0", "012"),
        (" new  YORK", "New York"),
        ("Zu\u0308rich", "Zürich"),
        ("big apple", "New York"),
        ("NY", None),
    ],
)
def test_name_matches_its_closest_unambiguous_spelling(text, expected):
    index = NameIndex(["007", "7", "012", "New York", "Zürich"], {"New York": "Big Apple"})
    assert index.find_name(text) == expected


def test_locations_are_not_matched_against_us_states():
    table = parse_text("location\nch\nOhio\n", ALPINE)
    assert table.read_locations("location", strict=False).codes.tolist() == [1, -1]
    with pytest.raises(TapestryError, match=r"line 3: Unknown location 'Ohio'.* AT, CH, LI"):
        table.read_locations("location")


def test_dates_and_times_follow_the_domain():
    table = parse_text("location,week_end,released\nCH,01/02/2026,2026-02-04 18:00\n", ALPINE)
    assert table.read_dates("week_end")[0] == pd.Timestamp("2026-02-01")
    assert table.read_timestamps("released")[0] == pd.Timestamp("2026-02-04 17:00Z")


@pytest.mark.parametrize(
    ("signal", "week_end", "released", "value", "cause"),
    [
        ("ILI incidence", "2026-02-01", "2026-01-31 23:30Z", 500, None),
        ("ILI incidence", "2026-02-01", "2026-01-31 22:30Z", 500, "a release before the end of its week"),
        ("ILI incidence", "2026-01-31", "2026-02-04 12:00Z", 500, "a week_end that is not a Sunday"),
        ("flu share", "2026-02-01", "2026-02-04 12:00Z", 500, "a percentage above 100"),
    ],
)
def test_row_checks_follow_the_domain(signal, week_end, released, value, cause):
    rows = build_release_rows([signal], "CH", week_end, released, value, ALPINE)
    validate_releases(rows, summary := IngestSummary("a.csv"), domain=ALPINE)
    assert list(summary.counts) == ([("rejected", f"rows with {cause}")] if cause else [])


def test_csv_output_has_no_formula_and_reads_back_to_the_same_keys():
    frame = pd.DataFrame({"location": pd.Categorical(LAKES.location_keys), "value": -1.5})
    text = format_csv(expand_location_keys(frame, LAKES))
    assert text.splitlines()[::3] == [
        "location,age_group,value",
        "'=o'brien <b>,0-17,-1.5",
        "region,18+,-1.5",
    ]
    assert tuple(parse_text(text, LAKES).read_locations("location")) == LAKES.location_keys


@given(st.text("'=+-@\t1a"))
def test_escaping_is_reversible(text):
    assert unescape_cell(escape_cell(text)) == text
    assert not escape_cell(text).startswith(("=", "@", "\t", "+a", "-a"))


def test_workbook_is_read_as_people_save_it():
    workbook = build_workbook(
        Notes=[["Counts are provisional"]],
        First=[
            ["Visits by week"],
            [],
            [None, "Location", "Week End", "Value"],
            [None, 39009, date(2026, 1, 3), 12],
            [None, None, datetime(2026, 1, 10), "#N/A"],
            [],
            ["Source: example data"],
        ],
        Second=[["value", "week_end", "location"], ["1,234.5", "2026-01-17", "007"]],
        Hidden=[["location"], ["old"]],
    )
    workbook["First"].merge_cells("B4:B5")
    workbook["Hidden"].sheet_state = "hidden"
    table = parse_workbook(workbook)
    assert list(table.read_categories("location")) == ["39009", "39009", "007"]
    assert list(pd.DatetimeIndex(table.read_dates("week_end")).day) == [3, 10, 17]
    assert table.read_numbers("value") == pytest.approx([12, float("nan"), 1234.5], nan_ok=True)
    assert [table.describe_row(1), table.describe_row(2)] == ["sheet 'First', row 5", "sheet 'Second', row 2"]


def test_workbook_errors_name_the_cause():
    with pytest.raises(TapestryError, match="sheet 'Data', row 2: Invalid number '#div/0!'"):
        parse_workbook(build_workbook(Data=[["location", "value"], ["a", "#DIV/0!"]])).read_numbers("value")
    with pytest.raises(TapestryError, match="sheet 'Second' differs from an earlier sheet in column 'sex'"):
        parse_workbook(build_workbook(First=[["location"]], Second=[["location", "sex"]]))
    with pytest.raises(TapestryError, match=r"a\.xlsx cannot be read"):
        parse_table("a.xlsx", b"location\na\n", LAYOUT)
