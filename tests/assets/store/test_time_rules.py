"""Test the SQL precedence rules against fixed cases and a brute-force implementation."""

import tempfile
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapestry_assets.settings.home import Home
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.store import queries
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.errors import TapestryError
from tests.ingest_helpers import query_values, read_store_files, run_cli, write_csv
from tests.store_copies import copy_store

OHIO = ("39", "2026-01-10")


def query_rounds(home, season):
    return [(f"{row.round:%Y-%m-%d}", row.value) for row in queries.query_vintages(home, season).itertuples()]


def test_field_case_06_as_of_boundary(home, tmp_path):
    rows = ("flu_admissions,39,2026-01-10,2026-01-14,80", "flu_admissions,39,2026-01-10,2026-01-16,95")
    run_cli("ingest", write_csv(tmp_path / "a.csv", *rows))
    output = [run_cli("as-of", f"2026-01-{day}", "--signal", "flu_admissions") for day in (13, 14, 15, 16)]
    values = ("", "39,2026-01-10,80\n", "39,2026-01-10,80\n", "39,2026-01-10,95\n")
    assert output == [f"location,week_end,value\n{value}" for value in values]


@pytest.mark.parametrize("label", ["202603", "2026-W03", "2026W03"])
def test_field_case_06_week_label_is_not_a_release_time(home, tmp_path, label):
    with pytest.raises(TapestryError, match=f"line 2: Invalid date '{label}' in column released"):
        ingest(home, [write_csv(tmp_path / "a.csv", f"flu_admissions,39,2026-01-10,{label},80")])


def test_field_case_11_downward_revision_is_kept(home, tmp_path):
    rows = [
        f"flu_admissions,39,2026-01-10,2026-01-{day},{value}" for day, value in ((14, 40), (21, 46), (28, 43))
    ]
    ingest(home, [write_csv(tmp_path / "a.csv", *rows)])
    assert query_rounds(home, "2025-26") == [("2026-01-17", 40), ("2026-01-24", 46), ("2026-01-31", 43)]
    assert query_values(home) == {OHIO: 43}


@pytest.mark.parametrize(
    ("week", "released", "round_"),
    [
        ("2026-01-10", "2026-01-15T04:00:00Z", "2026-01-17"),
        ("2026-01-10", "2026-01-15T04:00:01Z", "2026-01-24"),
        ("2026-06-06", "2026-06-11T03:00:01Z", "2026-06-20"),  # Daylight saving time.
        ("2026-01-10", "1/14/2026 11:45 PM -05:00", "2026-01-24"),
        ("2026-01-10", "1/14/2026 10:45 PM -05:00", "2026-01-17"),
        ("2025-12-20", "2025-12-29", "2025-12-27"),  # A holiday moved the deadline.
        ("2026-01-10", "2040-01-04", "2040-01-07"),
        ("2026-01-10", "", "2026-08-08"),
    ],
)
def test_a_release_enters_at_the_first_deadline_not_before_it(home, tmp_path, week, released, round_):
    path = write_csv(tmp_path / "a.csv", f"flu_admissions,39,{week},{released},5")
    ingest(home, [path], overrides=IngestOverrides(allow_future=True))
    assert query_rounds(home, "2025-26") == [(round_, 5)]


def test_long_history_enters_after_its_own_season(home, tmp_path):
    ingest(home, [write_csv(tmp_path / "a.csv", "ili_percent,39,2015-01-10,,5")])
    assert query_rounds(home, "before-2022-23") == [("2015-08-08", 5)]


@pytest.mark.parametrize("order", [1, -1])
def test_undated_table_with_the_latest_week_takes_precedence(home, tmp_path, order):
    older = write_csv(tmp_path / "older.csv", "ili_percent,39,2015-01-10,,5")
    newer = write_csv(tmp_path / "newer.csv", "ili_percent,39,2015-01-10,,4", "ili_percent,39,2015-01-17,,6")
    ingest(home, [older, newer][::order])
    assert query_values(home, signal="ili_percent") == {("39", "2015-01-10"): 4, ("39", "2015-01-17"): 6}


# The last week of 2024-25, and timestamps on both sides of the deadlines that follow it.
WEEK, SEASON_ENDED = date(2025, 7, 26), datetime(2025, 7, 27, 4, tzinfo=UTC)
ROUNDS = [WEEK + timedelta(weeks=count) for count in range(1, 5)]
TIMESTAMPS = [
    CDC_DEADLINES.get_deadline(round_) + timedelta(seconds=offset_s)
    for round_ in ROUNDS[:3]
    for offset_s in (-9000, 0, 1)
]
STATEMENTS = st.dictionaries(
    st.tuples(st.sampled_from(["06", "39"]), st.sampled_from([None, *TIMESTAMPS])),
    st.tuples(st.sampled_from([None, 1, 2]), st.integers(0, 2)),
    min_size=4,
    max_size=14,
)


def find_known_release(statements, location, timestamp):
    """Return the release time and value known at `timestamp`."""
    times = [time for code, time in statements if code == location and time and time <= timestamp]
    if times:
        return max(times), statements[location, max(times)][0]
    return None, statements.get((location, None), [None])[0] if timestamp >= SEASON_ENDED else None


def compute_expected_vintages(statements):
    for location in ("06", "39"):
        last_time = last_value = None
        for round_ in ROUNDS:
            time, value = find_known_release(statements, location, CDC_DEADLINES.get_deadline(round_))
            if value != last_value or (value is not None and time and not last_time):
                yield location, round_, time, value
            last_time, last_value = time, value


@settings(max_examples=15)
@given(
    STATEMENTS, st.permutations(range(3)), st.sampled_from([SEASON_ENDED - timedelta(seconds=1), *TIMESTAMPS])
)
def test_the_sql_agrees_with_brute_force_in_any_order_of_ingest(statements, order, timestamp):
    with tempfile.TemporaryDirectory() as directory:
        home = Home(Path(directory))
        for file_index in order:
            rows = [
                f"flu_admissions,{location},{WEEK},{time or ''},{value or ''}"
                for (location, time), (value, file) in statements.items()
                if file == file_index
            ]
            if rows:
                ingest(home, [write_csv(home.root / f"{file_index}.csv", *rows)])
        vintages, known_values = (
            queries.query_vintages(home, "2024-25"),
            queries.query_as_of(home, timestamp, "flu_admissions"),
        )
    records = vintages.astype(object).where(vintages.notna(), None).itertuples()
    actual = [(row.location, row.round.date(), row.released, row.value) for row in records]
    assert actual == list(compute_expected_vintages(statements))
    expected = {location: find_known_release(statements, location, timestamp)[1] for location in ("06", "39")}
    assert dict(zip(known_values["location"], known_values["value"], strict=True)) == {
        location: value for location, value in expected.items() if value
    }


@pytest.mark.parametrize("falsify", [True, False])
def test_later_releases_do_not_change_earlier_rounds(world_home, home, falsify):
    round_, before = pd.Timestamp("2026-01-10"), read_store_files(world_home)

    def transform(rows):
        late = rows["released"] > CDC_DEADLINES.get_deadline(round_.date())
        return rows.assign(value=rows["value"].mask(late, rows["value"] * 2)) if falsify else rows[~late]

    copy_store(world_home, home, transform)
    original, changed = (queries.query_vintages(store_home, "2025-26") for store_home in (world_home, home))
    assert not original.equals(changed)
    early = [rows[rows["round"] <= round_].reset_index(drop=True) for rows in (original, changed)]
    assert len(early[0]) > 1000 and early[0].equals(early[1])
    assert read_store_files(world_home) == before and queries.is_synthetic(home)
