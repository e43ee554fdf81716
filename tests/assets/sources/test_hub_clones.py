"""Hub clones: git history, `as_of` tables, forecasts and config."""

import subprocess
from datetime import UTC, date, datetime

import pandas as pd
import pytest

from tapestry_assets.settings.home import Home
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_models.errors import TapestryError
from tapestry_models.signals import LEVELS
from tests.ingest_helpers import (
    FLU_FILE,
    Clone,
    build_forecast_file,
    build_snapshot,
    query_rows,
    query_values,
    read_store_files,
    write_csv,
)

OHIO = ("39", "2026-01-10")
ENSEMBLE = "model-output/FluSight-ensemble/2026-01-03-FluSight-ensemble.csv"
ENTRANT = "model-output/Example-model/2026-01-03-Example-model.csv"


@pytest.fixture
def hub(tmp_path):
    return Clone(tmp_path / "hub").commit("2026-01-14T18:00Z", {FLU_FILE: build_snapshot("2026-01-10,39,80")})


def query_medians(home, **options):
    forecasts = queries.query_hub_forecasts(home, "2025-26", **options)
    return list(zip(forecasts["model"], forecasts["q0.5"], strict=True))


def test_field_case_03_renamed_week_column_loads_and_a_missing_one_fails(home, hub):
    hub.commit("2026-01-21T18:00Z", {FLU_FILE: '"",target_end_date,location,value\n1,2026-01-10,39,90\n'})
    ingest(home, [hub])
    assert (query_values(home, "2026-01-20"), query_values(home)) == ({OHIO: 80}, {OHIO: 90})
    before = read_store_files(home)
    hub.commit(
        "2026-01-28T18:00Z",
        {FLU_FILE: "when,location,value\n2026-01-10,39,99\n", ENSEMBLE: build_forecast_file("2026-01-03", 7)},
    )
    with pytest.raises(
        TapestryError, match=r"Expected: target_end_date or date.*Found: when, location, value"
    ):
        ingest(home, [hub])
    assert read_store_files(home) == before
    hub.commit("2026-01-28T19:00Z", {FLU_FILE: build_snapshot("2026-01-10,39,99")})
    assert "rejected 1 unreadable commit" in str(ingest(home, [hub])[0]) and query_values(home) == {OHIO: 99}


@pytest.mark.parametrize("values", [(50, 55), (55, 50)])
def test_field_case_05_conflicting_rows_in_history_are_rejected(home, hub, values):
    rows = [f"2026-01-10,39,{value}" for value in values]
    hub.commit("2026-01-21T18:00Z", {FLU_FILE: build_snapshot(*rows, "2026-01-10,06,7")})
    (summary,) = ingest(home, [hub])
    assert "rejected 2 rows with a conflict" in str(summary) and "location 39, week 2026-01-10" in str(
        summary
    )
    assert query_values(home) == {OHIO: 80, ("06", "2026-01-10"): 7}


def test_omitted_row_keeps_its_value_and_an_empty_one_withdraws_it(home, hub):
    hub.commit("2026-01-21T18:00Z", {FLU_FILE: build_snapshot("2026-01-17,39,1")})
    hub.commit("2026-01-28T18:00Z", {FLU_FILE: build_snapshot("2026-01-10,39,NA")})
    ingest(home, [hub])
    assert query_values(home, "2026-01-27")[OHIO] == 80 and query_values(home) == {("39", "2026-01-17"): 1}


def test_merged_change_is_released_at_its_merge_time(home, hub):
    hub.run_git("switch", "-c", "update")
    hub.commit("2026-01-20T18:00Z", {FLU_FILE: build_snapshot("2026-01-10,39,90")})
    hub.run_git("switch", "main")
    hub.run_git("merge", "--no-ff", "-m", "Merge", "update", commit_time="2026-01-23T18:00Z")
    ingest(home, [hub])
    assert (query_values(home, "2026-01-22"), query_values(home, "2026-01-23")) == ({OHIO: 80}, {OHIO: 90})


def test_a_commit_is_never_earlier_than_its_parent(home, hub):
    hub.commit("2026-01-16T18:00Z", {"README.md": "A later commit."})
    hub.commit("2026-01-12T18:00Z", {FLU_FILE: build_snapshot("2026-01-10,39,90")})
    ingest(home, [hub])
    assert (query_values(home, "2026-01-15"), query_values(home, "2026-01-16")) == ({OHIO: 80}, {OHIO: 90})


def test_repeated_snapshot_does_not_override_a_newer_release_and_truth_uses_only_hub_rows(
    home, hub, tmp_path
):
    ingest(home, [hub, write_csv(tmp_path / "nhsn.csv", "flu_admissions,39,2026-01-10,2026-01-16,95")])
    hub.commit("2026-01-19T18:00Z", {FLU_FILE: "location,date,value\n39,2026-01-10,80\n"})
    ingest(home, [hub])
    assert query_values(home) == {OHIO: 95} and list(queries.query_truth(home)["value"]) == [80]
    hub.commit("2026-01-21T18:00Z", {FLU_FILE: build_snapshot("2026-01-10,39,80", "2026-01-17,39,60")})
    ingest(home, [hub])
    assert query_values(home)[OHIO] == 80
    assert queries.query_last_releases(home, datetime(2026, 1, 20, tzinfo=UTC))["flu_admissions"].day == 16
    single_ingest_home = Home(tmp_path / "at once")
    ingest(single_ingest_home, [tmp_path / "nhsn.csv", hub])
    assert query_rows(single_ingest_home, "FROM releases ORDER BY ALL") == query_rows(
        home, "FROM releases ORDER BY ALL"
    )


def test_as_of_tables_are_read_but_not_flusights(home, hub, tmp_path):
    def build_time_series(target):
        row = {"target_end_date": date(2026, 1, 10), "location": "39", "target": target}
        versions = [row | {"as_of": date(2026, 1, day), "observation": day} for day in (10, 21)]
        return {"target-data/time-series.parquet": pd.DataFrame(versions).to_parquet()}

    rsv = Clone(tmp_path / "other", "rsv")
    rsv.run_git("rm", "-r", "hub-config")  # The hub must be identified from its target data.
    rsv.commit("2026-03-01T00:00Z", build_time_series("wk inc rsv hosp"))
    ingest(home, [rsv, hub.commit("2026-03-01T00:00Z", build_time_series("wk inc flu hosp"))])
    assert [query_values(home, day, "rsv_admissions") for day in ("2026-01-20", "2026-01-21")] == [
        {OHIO: 10},
        {OHIO: 21},
    ]
    assert (query_values(home, "2026-01-13"), query_values(home)) == ({}, {OHIO: 80})


def test_forecasts_are_read_once_and_the_newest_file_is_used_in_any_order(home, hub, tmp_path):
    invalid_files = {
        "model-output/Short-model/2026-01-03-Short-model.csv": build_forecast_file(
            "2026-01-03", 1, levels=LEVELS[1:]
        ),
        "model-output/Bad-model/2026-01-03-Bad-model.csv": "not,a,forecast\n",
    }
    hub.commit(
        "2026-01-15T00:00Z",
        {ENSEMBLE: build_forecast_file("2026-01-03", 7), ENTRANT: build_forecast_file("2026-01-03", 8)}
        | invalid_files,
    )
    hub.run_git("clone", ".", str(tmp_path / "older"))
    summary = str(ingest(home, [hub])[0])
    assert (
        "rejected 1 unreadable forecast file" in summary
        and "rejected 1 forecasts with a missing level" in summary
    )
    hub.commit("2026-01-16T00:00Z", {ENTRANT: build_forecast_file("2026-01-03", 9)})
    assert [result.forecast_file_count for result in ingest(home, [hub, tmp_path / "older"])] == [1, 0]
    assert query_medians(home) == [("Example-model", 9), ("FluSight-ensemble", 7)]
    assert query_medians(home, ensemble_only=True) == [("FluSight-ensemble", 7)]
    assert queries.query_scorable_seasons(home) == ["2025-26"]
    assert "wk inc flu hosp" in queries.read_hub_config(home, "flusight")["tasks.json"]
    assert queries.read_hub_config(home, "rsv") == {}


def test_a_url_is_cloned_then_updated_without_other_teams_files(home, hub):
    hub.commit(
        "2026-01-15T00:00Z",
        {ENSEMBLE: build_forecast_file("2026-01-03", 7), ENTRANT: build_forecast_file("2026-01-03", 8)},
    )
    ingest(home, [hub.directory.as_uri()])
    (clone,) = (path for path in (home.root / "clones").iterdir() if path.is_dir())
    (clone / "HEAD.lock").touch()  # Simulate a killed update.
    hub.commit("2026-01-21T18:00Z", {FLU_FILE: build_snapshot("2026-01-10,39,90")})
    ingest(home, [hub.directory.as_uri()])
    assert (query_values(home, "2026-01-20"), query_values(home)) == ({OHIO: 80}, {OHIO: 90})
    assert query_medians(home) == [("FluSight-ensemble", 7)]
    objects = subprocess.check_output(["git", "rev-list", "--objects", "--missing=print", "HEAD"], cwd=clone)
    assert objects.count(b"?") == 1


def test_paths_are_not_interpreted_and_symlinks_are_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    special_name = "-o $(touch made); 'a=b' [*]"
    hub, home = Clone(tmp_path / special_name), Home(tmp_path / f"home {special_name}")
    (tmp_path / "private.csv").write_text("private")
    (hub.directory / "auxiliary-data").mkdir()
    (hub.directory / "auxiliary-data/locations.csv").symlink_to(tmp_path / "private.csv")
    hub.commit("2026-01-14T18:00Z", {FLU_FILE: build_snapshot("2026-01-10,39,80")})
    ingest(
        home,
        [
            special_name,
            write_csv(tmp_path / f"{special_name}.csv", "flu_admissions,06,2026-01-10,2026-01-14,1"),
        ],
    )
    assert query_rows(home, "SELECT source FROM releases ORDER BY value") == [
        (f"{special_name}.csv",),
        ("flusight",),
    ]
    assert list(queries.read_hub_config(home, "flusight")) == ["tasks.json", "admin.json"] and not list(
        tmp_path.rglob("made")
    )


def test_invalid_hub_path_or_url_is_rejected(home, hub):
    with pytest.raises(TapestryError, match="not the root directory of a hub's git clone"):
        ingest(home, [hub.directory / "target-data"])
    with pytest.raises(TapestryError, match="git clone failed"):
        ingest(home, [(hub.directory / "absent").as_uri()])
    with pytest.raises(TapestryError, match="credential helper") as error_info:
        ingest(home, ["http://team:secret@127.0.0.1:0/hub.git"])
    assert "secret" not in str(error_info.value)


def test_shallow_clone_is_rejected_until_unshallowed(home, hub, tmp_path):
    hub.commit("2026-01-21T18:00Z", {FLU_FILE: build_snapshot("2026-01-10,39,90")})
    hub.run_git("clone", "--depth", "1", hub.directory.as_uri(), str(tmp_path / "shallow"))
    with pytest.raises(TapestryError, match=r"shallow clone.*git fetch --unshallow"):
        ingest(home, [tmp_path / "shallow"])
    assert query_values(home) == {}
    hub.run_git("-C", str(tmp_path / "shallow"), "fetch", "--unshallow")
    ingest(home, [tmp_path / "shallow"])
    assert (query_values(home, "2026-01-20"), query_values(home)) == ({OHIO: 80}, {OHIO: 90})
