"""Refusals of a user's file, and the options that override them."""

import json
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest

from tapestry_assets.sources.ingest import ingest
from tapestry_models.errors import TapestryError
from tapestry_models.places import PLACES
from tests.ingest_helpers import HEADER, query_rows, query_values, run_cli, write_csv

ROW = "flu_admissions,CA,2026-01-10,2026-01-14,15"
NHSN = "weekendingdate,jurisdiction,totalconfflunewadm"


def write_weeks(path, signal, first_week, values, released="2026-06-03"):
    weeks = (date(2025, 1, 4) + timedelta(weeks=first_week + index) for index in range(len(values)))
    return write_csv(
        path, *(f"{signal},US,{week},{released},{value}" for week, value in zip(weeks, values, strict=True))
    )


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *[("age_group", "65+"), ("AgeGroup", "3"), ("Sex", "F"), ("county_fips", "06037"), ("fips", "06037")],
        *[("population", "adults"), ("Altersgruppe", "senior"), ("region", "North"), ("tier", "2")],
    ],
)
def test_field_case_36_possible_stratum_is_refused(home, tmp_path, column, value):
    rows = ("flu_admissions,TX,2026-01-10,2026-01-14,9,All", f"{ROW},{value}")
    path = write_csv(tmp_path / "a.csv", *rows, header=f"{HEADER},{column}")
    with pytest.raises(TapestryError, match=f"line 3: column '{column}'.*--ignore-column '{column}'"):
        ingest(home, [path])
    assert query_values(home) == {}
    assert "no effect" not in run_cli("ingest", path, "--ignore-column", column.upper())
    assert len(query_values(home)) == 2


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *[("notes", "65+ late"), ("Comment", "caf\xe9"), ("age_group", "all"), ("sex", ""), ("", "1")],
        *[("location_name", "California"), ("weekly_rate", "0.04"), ("population", "39431263")],
        *[("source", "NHSN"), ("fips", "06"), ("downloaded", "2026-01-15")],
    ],
)
def test_other_columns_are_ignored(home, tmp_path, column, value):
    (tmp_path / "a.csv").write_text(f"{HEADER},{column}\n{ROW},{value}\n", "cp1252")
    ingest(home, [tmp_path / "a.csv"])
    assert query_values(home) == {("06", "2026-01-10"): 15}


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_stratum_in_a_download_is_refused_but_counts_by_age_are_not(home, tmp_path, suffix):
    row = {"weekendingdate": "2026-01-10", "jurisdiction": "CA", "totalconfflunewadm": 15}
    row |= {"respseason": "2025-2026", "Admissions, age 65-74": 4, "numconfflunewadmunk": 2}
    path = tmp_path / f"a.{suffix}"

    def write_row(row):
        frame = pd.DataFrame([row])
        writers = {"csv": lambda: frame.to_csv().encode(), "json": lambda: json.dumps([row]).encode()}
        path.write_bytes(writers.get(suffix, frame.to_parquet)())

    write_row(row | {"age_group": "65+"})
    with pytest.raises(TapestryError, match=r"column 'age_group' has the value '65\+'"):
        ingest(home, [path])
    write_row(row)
    ingest(home, [path])
    assert query_values(home) == {("06", "2026-01-10"): 15}


@pytest.mark.parametrize(
    ("first_week", "value", "message"),
    [
        (50, 0.4, "100 times the stored values of the same weeks"),
        (50, 0.00004, "1/100 of the stored values of the same weeks"),
        (60, 0.4, "100 times the stored values of the adjoining weeks"),
        (-4, 0.00004, "1/100 of the stored values of the adjoining weeks"),
        (68, 0.4, "100 times the stored maximum"),
    ],
)
def test_field_case_37_other_scale_is_refused_with_the_ratio(home, tmp_path, first_week, value, message):
    ingest(home, [write_weeks(tmp_path / "a.csv", "rsv_ed", 0, [0.004] * 60)])
    path = write_weeks(tmp_path / "b.csv", "rsv_ed", first_week, [value] * 4, "2026-06-10")
    with pytest.raises(TapestryError, match=rf"b.csv, line \d: .*rsv_ed is {message}.*--allow-scale-change"):
        ingest(home, [path])
    assert set(query_values(home, signal="rsv_ed").values()) == {0.004}
    assert "no effect" not in run_cli("ingest", path, "--allow-scale-change")
    assert set(query_values(home, signal="rsv_ed").values()) == {0.004, value}


@pytest.mark.parametrize("week", ["2026-01-03", "2026-01-10"])
def test_rates_for_counts_are_refused(home, tmp_path, week):
    counts = [f"2026-01-03,{place.code},{place.population // 10_000}" for place in PLACES]
    ingest(home, [write_csv(tmp_path / "counts.csv", *counts, header=NHSN)])
    rates = [f"flu_admissions,{place.code},{week},2026-01-14,10" for place in PLACES]
    with pytest.raises(TapestryError, match=r"flu_admissions is 1/4\d of the stored"):
        ingest(home, [write_csv(tmp_path / "rates.csv", *rates)])


@pytest.mark.parametrize(
    ("stored", "first_week", "values"),
    [
        (100, 4, [250, 600, 1400, 3000]),  # Fast growth.
        (100, 0, [100, 100, 100_000, 100]),  # One typo.
        (100, 0, [0, 0, 0, 0]),
        (1, 0, [9, 8, 12, 7]),  # Small counts.
    ],
)
def test_changes_that_are_not_a_scale_are_stored(home, tmp_path, stored, first_week, values):
    ingest(home, [write_weeks(tmp_path / "a.csv", "flu_admissions", 0, [stored] * 4)])
    ingest(home, [write_weeks(tmp_path / "b.csv", "flu_admissions", first_week, values, "2026-06-10")])
    assert list(query_values(home).values())[-4:] == values


@pytest.mark.parametrize(
    ("header", "row", "options", "message"),
    [
        (HEADER, "flu_admissions,CA,2026-01-10,2062-01-14,15", (), "line 2: released 2062-01-14"),
        (HEADER, "flu_admissions,CA,2062-01-14,,15", (), "line 2: week_end 2062-01-14"),
        (NHSN, "2026-01-10,CA,15", ("--released", "2062-01-14"), "--released 2062-01-14"),
        ("region type,region,year,week,percent positive", "States,Ohio,2062,2,1", (), "line 2: week_end"),
    ],
)
def test_field_case_38_future_date_is_refused(home, tmp_path, header, row, options, message):
    arguments = ("ingest", write_csv(tmp_path / "a.csv", row, header=header), *options)
    with pytest.raises(TapestryError, match=f"{message}.* is in the future.*--allow-future"):
        run_cli(*arguments)
    assert query_rows(home, "FROM releases") == []
    assert "no effect" not in run_cli(*arguments, "--allow-future")
    assert len(query_rows(home, "FROM releases")) == 1


def test_todays_date_is_not_in_the_future(home, tmp_path):
    ingest(home, [write_csv(tmp_path / "a.csv", f"flu_admissions,CA,2026-01-10,{datetime.now(UTC):%F},15")])
    assert len(query_values(home)) == 1


@pytest.mark.parametrize(
    ("text", "timezone", "expected"),
    [
        ("1/14/2026 11:45 PM", "UTC", "2026-01-14 23:45:00+00"),
        ("2026-01-14 18:01", "Pacific/Honolulu", "2026-01-15 04:01:00+00"),
        ("2026-01-15 03:00", "america/new_york", "2026-01-15 08:00:00+00"),
        ("2025-12-29 21:00", "US/Pacific", "2025-12-30 05:00:00+00"),  # A moved deadline.
    ],
)
def test_field_case_40_time_whose_zone_decides_the_round_is_refused(home, tmp_path, text, timezone, expected):
    path = write_csv(tmp_path / "a.csv", f"flu_admissions,CA,2025-12-20,{text},15")
    download = write_csv(tmp_path / "b.csv", "2025-12-20,TX,15", header=NHSN)
    with pytest.raises(TapestryError, match=r"line 2: .*no time zone.*--timezone"):
        ingest(home, [path])
    with pytest.raises(TapestryError, match=r"no time zone.*--timezone"):
        run_cli("ingest", download, "--released", text)
    run_cli("ingest", path, "--timezone", timezone)
    run_cli("ingest", download, "--released", text, "--timezone", timezone)
    assert query_rows(home, "SELECT released FROM releases") == [(expected,)] * 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2026-01-14 18:00", "2026-01-14 23:00:00+00"), ("2026-01-15 04:01", "2026-01-15 09:01:00+00")],
)
def test_time_with_one_round_in_all_zones_is_eastern(home, tmp_path, text, expected):
    ingest(home, [write_csv(tmp_path / "a.csv", f"flu_admissions,CA,2026-01-10,{text},15")])
    assert query_rows(home, "SELECT released FROM releases") == [(expected,)]


def test_options_without_effect_are_reported(home, tmp_path):
    options = ["--allow-future", "--allow-scale-change", "--trust-commit-times"]
    valued_options = {"--timezone": "UTC", "--hub": "rsv", "--ignore-column": "age"}
    arguments = [*options, *(f"{option}={value}" for option, value in valued_options.items())]
    lines = run_cli("ingest", write_csv(tmp_path / "a.csv", ROW), *arguments).splitlines()
    assert {line.split()[1] for line in lines if "had no effect" in line} == {*options, *valued_options}
    with pytest.raises(TapestryError, match="Unknown time zone 'EST'"):
        run_cli("ingest", str(tmp_path / "a.csv"), "--timezone", "EST")
