"""Files that are ingested again after a change, undated tables, and `--released`."""

from datetime import UTC, datetime, timedelta

import pytest

from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_models.errors import TapestryError
from tests.ingest_helpers import Clone, query_rows, query_values, run_cli, write_csv

NHSN = "weekendingdate,jurisdiction,totalconfflunewadm"
CALIFORNIA = ("06", "2024-01-06")


def ingest_rows(path, *rows, options=()):
    return run_cli("ingest", write_csv(path, *(f"flu_admissions,{row}" for row in rows)), *options)


def query_releases(home):
    query = "SELECT location, week_end, released::DATE, value::INTEGER FROM releases ORDER BY ALL"
    return [",".join(cell or "" for cell in row) for row in query_rows(home, query)]


FIRST, OTHER = "39,2026-01-03,2026-01-07,5", "06,2026-01-03,2026-01-07,8"
REVISED, CORRECTED = "39,2026-01-03,2026-01-14,6", "39,2026-01-03,2026-01-14,7"


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        pytest.param([[FIRST], [FIRST, REVISED], [FIRST, CORRECTED]], [FIRST, CORRECTED], id="growing"),
        pytest.param([[FIRST], [REVISED], [CORRECTED]], [FIRST, CORRECTED], id="overwritten"),
        pytest.param(
            [[FIRST, OTHER], [REVISED, OTHER], [CORRECTED, OTHER]], [FIRST, OTHER, CORRECTED], id="upsert"
        ),
        pytest.param(
            [[FIRST, "08,2026-01-03,2026-01-07,8"], [FIRST, OTHER]], [FIRST, OTHER], id="wrong location"
        ),
        pytest.param(
            [[FIRST], [FIRST, "08,2026-01-03,2026-01-14,6"], [FIRST, REVISED]],
            [FIRST, REVISED],
            id="wrong appended row",
        ),
        pytest.param([[FIRST, OTHER], [FIRST]], [FIRST], id="deleted row"),
        pytest.param([[FIRST], [OTHER]], [FIRST, OTHER], id="disjoint"),
        pytest.param([[REVISED], [CORRECTED], [REVISED]], [REVISED], id="reverted"),
        pytest.param(
            [[OTHER, REVISED], ["39,2026-01-03,2026-01-21,9", CORRECTED]],
            [OTHER, CORRECTED, "39,2026-01-03,2026-01-21,9"],
            id="rolling window",
        ),
    ],
)
def test_changed_file_keeps_earlier_releases_and_can_be_undone(home, tmp_path, versions, expected):
    for rows in versions:
        before = queries.hash_store(home)
        ingest_rows(tmp_path / "a.csv", *rows)
    assert query_releases(home) == sorted(expected)
    run_cli("undo")
    assert queries.hash_store(home) == before


def test_corrected_download_replaces_the_undated_copy_of_its_own_release_only(home, tmp_path):
    for released, value, expected in (("07", 30, 30), ("07", 3, 3), ("14", 3, 3), ("14", 4, 3)):
        path = write_csv(tmp_path / "nhsn.csv", f"2024-01-06,CA,{value}", header=NHSN)
        run_cli("ingest", path, "--released", f"2026-01-{released}")
        assert query_values(home, "2024-09-01") == {CALIFORNIA: expected}
    assert query_values(home, "2026-01-07") == {CALIFORNIA: 3} and query_values(home) == {CALIFORNIA: 4}


@pytest.mark.parametrize("name", ["a.csv", "b.csv"])
def test_field_case_39_released_dates_an_undated_table(home, tmp_path, name):
    ingest_rows(tmp_path / "a.csv", "CA,2024-01-06,,100")
    ingest_rows(
        tmp_path / name, "CA,2024-01-06,,999", "CA,2025-12-27,,7", options=["--released", "2026-01-05"]
    )
    assert query_values(home, "2024-09-01") == query_values(home, "2026-01-04") == {CALIFORNIA: 100}
    assert query_values(home, "2026-01-05") == {CALIFORNIA: 999, ("06", "2025-12-27"): 7}


@pytest.mark.parametrize("name", ["a.csv", "b.csv"])
def test_later_undated_table_is_known_from_its_ingest(home, tmp_path, name):
    ingest_rows(tmp_path / "a.csv", "CA,2024-01-06,,100")
    before = queries.query_vintages(home, "2023-24")
    rows = ("CA,2024-01-06,,999", "CA,2024-01-13,,7")
    assert "dated 2 rows at this ingest" in ingest_rows(tmp_path / name, *rows)
    assert "nothing new" in ingest_rows(tmp_path / name, *rows[::-1])
    earlier_day = f"{datetime.now(UTC) - timedelta(days=2):%Y-%m-%d}"
    assert query_values(home, "2024-09-01") == query_values(home, earlier_day) == {CALIFORNIA: 100}
    assert query_values(home) == {CALIFORNIA: 999, ("06", "2024-01-13"): 7}
    assert queries.query_vintages(home, "2023-24").query("round < @earlier_day").equals(before)
    ingest_rows(tmp_path / name, "CA,2024-01-06,,100", rows[1])
    assert query_values(home)[CALIFORNIA] == 100


def test_undated_revision_never_outranks_a_dated_release(home, tmp_path):
    ingest_rows(tmp_path / "a.csv", "CA,2024-01-06,,100", "CA,2024-01-06,2024-11-01,105")
    ingest_rows(tmp_path / "b.csv", "CA,2024-01-06,,999")
    assert query_values(home) == {CALIFORNIA: 105}


def test_download_does_not_replace_the_undated_history_of_a_table(home, tmp_path):
    ingest_rows(tmp_path / "a.csv", "CA,2024-01-06,,100")
    ingest(home, [write_csv(tmp_path / "nhsn.csv", "2024-01-06,CA,999", "2024-01-13,CA,7", header=NHSN)])
    assert query_values(home, "2024-09-01") == {CALIFORNIA: 100}


def test_first_history_of_a_series_and_season_is_known_from_the_end_of_that_season(home, tmp_path):
    halves = [
        write_csv(tmp_path / f"{day}.csv", f"flu_admissions,CA,{day},,1")
        for day in ("2023-12-30", "2024-01-06")
    ]
    ingest(home, halves)
    ingest_rows(tmp_path / "more.csv", "OH,2024-01-06,,1", "CA,2023-01-07,,1")
    assert [len(query_values(home, day)) for day in ("2024-07-27", "2024-07-28")] == [1, 4]


def test_released_is_refused_or_reported_where_it_does_not_apply(home, tmp_path):
    samples = write_csv(
        tmp_path / "samples.csv",
        "flu_wastewater,OH,a,2026-01-03,2026-01-07,1",
        header="signal,location,site,day,released,concentration",
    )
    table = write_csv(tmp_path / "a.csv", f"flu_admissions,{FIRST}")
    for source in (table, samples, str(Clone(tmp_path / "hub"))):
        with pytest.raises(TapestryError, match="--released does not apply"):
            run_cli("ingest", source, "--released", "2026-01-14")
    download = write_csv(tmp_path / "nhsn.csv", "2026-01-03,OH,6", header=NHSN)
    assert run_cli("ingest", table, download, "--released", "2026-01-14").count("was not applied") == 1
    assert query_releases(home) == [FIRST, REVISED]
