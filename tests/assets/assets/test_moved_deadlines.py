"""The weekly schedule and sensor under a moved deadline."""

import dagster as dg
import pytest

from tapestry_assets.assets import weekly
from tapestry_assets.definitions import build_definitions
from tapestry_assets.sources.ingest import ingest
from tests.deadline_helpers import MONDAY_NIGHT, ROUND
from tests.ingest_helpers import run_cli, write_csv


@pytest.mark.parametrize(
    ("override", "expected_days"),
    [("2024-01-10", [10]), ("2024-01-15", [10, 15]), ("2024-01-12T09:00", [10, 11]), ("2024-01-09", [9])],
)
def test_the_schedule_runs_before_a_moved_deadline(home, override, expected_days):
    run_cli("deadline", str(ROUND), override)
    schedule = build_definitions(home).resolve_schedule_def("every_wednesday")
    ticks = {
        day: schedule(
            dg.build_schedule_context(scheduled_execution_time=MONDAY_NIGHT.replace(day=day, hour=16))
        )
        for day in range(4, 17)
    }
    runs = {day: tick.partition_key for day, tick in ticks.items() if isinstance(tick, dg.RunRequest)}
    assert runs == dict.fromkeys(expected_days, str(ROUND))


def test_the_sensor_follows_a_moved_deadline(home, tmp_path):
    ingest(home, [write_csv(tmp_path / "rows.csv", "flu_admissions,39,2024-01-06,2024-01-15,80")])
    context, now = (
        dg.build_sensor_context(instance=dg.DagsterInstance.ephemeral()),
        MONDAY_NIGHT.replace(hour=14),
    )
    assert isinstance(weekly.request_round_after_change(home, context, now), dg.SkipReason)
    run_cli("deadline", str(ROUND), "2024-01-15")
    assert weekly.request_round_after_change(home, context, now).partition_key == str(ROUND)
