"""`tapestry init` on the layouts that departments have."""

from pathlib import Path

import pytest

from tapestry_assets.settings.yaml_files import read_yaml
from tapestry_assets.sources.drafts import write_draft
from tapestry_assets.sources.ingest import ingest
from tapestry_models.errors import TapestryError
from tests.ingest_helpers import query_rows, run_cli

LONG = """Weekly surveillance, provisional

Week Ending;County Name;FIPS;Sex;Disease;Cases;Report Date;Notes
01/03/2026;Kent;001;F;Influenza A;<5;01/16/2026;
01/03/2026;Kent;001;M;Influenza A;12;01/09/2026;late
01/03/2026;Kent;001;F;RSV;7;01/09/2026;
01/10/2026;Kent;001;M;RSV;8;01/16/2026;
01/10/2026;Kent;001;F;rsv;9;01/16/2026;
01/10/2026;Lake;003;F;RSV;3;01/16/2026;
"""
WIDE = """,hospital id,Week of,Hospital admissions,% ILI,Temperature,Population,Visit type
0,7,2026-01-05,12,1.5,-3,900,ED
1,7,2026-01-12,14,2.5,1,900,ED
"""


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("table", "expected", "value_sum"),
    [
        (
            LONG,
            {
                "deadline": {"offset_days": -1, "time": "23:00"},
                "targets": {
                    "Influenza A": {"unit": "count", "pathogen": "flu"},
                    "RSV": {"unit": "count", "pathogen": "rsv"},
                },
                "group_columns": ["sex"],
                "columns": {
                    "week_end": "Week Ending",
                    "released": "Report Date",
                    "location": "County Name",
                    "signal": "Disease",
                    "value": "Cases",
                },
                "missing_values": ["<5"],
            },
            39,
        ),
        (
            WIDE,
            {
                "targets": {
                    "hospital_admissions": {"unit": "count"},
                    "percent_ili": {"unit": "percent", "pathogen": "flu"},
                },
                "covariates": {"temperature": {"unit": "index"}},
                "columns": {"percent_ili": "% ILI", "week_start": "Week of", "location": "hospital id"},
                "ignore_columns": ["Visit type"],
            },
            28,
        ),
        (
            "year,week,value\n2025,52,0.25\n2025,53,0.5\n",
            {"targets": {"value": {"unit": "proportion"}}},
            0.75,
        ),
    ],
)
def test_draft_describes_its_table_and_can_be_ingested(home, table, expected, value_sum):
    Path("2026 Report.csv").write_text(table)
    draft = write_draft("2026 Report.csv", Path("settings/domain.yaml"))
    content = read_yaml(draft.path)
    assert {key: content.get(key) for key in expected} == expected
    ingest(home, [draft.path])
    ((total,),) = query_rows(home.select_domain("report-table"), "SELECT sum(value) FROM latest")
    assert float(total) == value_sum


def test_init_states_its_assumptions_and_never_overwrites():
    Path("visits.csv").write_text(WIDE)
    output = run_cli("init", "visits.csv")
    assert "no release times" in output and "Thursday at 23:00 in America/New_York" in output
    Path("visits.yaml").write_text("edited")
    with pytest.raises(TapestryError, match=r"visits\.yaml exists"):
        run_cli("init", "visits.csv")
    assert Path("visits.yaml").read_text() == "edited"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("date,cases\n2026-01-01,1\n2026-01-02,2\n", "sum daily rows by week"),
        ("date,cases\n2026-01-03,1\n2026-01-10,2\n2026-01-17,about 3\n", "line 4: Invalid number 'about 3'"),
        ("Week Ending,cases\n46025,1\n", "line 2: Invalid date '46025'"),
    ],
)
def test_table_that_cannot_be_described_is_refused(table, message):
    Path("visits.csv").write_text(table)
    with pytest.raises(TapestryError, match=message):
        write_draft("visits.csv")


def test_table_with_no_location_column_ignores_a_table_of_locations(home):
    Path("clinic.csv").write_text("week_end,visits\n2026-01-03,1\n2026-01-10,2\n")
    Path("locations.csv").write_text("location\nKent\n")
    ingest(home, [write_draft("clinic.csv").path])
    assert query_rows(home.select_domain("clinic"), "SELECT DISTINCT location FROM latest") == [("clinic",)]
