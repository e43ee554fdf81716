"""`forecast`, `export`, `validate` and `score`, on the synthetic world."""

import json
import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

from tapestry_assets.assets.backtests import load_archive, load_table
from tapestry_assets.cli import app
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.team import read_team
from tapestry_assets.submissions import delivery, hub_files
from tapestry_assets.submissions.editions import get_edition
from tapestry_assets.submissions.hub_selection import select_signals
from tapestry_assets.submissions.model_files import read_forecasts
from tapestry_assets.submissions.sent import mark_sent, read_sent_quantiles
from tapestry_models.data.cdc import CDC
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.hubs import HUBS, PEAK_SIZE, PEAK_WEEK, RATE_CHANGE
from tapestry_models.data.views import build_view
from tapestry_models.errors import TapestryError
from tapestry_models.hub.quantile_tables import to_quantile_array
from tapestry_models.hub.rules import build_default_rules
from tapestry_models.hub.tables import build_submission_rows
from tapestry_models.scoring.summary import summarize_scores
from tapestry_models.signals import QUANTILE_COLUMNS, TARGETS, TASK_COLUMNS
from tapestry_models.weeks import get_week_index
from tests.ingest_helpers import FLU_FILE, Clone, build_snapshot
from tests.pages import read_page_data, unpack_array

ROUND = date(2024, 1, 13)
BACKTEST = BacktestKey("flat", "2023-24", 42)
TEAM = """
team_name: Example Team
team_abbr: Example
model_name: Flat <b>line</b>
model_abbr: flat
model_contributors: [{name: Example Team, affiliation: Example, email: team@example.org}]
website_url: https://example.org
license: CC-BY-4.0
backfill_adjustment: None
designated_targets: [wk inc rsv hosp]
"""


def run_cli(home, *arguments):
    strings = [str(argument) for argument in arguments]
    return CliRunner().invoke(app, strings, env={"TAPESTRY_HOME": str(home.root)}, catch_exceptions=False)


def run_forecast(home, reference):
    return run_cli(home, "forecast", "--date", reference, "--recipe", "flat", "--out", home.root / "out")


@pytest.fixture(scope="module")
def team_home(world_home, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("team"))
    shutil.copytree(world_home.store, home.store)
    (home.root / "team.yaml").write_text(TEAM)
    (home.recipes).write_text("flat: {base: baseline, samples: 200}")
    return home


@pytest.fixture(scope="module")
def out(team_home):
    result = run_forecast(team_home, ROUND)
    assert result.exit_code == 0 and "tasks.json is unavailable" in result.stderr
    return team_home.root / "out"


@pytest.fixture(scope="module")
def exported(team_home):
    run_cli(
        team_home, "export", "--season", "2023-24", "--recipe", "flat", "--out", team_home.root / "export"
    )
    return team_home.root / "export"


def get_submission_path(directory, hub="flusight"):
    return directory / hub / "model-output" / "Example-flat" / f"{ROUND}-Example-flat.csv"


def test_a_round_has_every_target(out):
    flu, covid = (pd.read_csv(get_submission_path(out, hub), dtype=str) for hub in ("flusight", "covid"))
    per_location = flu[flu["location"] == "06"].groupby(["target", "output_type"]).size()
    assert per_location.to_dict() == {
        ("wk inc flu hosp", "quantile"): 5 * 23,
        ("wk inc flu hosp", "sample"): 5 * 100,
        ("wk inc flu prop ed visits", "quantile"): 5 * 23,
        (RATE_CHANGE, "pmf"): 4 * 5,
        (PEAK_SIZE, "quantile"): 23,
        (PEAK_WEEK, "pmf"): 27,
    }
    assert flu.loc[flu["target"].isin(["wk inc flu hosp", PEAK_SIZE]), "value"].str.isdecimal().all()
    assert (covid["location"] == "US").sum() == 2 * 5 * (23 + 200)


def test_a_past_round_has_the_backtests_quantiles_exactly(team_home, out, exported):
    backtest = load_table(team_home, BacktestKey("flat", "2023-24", 42), "forecasts").set_index(
        list(TASK_COLUMNS)
    )
    for directory in (out, exported):
        written = read_forecasts([get_submission_path(directory, hub) for hub in HUBS]).query("horizon >= 0")
        written = written.set_index(list(TASK_COLUMNS))
        assert len(written) >= 6 * 52 * 4
        np.testing.assert_array_equal(written, backtest.loc[written.index, list(QUANTILE_COLUMNS)])


def test_scoring_the_export_gives_the_backtests_scores(team_home, exported):
    rows = pd.DataFrame(json.loads(run_cli(team_home, "score", exported / "flusight", "--json").stdout))
    expected = summarize_scores(
        load_table(team_home, BacktestKey("flat", "2023-24", 42), "scores").query(
            "signal.str.startswith('flu')"
        )
    )
    assert set(rows["model"]) == {"Example-flat"} and set(rows["season"]) == {"2023-24"}
    pd.testing.assert_frame_equal(rows[expected.columns], expected)


def test_each_hub_gets_only_the_metadata_it_accepts(out):
    flu, covid, rsv = (
        yaml.safe_load((out / hub / "model-metadata/Example-flat.yml").read_text()) for hub in HUBS
    )
    assert flu.keys() - covid.keys() == {"backfill_adjustment"}
    assert rsv.keys() - covid.keys() == {"designated_targets"}
    assert flu["model_name"] == "Flat <b>line</b>"


def test_the_review_page_has_the_values_of_every_target_and_output_type_in_the_files(out):
    data = read_page_data((out / f"{ROUND}-review.html").read_text())
    keys, targets = (
        [location["key"] for location in data["locations"]],
        {item["id"]: item for item in data["targets"]},
    )
    rows = pd.concat(
        pd.read_csv(path, dtype={"location": str, "output_type_id": str}) for path in out.rglob("*.csv")
    )
    for (name, output_type), group in rows.groupby(["target", "output_type"]):
        target, output = targets[name], targets[name]["outputs"][output_type]
        assert {keys[index] for index in target["locations"]} == set(group["location"])
        ohio = group[group["location"] == "39"].fillna({"horizon": 0})
        table = ohio.pivot(index="horizon", columns="output_type_id", values="value")
        ids = (
            ohio["output_type_id"].unique()[output["ids"]]
            if output_type == "sample"
            else map(str, output["ids"])
        )
        expected = table[list(ids)] * (100 if "prop ed" in name else 1)
        np.testing.assert_allclose(unpack_array(output["values"])[keys.index("39")], expected, rtol=3e-4)
    assert len(targets) == rows["target"].nunique() == 9


def test_validate_passes_our_file_and_fails_a_corrupted_one(team_home, out, tmp_path):
    (tmp_path / "hub-config").mkdir()
    rules = build_default_rules(HUBS["flusight"], ROUND).model_dump(by_alias=True, exclude_defaults=True)
    (tmp_path / "hub-config/tasks.json").write_text(json.dumps({"rounds": [rules]}))
    assert run_cli(team_home, "validate", get_submission_path(out), "--hub", tmp_path).exit_code == 0
    corrupted = tmp_path / get_submission_path(out).name
    corrupted.write_text(get_submission_path(out).read_text().replace(",06,quantile", ",6,quantile"))
    result = run_cli(team_home, "validate", corrupted, "--hub", tmp_path)
    assert result.exit_code == 1 and result.stdout.count("location '6' is not one") == 11


def test_stale_data_is_rejected_with_the_last_release(team_home):
    with pytest.raises(TapestryError, match=r"(?s)too stale.*flu_admissions: The last release was on 2026-0"):
        run_forecast(team_home, "2026-12-05")
    with pytest.raises(TapestryError, match=r"is a Wednesday.*such as 2024-01-13"):
        run_forecast(team_home, "2024-01-10")


@pytest.mark.parametrize(
    ("day", "message"), [(date(9999, 12, 31), "from 1970 to"), (date(2020, 1, 4), "The first is 2022-08-06")]
)
def test_a_date_outside_the_seasons_is_rejected(team_home, day, message):
    with pytest.raises(TapestryError, match=message):
        run_forecast(team_home, day)


def test_a_stale_hub_gets_no_file_before_the_deadline(team_home):
    view, deadline = (
        build_view(load_archive(team_home, BACKTEST.fold), get_week_index(ROUND), "realtime"),
        CDC_DEADLINES.get_deadline(ROUND),
    )
    view = view.replace_series(
        {"rsv_admissions": view.panel.hide(range(view.round - 3, view.round))["rsv_admissions"]}
    )
    signals, (omission,) = select_signals(team_home, view, TARGETS, False, "", now=deadline)
    assert set(TARGETS) - set(signals) == {"rsv_admissions", "rsv_ed"}
    assert "newest week is 2023-12-16" in omission.text
    assert select_signals(team_home, view, TARGETS, True, "", now=deadline) == (list(TARGETS), [])
    signals, (warning,) = select_signals(team_home, view, TARGETS, False, "", deadline + timedelta(hours=1))
    assert signals == list(TARGETS) and "not fit to send" in warning.text


def test_one_signal_in_one_location_still_gives_every_signal_and_location(home, tmp_path):
    hub = Clone(tmp_path / "any name").commit(
        "2024-01-10T18:00Z", {FLU_FILE: build_snapshot("2024-01-06,39,80")}
    )
    run_cli(home, "ingest", hub)
    home.recipes.write_text("flat: {base: baseline, samples: 200}")
    result = run_cli(home, "forecast", "--date", ROUND, "--recipe", "flat", "--out", tmp_path / "out")
    written = read_forecasts(list(tmp_path.glob("out/*/model-output/*/*.csv")))
    assert written.groupby("signal")["location"].nunique().tolist() == [52] * 6
    assert "the rsv hub's file is not fit to send" in result.stderr
    assert "The flusight hub's config is ignored: tasks.json, rounds" in result.stderr
    with pytest.raises(TapestryError, match="Season 2024-25 has no data"):
        run_cli(home, "export", "--season", "2024-25", "--recipe", "flat", "--out", tmp_path / "out")


def test_nothing_is_stored_if_a_file_would_be_invalid(team_home, monkeypatch):
    monkeypatch.setattr(
        hub_files, "build_submission_rows", lambda *arguments: build_submission_rows(*arguments)[1:]
    )
    with pytest.raises(TapestryError, match=r"(?s)Nothing was written.*quantile 0.01 is missing"):
        run_forecast(team_home, date(2024, 2, 3))
    assert not (team_home.rounds / "2024-02-03").exists()


def test_writes_stay_inside_the_output_directory(home, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/rsv").symlink_to(tmp_path)
    with pytest.raises(TapestryError, match="leads out of"):
        delivery.write_files(home, {Path("rsv/b.csv"): b""}, tmp_path / "out")
    monkeypatch.setenv("TAPESTRY_TEAM_ABBR", "../up")
    with pytest.raises(TapestryError, match="team_abbr"):
        read_team(home)


def test_team_settings_report_unknown_keys_and_the_environment_overrides_them(home, monkeypatch):
    home.root.mkdir()
    assert read_team(home).model_id == "Tapestry-model"
    (home.root / "team.yaml").write_text(TEAM)
    monkeypatch.setenv("TAPESTRY_MODEL_ABBR", "other")
    assert read_team(home).model_id == "Example-other"
    (home.root / "team.yaml").write_text("licence: CC-BY-4.0")
    with pytest.raises(TapestryError, match="Did you mean 'license'"):
        read_team(home)


def test_a_round_of_version_0_1_can_be_marked_and_read(team_home, out, home):
    edition = shutil.copytree(out / "flusight", home.rounds / f"{ROUND}/1/flusight").parent
    (file,) = mark_sent(home, ROUND)
    assert (file.hub, file.model, file.open_edition(home).directory) == ("flusight", "Example-flat", edition)
    old, new = (
        to_quantile_array(table.query("signal.str.startswith('flu')"), CDC)
        for table in (read_sent_quantiles(home, [file]), get_edition(team_home, ROUND, 1).read_quantiles())
    )
    assert np.isfinite(old[0, :, :52]).all()
    np.testing.assert_array_equal(old, new)
    with pytest.raises(TapestryError, match="with no record"):
        run_cli(home, "reproduce", ROUND)


def test_forecast_writes_the_requested_hubs_and_removes_an_excluded_one(team_home, out, home):
    shutil.copytree(team_home.root, home.root)
    run_cli(home, "exclude", "--hub", "covid", "--date", ROUND, "--reason", "Not this week")
    run_cli(
        home, "exclude", "--target", "rsv_admissions", "--location", "CA", "--date", ROUND, "--reason", "Gap"
    )
    hubs = ("--hub", "covid", "--hub", "RSV")
    result = run_cli(home, "forecast", "--date", ROUND, "--recipe", "flat", *hubs, "--out", home.root / "out")
    assert [get_submission_path(home.root / "out", hub).exists() for hub in HUBS] == [True, False, True]
    assert "flusight" not in result.stdout and "takes rsv_ed only for locations with" in result.stderr
    lines = get_submission_path(out, "rsv").read_text().splitlines()
    expected = [line for line in lines if ",06," not in line]
    assert get_submission_path(home.root / "out", "rsv").read_text().splitlines() == expected


def test_the_scorecard_agrees_with_the_backtest_and_ranks_the_entrants(team_home, out, home):
    scores = load_table(team_home, BACKTEST, "scores").query("signal.str.startswith('flu')")
    expected = summarize_scores(scores[scores["reference_date"] == str(ROUND)])
    shutil.copytree(team_home.root, home.root)
    run_cli(home, "sent", ROUND, "--hub", "flusight")
    card = json.loads(run_cli(home, "scorecard", "--json").stdout)
    summary, columns = pd.DataFrame(card["summary"]), ["signal", "tasks", "relative_wis", "coverage_90"]
    pd.testing.assert_frame_equal(summary[columns], expected[columns])
    assert summary["provisional_tasks"].sum() == 0 and summary["measure"][0] == "pairwise relative log WIS"
    ranking = pd.DataFrame(card["ranking"]).query("signal == 'flu_admissions'").set_index("model")
    assert ranking["score"]["FluSight-baseline"] == 1 and ranking["score"].is_monotonic_increasing
    assert ranking["rank"]["FluSight-ensemble"] < ranking["rank"]["Example-flat"] == summary["rank"][0]
