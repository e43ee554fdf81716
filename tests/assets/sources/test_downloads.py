"""CDC's download formats."""

import json
from datetime import UTC, datetime

import pytest

from tapestry_assets.sources.ingest import ingest
from tapestry_models.errors import TapestryError
from tests.ingest_helpers import query_values, run_cli, write_csv

NHSN = "weekendingdate,jurisdiction,totalconfflunewadm"
ILINET = "A TITLE\nREGION TYPE,REGION,YEAR,WEEK,% WEIGHTED ILI,%UNWEIGHTED ILI,ILITOTAL,TOTAL PATIENTS"
LABORATORIES = '"A title, with a comma"\nREGION TYPE,REGION,YEAR,WEEK,PERCENT POSITIVE'


def test_field_case_02_regions_are_reported_and_never_added(home, tmp_path):
    rows = [f"2026-01-10,{cells}" for cells in ("VT,4", "NH,7", "Region 1,60", "GU,1", "USA,900")]
    output = run_cli("ingest", write_csv(tmp_path / "nhsn.csv", *rows, header=NHSN))
    assert query_values(home) == {("50", "2026-01-10"): 4, ("33", "2026-01-10"): 7, ("US", "2026-01-10"): 900}
    assert "dropped 2 rows" in output and "GU, Region 1" in output


def test_field_case_04_percentages_become_shares_by_source(home, tmp_path):
    row = {"week_end": "2026-01-10T00:00:00.000", "geography": "United States", "percent_visits_rsv": "0.6"}
    (tmp_path / "nssp.json").write_text(json.dumps([row | {"county": "All"}, row | {"county": "Lincoln"}]))
    ingest(
        home, [tmp_path / "nssp.json", write_csv(tmp_path / "a.csv", "rsv_ed,39,2026-01-10,2026-01-14,0.6")]
    )
    assert query_values(home, signal="rsv_ed") == {("US", "2026-01-10"): 0.006, ("39", "2026-01-10"): 0.6}


def test_field_case_08_week_53_is_stored(home, tmp_path):
    rows = ("States,Ohio,2025,52,1", "States,Ohio,2025,53,2", "States,Ohio,2026,1,3", "States,Utah,2026,1,X")
    ingest(home, [write_csv(tmp_path / "labs.csv", *rows, header=LABORATORIES)])
    weeks = {("39", "2025-12-27"): 1, ("39", "2026-01-03"): 2, ("39", "2026-01-10"): 3}
    assert query_values(home, signal="flu_positivity") == weeks
    with pytest.raises(TapestryError, match="line 3: Invalid MMWR week 53 of year 2024"):
        ingest(home, [write_csv(tmp_path / "bad.csv", "States,Ohio,2024,53,1", header=LABORATORIES)])


def test_export_with_display_names_and_thousands_separators_loads(home, tmp_path):
    header = "Week Ending Date,Geographic aggregation,Total COVID-19 Admissions,Total Influenza Admissions"
    ingest(home, [write_csv(tmp_path / "export.csv", '01/10/2026,USA,"9,100","29,876"', header=header)])
    assert query_values(home) == {("US", "2026-01-10"): 29876}
    assert query_values(home, signal="covid_admissions") == {("US", "2026-01-10"): 9100}


def test_ilinet_weights_the_nation_and_pools_new_york(home, tmp_path):
    rows = ("National,X,2026,1,5,6,1,1", "States,New York,2026,1,X,1,10,1000")
    rows += ("States,New York City,2026,1,X,5,150,3000", "States,Utah,2026,1,X,0,0,0")
    ingest(home, [write_csv(tmp_path / "ILINet.csv", *rows, header=ILINET)])
    assert query_values(home, signal="ili_percent") == {("US", "2026-01-10"): 5, ("36", "2026-01-10"): 4}


def test_download_is_known_from_its_release_time_and_old_weeks_are_undated(home, tmp_path):
    path = write_csv(tmp_path / "nhsn.csv", "2023-01-07,OH,3", "2026-01-10,OH,5", header=NHSN)
    run_cli("ingest", path, "--released", "2026-01-16")
    assert query_values(home, "2026-01-15") == {("39", "2023-01-07"): 3}
    assert query_values(home, "2026-01-16") == {("39", "2023-01-07"): 3, ("39", "2026-01-10"): 5}
    revised = write_csv(tmp_path / "later.csv", "2023-01-07,OH,4", "2026-01-17,OH,6", header=NHSN)
    ingest(home, [revised], datetime(2026, 1, 23, tzinfo=UTC))
    assert (
        query_values(home, "2026-01-15") == {("39", "2023-01-07"): 3}
        and query_values(home)["39", "2023-01-07"] == 4
    )


@pytest.mark.parametrize("order", [1, -1])
def test_old_download_does_not_override_a_newer_release(home, tmp_path, order):
    old = write_csv(tmp_path / "old.csv", "2026-01-03,OH,1", "2026-01-10,OH,80", header=NHSN)
    newer = write_csv(tmp_path / "newer.csv", "flu_admissions,39,2026-01-10,2026-01-21,95")
    for path in (old, newer)[::order]:
        ingest(home, [path])
    assert query_values(home) == {("39", "2026-01-03"): 1, ("39", "2026-01-10"): 95}
    assert "nothing new" in run_cli("ingest", old)
