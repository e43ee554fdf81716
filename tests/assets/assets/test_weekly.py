from datetime import UTC, date, datetime, timedelta

import dagster as dg
import pytest

from tapestry_assets.assets import weekly
from tapestry_assets.assets.submissions import list_round_names
from tapestry_assets.definitions import build_definitions
from tapestry_assets.store.ledger import undo_ingest
from tapestry_models.data.cdc import CDC
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.weeks import EASTERN
from tests.scored_world import create_scored_world, get_due_round, ingest_revision

WEDNESDAY = datetime(2023, 9, 13, 16, tzinfo=EASTERN)  # Round 2023-09-16 is due that evening.


def test_field_case_22_this_weeks_partition_exists(world):
    now = datetime(2026, 1, 15, 3, 30, tzinfo=UTC)
    assert now < CDC_DEADLINES.get_deadline(date(2026, 1, 17))
    assert list_round_names(CDC, now)[0] == "2026-01-17"
    assert list_round_names(CDC, now.replace(hour=5))[0] == "2026-01-24"
    settings = dg.RunConfig({"submissions": weekly.RoundSettings(recipe="baseline")})
    job = build_definitions(world).resolve_job_def("weekly_round")
    assert job.execute_in_process(settings, partition_key="2026-01-17").success
    assert len(list(world.rounds.glob("2026-01-17/1/*/model-output/*/2026-01-17-*.csv"))) == 3


@pytest.mark.parametrize("day", range(8, 15))  # From a Thursday to a Wednesday.
def test_the_due_round_is_listed_first_on_every_weekday(day):
    names = list_round_names(CDC, datetime(2026, 1, day, 12, tzinfo=EASTERN))
    assert names[:3] == ["2026-01-17", "2026-01-10", "2026-01-03"]
    assert (min(names), max(names), len(set(names))) == ("2022-08-06", "2027-01-16", len(names))


def test_the_schedule_requests_the_coming_round_and_starts_stopped(home):
    definitions = build_definitions(home)
    schedule = definitions.resolve_schedule_def("every_wednesday")
    assert (
        schedule(dg.build_schedule_context(scheduled_execution_time=WEDNESDAY)).partition_key == "2023-09-16"
    )
    assert schedule.execution_timezone == "America/New_York"
    assert schedule.default_status == dg.DefaultScheduleStatus.STOPPED
    assert definitions.resolve_sensor_def("on_new_release").default_status == dg.DefaultSensorStatus.STOPPED


def test_the_schedule_requests_a_later_round_without_a_reload(home):
    definitions, reference = build_definitions(home), get_due_round() + timedelta(weeks=30)
    context = dg.build_schedule_context(
        scheduled_execution_time=CDC_DEADLINES.get_deadline(reference) - timedelta(hours=7),
        repository_def=definitions.get_repository_def(),
    )
    (request,) = definitions.resolve_schedule_def("every_wednesday").evaluate_tick(context).run_requests
    assert request.tags["dagster/partition"] == str(reference)


def test_the_sensor_requests_one_run_for_each_change_of_the_store(home):
    create_scored_world(home)
    instance = dg.DagsterInstance.ephemeral()
    context = dg.build_sensor_context(instance)

    def evaluate_sensor(now=WEDNESDAY):
        return weekly.request_round_after_change(home, context, now)

    assert evaluate_sensor().partition_key == "2023-09-16"
    assert "Nothing new" in evaluate_sensor().skip_message
    ingest_revision(home)
    assert evaluate_sensor().partition_key == "2023-09-16"
    run = instance.add_run(dg.DagsterRun("weekly_round", status=dg.DagsterRunStatus.STARTED))
    undo_ingest(home)
    assert "Waiting for the current run" in evaluate_sensor().skip_message
    instance.report_run_failed(run)
    assert (evaluate_sensor().partition_key, evaluate_sensor(WEDNESDAY.replace(month=12)).skip_message) == (
        "2023-09-16",
        "The week before round 2023-12-16 has not been ingested yet.",
    )
