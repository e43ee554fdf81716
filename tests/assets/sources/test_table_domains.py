"""A department's own tables: the domain built from them, their releases, and the values of parents."""

from datetime import UTC, datetime, timedelta
from itertools import product

import numpy as np
import pandas as pd
import pytest

from tapestry_assets.assets.backtests import find_default_fold, load_artifacts
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.settings.domains import list_domain_names, read_domain
from tapestry_assets.sources import table_domain
from tapestry_assets.sources.as_of import query_as_of_day
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_assets.store.database import open_releases
from tapestry_assets.store.user_views import KEYED_VIEWS
from tapestry_models.data.archive import Archive
from tapestry_models.errors import TapestryError
from tests.ingest_helpers import query_rows, run_cli, write_csv

LAKES = """
name: lakes
timezone: America/Chicago
deadline: {offset_days: -3, time: "17:00"}
locations: locations.csv
targets:
  flu_visits: {unit: count, pathogen: flu}
group_columns: [age_group]
release_tables: [releases.csv]
"""
PLAIN = "name: lakes\ntargets: {visits: {unit: count}}\nrelease_tables: [releases.csv]\n"
LOCATIONS = "location,name,population,parent\n007,Athens,100,north\n=kent,,300,north\nNA,,600,state\n"
LOCATIONS += "north,,,state\nstate,,,\n"
RELEASES = """signal,location,age_group,week_end,released,value
flu_visits,007,0-17,2026-01-03,2026-01-07,1
flu_visits,=kent,0-17,2026-01-03,2026-01-07,2
flu_visits,NA,0-17,2026-01-03,2026-01-07,4
flu_visits,007,18+,2026-01-03,2026-01-07 17:30,8
flu_visits, ATHENS,0-17,2026-01-03,2026-01-14,11
flu_visits,7,0-17,2026-01-10,2026-01-14,20
flu_visits,NA,0-17,2026-01-10,2026-01-14,40
flu_visits,=KENT,0-17,2026-01-10,2026-01-21,30
"""


@pytest.fixture
def ingest_files(home, tmp_path):
    """Write a description with its tables, ingest it, and return the home of its domain."""

    def ingest_description(description=LAKES, releases=RELEASES, locations=LOCATIONS, **other_tables):
        for name, text in {"releases": releases, "locations": locations, **other_tables}.items():
            (tmp_path / f"{name}.csv").write_text(text)
        (tmp_path / "lakes.yaml").write_text(description)
        ingest(home, [tmp_path / "lakes.yaml"])
        return home.select_domain("lakes")

    return ingest_description


def query_values(home, day, location=None, signal="flu_visits"):
    return query_as_of_day(home, day, signal, location)["value"].tolist()


def test_domain_comes_from_the_description_the_locations_and_the_data(ingest_files):
    home = ingest_files()
    domain = read_domain(home)
    assert (domain.first_season, domain.has_release_history, domain.sums_children) == ("2025-26", True, True)
    assert query_rows(
        home, "SELECT location, name, population, parent FROM locations WHERE age_group = '18+'"
    ) == [
        ("007", "Athens", "100.0", "north"),
        ("north", "north", "400.0", "state"),
        ("state", "state", "1000.0", None),
    ]
    output = run_cli(
        "as-of", "2026-01-14", "--signal", "flu_visits", "--location", "=Kent", "--domain", "lakes"
    )
    assert output == "location,age_group,week_end,value\n'=kent,0-17,2026-01-03,2\n"
    query = "SELECT age_group, value FROM as_of('2026-01-08') WHERE location = 'state' ORDER BY ALL"
    assert query_rows(home, query) == [("0-17", "7.0"), ("18+", "8.0")]
    # 17:30 in Chicago is after the deadline of round 2026-01-10.
    assert query_rows(home, "SELECT DISTINCT round FROM vintages WHERE age_group = '18+'") == [
        ("2026-01-17",)
    ]


def test_parent_sums_its_children_once_all_have_reported(ingest_files):
    home = ingest_files()
    assert [query_values(home, f"2026-01-{day}", "state") for day in ("07", "14", "21")] == [
        [7, 8],
        [17, 8],
        [17, 90, 8],
    ]
    truth = queries.query_truth(home)
    assert truth[truth["location"] == "north / 0-17"]["value"].tolist() == [13, 50]


def test_later_releases_leave_a_parents_earlier_values_unchanged(ingest_files):
    later = "flu_visits,=kent,18+,2026-01-03,2026-01-28,100\nflu_visits,north,0-17,2026-01-10,2026-01-28,55\n"
    home = ingest_files(releases=f"{RELEASES}{later}flu_visits,007,0-17,2026-01-03,2026-02-04,\n")
    assert query_values(home, "2026-01-21", "north") == [13, 50, 8]
    assert query_values(home, "2026-02-04", "north") == [13, 55, 108]
    assert query_values(home, "2026-02-04", "state") == [17, 95, 108]


def test_parent_equals_a_direct_sum_at_each_release_of_its_children(ingest_files):
    rng, weeks = np.random.default_rng(0), pd.date_range("2026-01-03", periods=4, freq="7D")
    keys = product(("007", "=kent"), weeks, pd.date_range("2026-02-01", periods=12))
    rows = pd.DataFrame(keys, columns=["location", "week_end", "released"]).sample(frac=0.4, random_state=rng)
    rows["value"] = np.where(rng.random(len(rows)) < 0.2, np.nan, rng.integers(0, 99, len(rows)))
    home = ingest_files(f"{PLAIN}locations: locations.csv", rows.to_csv(index=False))
    expected = []
    for week, released in sorted(set(zip(rows["week_end"], rows["released"], strict=True))):
        known = rows[rows["released"] <= released].sort_values("released")
        started = known[known["week_end"] <= week].dropna()["location"].unique()
        values = (
            known[known["week_end"] == week].drop_duplicates("location", keep="last").set_index("location")
        )
        if len(started):
            expected.append(values["value"].reindex(started).sum(skipna=False))
    query = "SELECT value FROM cell_values WHERE location = 'north' ORDER BY week_end, known_from"
    with open_releases(home) as database:
        np.testing.assert_array_equal(database.sql(query).df()["value"], expected)
    assert 5 < np.isnan(expected).sum() < len(expected) - 5


def test_parents_rate_is_weighted_by_population_and_needs_it(ingest_files, tmp_path):
    home = ingest_files(LAKES.replace("count", "rate"))
    assert query_values(home, "2026-01-07", "state") == pytest.approx([3.1, 8])
    home = ingest_files(LAKES.replace("count", "rate"), locations=LOCATIONS.replace("600", ""))
    assert query_values(home, "2026-01-07", "state") == [8]  # NA has no rows for 18+.
    assert "such as 'NA', have no population" in run_cli("ingest", str(tmp_path / "lakes.yaml"))


def test_wide_table_with_its_own_column_names(ingest_files):
    description = """
        name: lakes
        targets: {flu: {unit: count}, RSV share: {unit: percent}}
        covariates: {temperature: {unit: celsius}}
        columns: {week_start: Week Of, location: County, released: Published, flu: Flu Visits}
        missing_values: ["<5"]
        release_tables: releases.csv
    """
    releases = """County,Week Of,Published,Flu Visits,rsv_share,Temperature,Total visits
        Ohio,01/05/2026,2026-01-21,12,1.5,-3,400
        Ohio,01/12/2026,2026-01-21,<5,2.5,,410
        ohio ,01/05/2026,2026-01-28,,1.75,,400
    """
    home = ingest_files(description, releases)
    assert read_domain(home).location_keys == ("Ohio",)
    assert query_rows(home, "SELECT signal, week_end, value FROM latest ORDER BY ALL") == [
        ("RSV share", "2026-01-11", "1.75"),
        ("RSV share", "2026-01-18", "2.5"),
        ("flu", "2026-01-11", "12.0"),
        ("temperature", "2026-01-11", "-3.0"),
    ]


def test_table_of_one_series_needs_only_a_week_and_a_value(ingest_files):
    home = ingest_files(PLAIN, "MMWR year,MMWR week,value\n2025,53,3\n")
    assert query_rows(home, "FROM latest") == [("visits", "lakes", "2026-01-03", "3.0")]


def test_each_ingest_of_a_table_with_no_release_times_is_a_release(ingest_files):
    header, start = "location,week_end,value\n", datetime.now(UTC)
    ingest_files(PLAIN, f"{header}a,2024-01-06,1\na,2024-01-13,2\na,2024-01-20,3\na,2098-01-04,\n")
    between = datetime.now(UTC)
    home = ingest_files(PLAIN, f"{header}a,2024-01-13,5\na,2024-01-20,\na,2024-01-27,4\n")
    times = (start, between, between + timedelta(hours=1))
    assert [queries.query_as_of(home, time, "visits")["value"].tolist() for time in times] == [
        [],
        [1, 2, 3],
        [1, 5, 4],
    ]
    assert (read_domain(home).first_season, read_domain(home).has_release_history) == ("2023-24", False)
    assert "nothing new" in run_cli("ingest", "--domain", "lakes")


def test_empty_release_column_is_undated_history_beside_dated_releases(ingest_files):
    header = "location,week_end,released,value\n"
    description = PLAIN.replace("[releases.csv]", "[history.csv, releases.csv]")
    home = ingest_files(
        description, f"{header}a,2026-01-03,2026-01-07,2\n", history=f"{header}a,2024-01-06,,1\n"
    )
    assert query_values(home, "2025-01-01", signal="visits") == [1]


def test_undo_and_redo_change_the_forecast_series(ingest_files, tmp_path):
    home = ingest_files(PLAIN, "location,week_end,value\nkent,2024-01-06,1\n")
    path = write_csv(
        tmp_path / "more.csv", "athens,2024-01-06,2", "KENT,2024-01-13,2", header="location,week_end,value"
    )
    masks = []
    for command in (("ingest", path), ("undo",), ("redo",)):
        run_cli(*command, "--domain", "lakes")
        masks.append(read_domain(home).is_forecast[0].tolist())
    assert read_domain(home).location_keys == ("athens", "kent")
    assert masks == [[True, True], [False, True], [True, True]]


def test_new_and_similar_names_are_reported(ingest_files, tmp_path):
    home = ingest_files(PLAIN, "location,week_end,value\nSt\u00a0Mary,2024-01-06,1\n")
    path = write_csv(tmp_path / "more.csv", "St. Mary,2024-01-13,2", header="location,week_end,value")
    assert ingest(home, [path])[0].notes == [
        "1 name(s) are new to this domain: location 'St. Mary'",
        "Warning: 'St Mary' and 'St. Mary' are stored as different values of location.",
    ]


def test_covariate_with_no_group_applies_to_every_group(ingest_files):
    description = LAKES.replace("[releases.csv]", "[search.csv, releases.csv]") + "covariates: {search: {}}"
    search = (
        "location,week_end,released,search\nAthens,2026-01-03,2026-01-05,0.5\nOhio,2026-01-03,2026-01-05,1\n"
    )
    home = ingest_files(description, search=search)
    assert query_rows(
        home, "SELECT location, age_group FROM latest WHERE signal = 'search' ORDER BY ALL"
    ) == [
        ("007", "0-17"),
        ("007", "18+"),
    ]


def test_declared_covariate_without_data_is_noted(ingest_files):
    description = LAKES.replace("[releases.csv]", "[search.csv, releases.csv]")
    search = "location,week_end,released,search\nAthens,2026-01-03,2026-01-05,0.5\n"
    home = ingest_files(description + "covariates: {search: {}, weather: {}}", search=search)
    (inputs,) = load_artifacts(build_graph(home), [AssetPartition("round_inputs", "2025-26")])
    assert [note for note in inputs.manifest.notes if "covariate" in note] == [
        "The covariate weather is declared, but has no data up to this season."
    ]


def test_signals_yaml_declares_a_covariate_of_cdc(home, tmp_path):
    path = write_csv(tmp_path / "a.csv", "Search_Trend,OH,2026-01-03,2026-01-05,-0.5")
    with pytest.raises(TapestryError, match=r"Unknown signal.*`Search_Trend: {unit: index}`.*signals\.yaml"):
        ingest(home, [path])
    home.signals.write_text("search_trend: {unit: index}")
    ingest(home, [path])
    assert [query_values(home, day, "39", "search_trend") for day in ("2026-01-04", "2026-01-05")] == [
        [],
        [-0.5],
    ]
    domain = read_domain(home)
    panel = Archive.from_vintages(queries.query_vintages(home, "2025-26"), domain).panel(900)
    assert (
        panel["search_trend"][
            domain.get_week_index(datetime(2026, 1, 3).date()), domain.location_indices["39"]
        ]
        == -0.5
    )
    home.signals.write_text("flu_ed: {unit: index}")
    with pytest.raises(TapestryError, match="'flu_ed' is a built-in signal"):
        read_domain(home)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"locations": LOCATIONS.replace("state,,,\n", "state,,,007\n")}, "cycle: 007 > north > state > 007"),
        ({"locations": LOCATIONS.replace("600,state", "600,stat")}, "line 4: Unknown parent 'stat'"),
        ({"locations": f"{LOCATIONS}North,,,\n"}, "line 7: location 'North' is listed twice"),
        ({"locations": LOCATIONS.replace("600", "-1")}, "line 4: Invalid population -1"),
        ({"releases": RELEASES.replace("=KENT", "Kansas")}, "line 9: Unknown location 'Kansas'"),
        ({"releases": RELEASES.replace("18+", "")}, "line 5: Invalid age_group ''"),
        ({"releases": RELEASES.replace("age_group", "age")}, "has no column 'age_group'"),
        ({"releases": RELEASES.replace("01-10,2026-01-21", "01-11,2026-01-21")}, "line 9: .*not a Saturday"),
        (
            {"releases": RELEASES.replace("flu_visits,7", "rsv,7")},
            "line 7: Unknown signal 'rsv'.*`covariates`",
        ),
        ({"description": LAKES.replace("count", "proportion")}, "line 3: .*share above 1"),
        ({"description": LAKES.replace("group_columns: [age_group]", "")}, "'age_group' .*`group_columns`"),
        ({"description": f"{LAKES}columns: {{released: issued}}"}, "columns.released: .*'issued'"),
        (
            {
                "description": f"{PLAIN}covariates: {{search: {{}}}}",
                "releases": "week_end,value\n2026-01-03,1",
            },
            "which of visits, search it holds",
        ),
        (
            {"description": PLAIN, "releases": "week_end,issued,value\n2026-01-03,a,1\n2026-01-03,b,2\n"},
            r"line 2: .*conflict.*further column \(issued\)",
        ),
    ],
)
def test_invalid_input_is_refused_and_stores_nothing(home, ingest_files, files, message):
    with pytest.raises(TapestryError, match=message):
        ingest_files(**files)
    assert list_domain_names(home) == ["cdc"]


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_SERIES", "8 series .*the limit is 7"), ("MAX_ROWS", "over 7 rows")]
)
def test_domain_over_a_limit_is_refused(ingest_files, monkeypatch, limit, message):
    monkeypatch.setattr(table_domain, limit, 7)
    with pytest.raises(TapestryError, match=message):
        ingest_files()


def test_sql_lists_only_the_documented_views(home):
    assert [name for (name,) in query_rows(home, "SHOW TABLES")] == sorted(
        ["calendar", "locations", *KEYED_VIEWS]
    )


@pytest.mark.parametrize(("week_count", "expected"), [(2, "2024-25"), (9, "2024-25"), (10, "2025-26")])
def test_default_season_has_eight_weeks_of_truth(ingest_files, week_count, expected):
    rows = "".join(f"2025,{week},3\n" for week in range(21, 29 + week_count))
    assert find_default_fold(ingest_files(PLAIN, f"MMWR year,MMWR week,value\n{rows}")) == expected
