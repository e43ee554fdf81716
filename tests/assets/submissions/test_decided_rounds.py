"""Decisions, sent editions, reproduction and the scorecard, through the commands, in a domain with no hub."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import dagster as dg
import pandas as pd
import pytest

from tapestry_assets.definitions import build_definitions
from tapestry_assets.engine.runs import use_listener
from tapestry_assets.engine.scheduler import BuildListener
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store.ledger import undo_ingest
from tapestry_assets.submissions.decision_log import read_decisions
from tapestry_models.errors import TapestryError
from tests.assets.submissions.test_round_files import run_cli
from tests.small_domains import LAKES

DESCRIPTION = """
name: lakes
timezone: America/Chicago
deadline: {offset_days: -3, time: "17:00"}
targets: {visits: {unit: count}}
group_columns: [age]
release_tables: [releases.csv]
"""
PLUGIN = """
import numpy as np

class Model:
    def fit(self, training, seed):
        return {}

    def predict(self, state, view, samples, rng):
        last = [series[np.isfinite(series)][-1] for series in view.panel["visits"].T]
        return np.zeros((samples, *view.domain.draw_shape)) + last
"""
COMING_ROUND = LAKES.deadlines.get_coming_round(datetime.now(UTC))
NEWEST_WEEK, PAST_ROUND = (COMING_ROUND - timedelta(weeks=weeks) for weeks in (2, 4))
ODD_NAME = '=o\'brien, "b"'


def write_releases(path, weeks, has_history=True):
    """Every value is 100, except the newest of Athens, which is 130."""
    rows = [
        {"signal": "visits", "location": location, "age": "0-17", "week_end": week}
        | {"value": 130 if (location, week) == ("athens", NEWEST_WEEK) else 100}
        | ({"released": week + timedelta(days=1)} if has_history else {})
        for week in (NEWEST_WEEK - timedelta(weeks=age) for age in weeks)
        for location in ("athens", "NA", ODD_NAME)
    ]
    pd.DataFrame(rows).to_csv(path, index=False)


def create_home(directory, has_history=True):
    home = Home(directory / "home", "lakes")
    write_releases(directory / "releases.csv", range(12), has_history)
    (directory / "lakes.yaml").write_text(DESCRIPTION)
    ingest(Home(home.root), [directory / "lakes.yaml"])
    home.plugins.mkdir()
    (home.plugins / "last.py").write_text(PLUGIN)
    home.recipes.write_text("last: {forecaster: 'last:Model', samples: 4}")
    return home


def run_command(home, *arguments):
    with use_listener(BuildListener()):  # Recording a Dagster run would double the time.
        return run_cli(home, *arguments, "--domain", "lakes")


def forecast_medians(home, reference=COMING_ROUND):
    """Return the median of horizon 0 by location."""
    result = run_command(
        home, "forecast", "--date", reference, "--recipe", "last", "--out", home.root / "out"
    )
    path = home.root / f"out/lakes/model-output/Tapestry-model/{reference}-Tapestry-model.csv"
    table = pd.read_csv(path, keep_default_na=False).query("horizon == 0 and output_type_id == 0.5")
    return dict(zip(table["location"], table["value"], strict=True)), result


@pytest.fixture(scope="module")
def sent_home(tmp_path_factory):
    """A past round was sent with Athens scaled by 1.2 and one location excluded."""
    home = create_home(tmp_path_factory.mktemp("lakes"))
    scope = ("--date", PAST_ROUND, "--reason", "A <b>hunch</b>: 'no'")
    run_command(home, "adjust", "--target", "Visits", "--location", "Athens", "--scale", 1.2, *scope)
    run_command(home, "exclude", "--location", ODD_NAME, *scope)
    assert forecast_medians(home, PAST_ROUND)[0] == {"athens": 120, "NA": 100}
    assert "edition 1 of round" in run_command(home, "sent", PAST_ROUND).stdout
    return home


@pytest.fixture
def lakes(sent_home, tmp_path):
    return Home(shutil.copytree(sent_home.root, tmp_path / "home"), "lakes")


def test_a_table_without_release_history_gives_a_valid_live_forecast(tmp_path):
    home = create_home(tmp_path, has_history=False)
    medians, result = forecast_medians(home)
    assert medians == {"athens": 130, "NA": 100, f"'{ODD_NAME}": 100} and "Optimistic" not in result.stderr
    (path,) = home.root.glob("out/lakes/*/*/*")
    header = "reference_date,target,horizon,target_end_date,location,age,output_type,output_type_id,value"
    assert path.read_text().splitlines()[0] == header and len(path.read_text().splitlines()) == 1 + 3 * 4 * 23
    assert run_command(home, "validate", path).exit_code == 0
    path.write_text(path.read_text().replace("athens,0-17", "athens,65+"))
    assert "age '65+' is not one" in run_command(home, "validate", path).stdout


def test_a_mask_changes_the_coming_round_and_no_earlier_one(lakes):
    span = ("--week", PAST_ROUND - timedelta(weeks=1), "--until", NEWEST_WEEK)
    run_command(lakes, "mask", "--signal", "visits", "--location", "athens", *span, "--reason", "Duplicates")
    assert [cell.value for cell in read_decisions(lakes)[-1].values] == [100, 100, 100, 130]
    assert forecast_medians(lakes)[0]["athens"] == 100
    medians, result = forecast_medians(lakes, COMING_ROUND - timedelta(weeks=1))
    assert medians["athens"] == 130 and "Mask 3 does not apply" in result.stderr


def test_the_scorecard_scores_the_sent_edition_and_each_decision(lakes):
    run_command(lakes, "decisions", "--revoke", 1)
    assert forecast_medians(lakes, PAST_ROUND)[0]["athens"] == 100  # This edition is not sent.
    with pytest.raises(TapestryError, match="has 2 editions"):
        run_command(lakes, "sent", PAST_ROUND)
    card = json.loads(run_command(lakes, "scorecard", "--json").stdout)
    assert card["files"] == [
        {"round": str(PAST_ROUND), "hub": "lakes", "model": "Tapestry-model", "edition": 1}
        | {"recipe": "last", "seed": 42, "is_late": True}
    ]
    summary = card["summary"][0]
    assert [summary[key] for key in ("tasks", "provisional_tasks", "coverage_90")] == [6, 6, 0.5]
    adjustment, exclusion = card["decisions"]
    # A point forecast's WIS is its absolute error: 20, 20 and 10 when adjusted, and 0, 0 and 30 if not.
    assert (adjustment["tasks"], adjustment["wis_gain"]) == (3, pytest.approx(30 - 50))
    assert adjustment["relative_wis_gain"] < 0 and adjustment["reason"] == "A <b>hunch</b>: 'no'"
    assert [exclusion[key] for key in ("tasks", "wis_gain", "relative_wis_without")] == [3, None, 0]
    assert "Decision 1: scale by 1.2" in run_command(lakes, "scorecard").stdout


def test_the_scorecard_separates_decisions_that_share_an_id(lakes):
    later_round = PAST_ROUND + timedelta(weeks=1)
    lakes.decisions.write_text("decisions:\n")
    scope = ("--location", "NA", "--date", later_round, "--reason", "Second")
    result = run_command(lakes, "adjust", "--target", "visits", "--scale", 2, *scope)
    assert "Decision 1:" in result.stdout and "forecast --domain lakes" in result.stdout
    forecast_medians(lakes, later_round)
    run_command(lakes, "sent", later_round)
    rows = json.loads(run_command(lakes, "scorecard", "--json").stdout)["decisions"]
    assert [(row["decision"], row["tasks"], row["wis_gain"]) for row in rows[:2]] == [
        (1, 3, -20),
        (1, 2, -200),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("athens / 0-17", "athens", "decision 1: Location 'athens' must be written as 'athens / 0-17'"),
        ('"visits"', "visit", "Unknown signal 'visit'. Did you mean 'visits'"),
        (str(PAST_ROUND), str(PAST_ROUND - timedelta(days=3)), "is a Wednesday"),
        (f'last_round: "{PAST_ROUND}"', "last_round: 2020-01-04", "is before the first"),
        ("scale: 1.2", "recipe: absent", "Unknown recipe 'absent'.*--revoke 1 --domain lakes"),
    ],
)
def test_an_edit_that_would_disable_a_decision_is_an_error(lakes, old, new, message):
    lakes.decisions.write_text(lakes.decisions.read_text().replace(old, new))
    with pytest.raises(TapestryError, match=message):
        forecast_medians(lakes, PAST_ROUND)


def test_a_mask_of_too_many_values_needs_any_value(lakes, monkeypatch):
    monkeypatch.setattr("tapestry_assets.submissions.decision_log.MAX_MASKED_VALUES", 2)
    arguments = ("mask", "--signal", "visits", "--week", NEWEST_WEEK, "--reason", "Test")
    with pytest.raises(TapestryError, match="would mask 3 reports"):
        run_command(lakes, *arguments)
    run_command(lakes, *arguments, "--any-value")
    assert read_decisions(lakes)[-1].values == ()


def test_a_sent_edition_is_reproduced_after_ingests_undos_and_edits(lakes, tmp_path):
    write_releases(tmp_path / "other.csv", [30])
    ingest(lakes, [tmp_path / "other.csv"])
    undo_ingest(lakes, "releases.csv")
    lakes.decisions.unlink()
    lakes.recipes.unlink()
    lakes.team.write_text("model_abbr: [not YAML")
    result = run_command(lakes, "reproduce", PAST_ROUND, "--out", tmp_path / "again")
    assert result.exit_code == 0 and "are the recorded ones" in result.stdout
    (path,) = (tmp_path / "again").rglob("*.csv")
    assert path.read_bytes() == (lakes.root / "out" / path.relative_to(tmp_path / "again")).read_bytes()
    run_command(lakes, "purge", "--yes")
    with pytest.raises(TapestryError, match=r"releases\.csv.*has been purged"):
        run_command(lakes, "reproduce", PAST_ROUND)


def test_a_reproduction_reports_changed_code_and_libraries(lakes, install_library):
    (lakes.plugins / "last.py").write_text(PLUGIN.replace("+ last", "+ last + 1"))
    result = run_command(lakes, "reproduce", PAST_ROUND)
    assert result.exit_code == 1 and "DIFFERENT" in result.stdout and "plug-in or command" in result.stdout
    install_library("example", "2.0")
    assert "Libraries installed since: example-2.0." in run_command(lakes, "reproduce", PAST_ROUND).stdout


def test_a_domain_has_its_own_job_and_schedule(lakes):
    definitions, deadline = build_definitions(Home(lakes.root)), LAKES.deadlines.get_deadline(COMING_ROUND)
    schedule = definitions.resolve_schedule_def("lakes__every_wednesday")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 15 * * *", "America/Chicago")
    request = schedule(dg.build_schedule_context(scheduled_execution_time=deadline - timedelta(hours=2)))
    assert request.partition_key == str(COMING_ROUND)
    request.run_config["ops"]["lakes__submissions"]["config"] |= {"recipe": "last", "ingest_first": False}
    job = definitions.resolve_job_def("lakes__weekly_round")
    assert job.execute_in_process(request.run_config, partition_key=request.partition_key).success
    assert (lakes.rounds / f"{COMING_ROUND}/1/lakes").is_dir()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["exclude"], "Name what to exclude"),
        (["exclude", "--location", "athen"], "Did you mean 'athens'"),
        (["exclude", "--hub", "lakes", "--date", PAST_ROUND + timedelta(days=1)], "is a Sunday"),
        (["exclude", "--hub", "lakes", "--until", PAST_ROUND], "^Invalid decision: the last round"),
        (["adjust", "--target", "visits"], "needs `scale`, `widen` or `recipe`"),
        (["adjust", "--target", "visits", "--scale", "0"], "scale: Input should be greater than 0"),
        (["adjust", "--target", "visits", "--recipe", "c1"], "only in the domain cdc"),
        (["mask", "--signal", "visits", "--week", "2020-01-04"], "has no report"),
    ],
)
def test_an_invalid_decision_is_rejected_and_not_stored(sent_home, arguments, message):
    with pytest.raises(TapestryError, match=message):
        run_command(sent_home, *arguments, "--reason", "Test")
    assert len(read_decisions(sent_home)) == 2
