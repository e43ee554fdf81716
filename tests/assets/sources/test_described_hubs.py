import io
import json
import shutil
from datetime import UTC, date, datetime

import pandas as pd
import pytest

from tapestry_assets.settings.domains import list_domain_names, read_domain
from tapestry_assets.sources.hub_drafts import draft_hub_description
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store.deadlines import load_deadlines
from tapestry_assets.store.queries import query_hub_forecasts, read_hub_config
from tapestry_models.data.domain import Location, Target
from tapestry_models.errors import TapestryError
from tests.described_hubs import (
    CASES_FILE,
    LEVELS,
    ROUNDS,
    build_block,
    build_cases,
    build_config,
    build_csv,
    build_forecasts,
    build_task,
    create_hub,
    write_description,
)
from tests.ingest_helpers import query_rows, run_cli

CASES = build_cases("cases,AT,2024-12-29,5", "cases,Zürich,2024-12-29,7")


@pytest.fixture
def alpine(home):
    return home.select_domain("alpine")


@pytest.fixture(scope="module")
def hub_directory(tmp_path_factory):
    """A directory whose `hub` has one release and one forecast. Tests only read it."""
    directory = tmp_path_factory.mktemp("alpine")
    create_hub(directory, CASES | build_forecasts())
    return directory


def read_domain_files(home):
    return {path: path.read_bytes() for path in home.domains.rglob("[!.]*") if path.is_file()}


def list_releases(home):
    query = "SELECT signal, location, week_end, released::DATE, value FROM releases ORDER BY ALL"
    return [(*row[:-1], float(row[-1])) for row in query_rows(home, query)]


def list_forecasts(home):
    return query_hub_forecasts(home, "2024-25")[["signal", "location", "horizon", "q0.5"]].values.tolist()


def test_commits_are_releases_and_the_config_gives_the_domain(home, alpine, tmp_path):
    skipped = [
        build_task("daily", metadata={"time_unit": "day"}),
        build_task("peak", metadata={"is_step_ahead": False}),
        build_task("mean only", levels=None),
        build_task("coarse", levels=[0.1, 0.5, 0.9]),
        build_task("unobserved"),
    ]
    locations = build_csv(
        "location,location_name,population,state", "AT,Austria,9000000,Austria", "Zürich,,NA,Austria"
    )
    old_layout = {CASES_FILE: build_csv("location,date,oracle_value", "AT,2024-12-29,5")}
    hub = create_hub(tmp_path, build_config(build_task(), *skipped) | old_layout | build_forecasts())
    hub.commit("2025-01-10T12:00Z", build_cases("cases,AT,2024-12-29,6", "cases,XX,2025-01-05,1"))
    hub.commit("2025-01-11T12:00Z", {"auxiliary-data/locations.csv": locations})

    (summary,) = ingest(home, [write_description(tmp_path)])

    domain = read_domain(alpine)
    assert domain.targets == (Target("cases", "count"),)
    assert domain.locations == (Location("AT", "Austria", population=9e6), Location("Zürich", parent="AT"))
    assert (domain.levels, domain.first_season) == (tuple(LEVELS), "2024-25")
    assert domain.deadlines.get_deadline(date(2025, 1, 8)) == datetime(2025, 1, 8, 22, 59, tzinfo=UTC)
    assert list_releases(alpine) == [
        ("cases", "AT", "2024-12-29", "2025-01-03", 5),
        ("cases", "AT", "2024-12-29", "2025-01-10", 6),
    ]
    assert list_forecasts(alpine) == [["cases", "AT", 1, 10]]
    assert {note.split("'")[1] for note in summary.notes} == {
        "daily",
        "peak",
        "mean only",
        "coarse",
        "unobserved",
    }
    assert "nothing new" in run_cli("ingest", "--domain", "alpine")
    hub.commit("2025-01-17T12:00Z", build_cases("cases,Zürich,2025-01-12,8"))
    assert "recorded as ingest 2 of domain alpine" in run_cli("ingest", str(hub))
    assert "tapestry redo 2 --domain alpine" in run_cli("undo", "--domain", "alpine")


def test_a_partitioned_time_series_with_groups_numeric_codes_and_other_column_names(home, alpine, tmp_path):
    task_ids = {"target": None, "horizon": None, "location": None, "target_end_date": None}
    task = build_task(**task_ids, weeks_ahead=[1, 2], region=["06", "48"], age_group=["0-17", "18+"])
    files = build_config(task) | {"hub-config/target-data.json": json.dumps({"date_col": "sunday"})}
    for as_of, value in (("2025-01-01", 3), ("2025-01-02", 4)):
        rows = pd.DataFrame(
            {"sunday": [date(2024, 12, 29)], "region": 6, "age_group": "18+", "observation": value}
        )
        files[f"target-data/time-series/as_of={as_of}/part-0.parquet"] = rows.to_parquet()
    columns = {"target": None, "location": None, "target_end_date": None, "region": "48", "age_group": "0-17"}
    ((path, text),) = build_forecasts(**columns).items()
    forecasts, arrow_file = (
        pd.read_csv(io.StringIO(text)).rename(columns={"horizon": "weeks_ahead"}),
        io.BytesIO(),
    )
    forecasts.to_feather(arrow_file)
    create_hub(tmp_path, files | {path.replace(".csv", ".arrow"): arrow_file.getvalue()})

    ingest(home, [write_description(tmp_path, target_data=None, horizons=None, deadline=None)])

    domain = read_domain(alpine)
    assert (domain.group_columns, domain.horizons, domain.deadlines.offset_days) == (
        ("age_group",),
        (1, 2),
        0,
    )
    assert list_releases(alpine) == [
        ("cases", "06", "2024-12-29", "2025-01-01", 3),
        ("cases", "06", "2024-12-29", "2025-01-02", 4),
    ]
    assert query_rows(alpine, "SELECT DISTINCT age_group FROM releases") == [("18+",)]
    assert list_forecasts(alpine) == [["cases", "48 / 0-17", 1, 10]]


def test_a_wide_file_two_target_keys_and_no_location_or_horizon_column(home, alpine, tmp_path):
    keys = {"disease": "rsv", "outcome": "positivity"}
    metadata = {"target_keys": keys, "target_units": "percentage"}
    task = build_task(
        "rsv pct",
        metadata=metadata,
        target=None,
        location=None,
        horizon=None,
        disease=["rsv"],
        outcome=["positivity"],
    )
    config = build_config(task)
    tasks = json.loads(config["hub-config/tasks.json"])
    tasks["$defs"] = {"rounds": task["task_ids"]["origin_date"]}
    tasks["rounds"][0]["model_tasks"][0]["task_ids"]["origin_date"] = {"$ref": "#/$defs/rounds"}
    forecasts = build_forecasts(horizon=2, target=None, location=None, **keys)
    forecasts = {
        path: pd.read_csv(io.StringIO(text)).drop(columns="horizon").to_csv(index=False)
        for path, text in forecasts.items()
    }
    wide = build_csv("time_value,scope,rsv_positive", "2024-12-23,nation,2.5", "2024-12-23,city,9")
    create_hub(
        tmp_path, forecasts | {"hub-config/tasks.json": json.dumps(tasks), "target-data/2024/wide.csv": wide}
    )
    settings = {
        "files": "target-data/*/wide.csv",
        "targets": {"rsv pct": "rsv_positive"},
        "filters": {"scope": "nation"},
        "date_offset_days": 6,
    }

    ingest(home, [write_description(tmp_path, target_data=settings)])

    assert read_domain(alpine).targets == (Target("rsv pct", "percent", "rsv"),)
    assert list_releases(alpine) == [("rsv pct", "all", "2024-12-29", "2025-01-03", 2.5)]
    assert list_forecasts(alpine) == [["rsv pct", "all", 2, 10]]
    assert "$ref" not in read_hub_config(alpine, "alpine")["tasks.json"]


def test_an_earlier_seasons_codes_are_not_matched_with_current_ones(home, alpine, tmp_path):
    blocks = [build_block(build_task(origin_date=["2024-01-10"], location=["at"])), build_block(build_task())]
    hub = create_hub(tmp_path, build_config(blocks=blocks) | build_cases("cases,at,2024-12-29,0.5"))
    hub.commit("2025-01-10T12:00Z", build_cases("cases,AT,2024-12-29,5"))
    ingest(home, [write_description(tmp_path)])
    assert list_releases(alpine) == [("cases", "AT", "2024-12-29", "2025-01-10", 5)]
    assert read_domain(alpine).first_season == "2024-25"


def test_a_later_release_does_not_change_the_inferred_unit(home, alpine, tmp_path):
    create_hub(tmp_path, CASES).commit("2025-01-10T12:00Z", build_cases("cases,AT,2024-12-29,5.5"))
    ingest(home, [write_description(tmp_path)])
    assert read_domain(alpine).targets[0].unit == "count"


def test_each_ingest_of_a_directory_with_no_history_is_a_release(home, alpine, hub_directory, tmp_path):
    shutil.copytree(hub_directory / "hub", tmp_path / "hub", ignore=shutil.ignore_patterns(".git"))
    description = write_description(tmp_path)
    for value in (5, 6, 6, 5):
        (tmp_path / "hub" / CASES_FILE).write_text(build_cases(f"cases,AT,2024-12-29,{value}")[CASES_FILE])
        ingest(home, [description])
    query = "SELECT value FROM releases WHERE released > now() - INTERVAL 1 HOUR ORDER BY released"
    assert query_rows(alpine, query) == [("5.0",), ("6.0",), ("5.0",)]
    assert not read_domain(alpine).has_release_history
    assert not (tmp_path / "hub" / ".git").exists()


def test_a_hub_given_by_url(home, alpine, hub_directory, tmp_path):
    ingest(home, [write_description(tmp_path, hub=(hub_directory / "hub").as_uri())])
    assert (len(list_releases(alpine)), len(list_forecasts(alpine))) == (2, 1)


def test_deadlines_follow_tasks_json_only_while_it_matches_the_rule(home, alpine, tmp_path):
    moved = build_block(build_task(origin_date=[ROUNDS[1]]), due_offset=2)
    create_hub(tmp_path, CASES | build_config(blocks=[build_block(build_task()), moved]))
    ingest(home, [write_description(tmp_path)])
    assert "Friday 2025-01-17 23:59 CET" in run_cli("deadline", "--domain", "alpine")
    assert "Thursday 2025-01-23 09:00 CET" in run_cli(
        "deadline", ROUNDS[2], "2025-01-23T09:00", "--domain", "alpine"
    )
    assert "Thursday 2025-01-23 15:00 CET" in run_cli(
        "deadline", ROUNDS[2], "2025-01-23 9am ET", "--domain", "alpine"
    )

    ingest(home, [write_description(tmp_path, deadline={"offset_days": -1, "time": "12:00"})])
    assert [move.origin for move in load_deadlines(alpine).moved] == ["override"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "../x"}, r"name: invalid value '\.\./x'"),
        ({"name": "Scores"}, "name: invalid value 'Scores': the name is reserved"),
        ({"ensembel": "x"}, "Unknown key 'ensembel'. Did you mean 'ensemble'"),
        ({"deadline": {"offset_days": 0, "time": "25:00"}}, "deadline.time: invalid value '25:00'"),
        ({"deadline": {"time": "12:00"}}, "deadline.offset_days: this key is required"),
        ({"timezone": "EST"}, "timezone: invalid value 'EST'"),
        ({"hub": "absent"}, "hub: '.*absent' is neither"),
        ({"ensemble": "hub-ensmble"}, "ensemble: Unknown model 'hub-ensmble'. Did you mean 'hub-ensemble'"),
        ({"horizons": [1, 3]}, r"horizons: invalid value \[1, 3\]"),
        ({"horizons": [4, 5]}, r"horizons: invalid value \[4, 5\]: the hub accepts"),
        ({"horizon_offset_days": -3}, "horizon_offset_days: invalid value -3: .* ends -10 days"),
        ({"targets": {"case": {"unit": "rate"}}}, "targets: Unknown target 'case'"),
        ({"target_data": None}, "target_data.files is required"),
        ({"target_data": {"files": ["../x.csv"]}}, "target_data.files: '../x.csv' matches no"),
        (
            {"target_data": {"files": [CASES_FILE], "columns": {"value": "n"}}},
            "columns.value: .* no column 'n'",
        ),
    ],
)
def test_a_wrong_description_names_the_key_and_stores_nothing(
    home, hub_directory, tmp_path, changes, message
):
    with pytest.raises(TapestryError, match=message):
        ingest(home, [write_description(tmp_path, **{"hub": str(hub_directory / "hub")} | changes)])
    assert not home.domains.exists()


def test_a_changed_description_cannot_reinterpret_stored_data(home, tmp_path):
    cases = {CASES_FILE: build_csv("target,location,truth_date,value,rate", "cases,AT,2024-12-29,5,0.1")}
    create_hub(tmp_path, cases | build_forecasts())
    ingest(home, [write_description(tmp_path)])
    files = read_domain_files(home)
    for changes, message in (
        ({"levels": [0.25, 0.5, 0.75]}, r"levels was \[0.05, .* and is now \[0.25"),
        ({"targets": {"cases": {"unit": "rate"}}}, "unit of 'cases' was count and is now rate"),
        (
            {"target_data": {"files": [CASES_FILE], "columns": {"value": "rate"}}},
            "contradict the stored releases",
        ),
    ):
        with pytest.raises(TapestryError, match=message):
            ingest(home, [write_description(tmp_path, **changes)])
        assert read_domain_files(home) == files


def test_a_location_that_the_hub_adds_gets_its_earlier_releases(home, alpine, tmp_path):
    hub = create_hub(tmp_path, build_cases("cases,AT,2024-12-29,5", "cases,LI,2024-12-29,1"))
    ingest(home, [write_description(tmp_path)])
    hub.commit("2025-01-10T12:00Z", build_config(build_task(location=["LI"])))
    ingest(home, [write_description(tmp_path)])
    assert [row[1] for row in list_releases(alpine)] == ["AT", "LI"]
    assert read_domain(alpine).location_keys == ("LI", "AT", "Zürich")


def test_flusights_as_of_dates_are_refused(home, tmp_path):
    series = build_csv("as_of,location,date,observation", "2025-01-01,AT,2024-12-29,5")
    admin = json.dumps({"name": "US CDC FluSight", "timezone": "US/Eastern"})
    create_hub(tmp_path, {"hub-config/admin.json": admin, "target-data/time-series.csv": series})
    with pytest.raises(TapestryError, match="days before publication"):
        ingest(home, [write_description(tmp_path, target_data=None)])


def test_invalid_forecast_files_do_not_affect_the_others_of_their_batch(home, alpine, tmp_path):
    files = [build_forecasts(round_) for round_ in ROUNDS[:2]]
    invalid = {path: text.replace("10.0", "ten") for path, text in build_forecasts(ROUNDS[2]).items()}
    misdated = build_forecasts(ROUNDS[3], origin_date=ROUNDS[0], location="Zürich")
    create_hub(tmp_path, CASES | files[0] | files[1] | invalid | misdated)
    (summary,) = ingest(home, [write_description(tmp_path, ensemble=None)])
    assert list_forecasts(alpine) == [["cases", "AT", 1, 10]] * 2
    assert summary.examples["rejected", "unreadable forecast files"].startswith(f"{min(invalid)}, line 4")
    assert f"first in {min(misdated)}" in summary.examples.values()


def test_an_unknown_hub_is_refused_and_its_draft_is_ingested(home, alpine, hub_directory, tmp_path):
    with pytest.raises(TapestryError, match="run `tapestry init "):
        ingest(home, [str(hub_directory / "hub")])
    assert list_domain_names(home) == ["cdc"]

    text, assumptions = draft_hub_description(str(hub_directory / "hub"), tmp_path)
    (tmp_path / "draft.yaml").write_text(text)
    ingest(home, [str(tmp_path / "draft.yaml")])

    domain = read_domain(home.select_domain("hub"))
    assert (domain.hubs[0].ensemble, domain.horizon_offset_days, domain.horizons) == (
        "hub-ensemble",
        -10,
        (1, 2, 3, 4),
    )
    assert f"target_data: {CASES_FILE}; each commit is a release." in assumptions
