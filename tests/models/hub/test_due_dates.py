"""Due dates derived from the history of a hub's tasks.json."""

from datetime import UTC, datetime

import pytest

from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.hub.due_dates import ConfigVersion, derive_due_dates, parse_due_dates
from tests.deadline_helpers import build_tasks, select_moved


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        pytest.param([("01-08", -2), ("01-12", -3)], {"01-13": "01-11"}, id="reverted"),
        pytest.param([("01-08", 2), ("01-11", -3)], {"01-13": "01-15"}, id="reverted while open"),
        pytest.param([("01-08", -2), ("01-09", -3)], {}, id="reverted before the usual deadline"),
        pytest.param([("01-09", 2)], {"01-13": "01-15", "01-20": "01-22"}, id="never reverted"),
        pytest.param([("01-11", 2), ("01-16", -3)], {"01-13": "01-15"}, id="edited the next day"),
        pytest.param([("01-08", 2), ("01-16", -3)], {"01-13": "01-15"}, id="previous round stays closed"),
        pytest.param([("01-08", -4), ("01-12", -3)], {"01-13": "01-09"}, id="earlier deadline"),
        pytest.param([("01-11", -4), ("01-12", -3)], {}, id="shortened after the usual deadline"),
        pytest.param([("01-01", -3, 2), ("02-01", -3)], {"01-13": "01-15"}, id="block removed later"),
        pytest.param([("01-15", -3, 2)], {"01-13": "01-15"}, id="block added on the last day"),
        pytest.param([("01-16", -3, 2)], {}, id="block added after the new deadline"),
        pytest.param([("01-08", -3, "2024-01-12")], {"01-13": "01-12"}, id="absolute date"),
    ],
)
def test_due_dates_follow_the_history(edits, expected):
    versions = [ConfigVersion(datetime(2023, 9, 1, tzinfo=UTC), parse_due_dates(build_tasks()))]
    versions += [
        ConfigVersion(datetime.fromisoformat(f"2024-{day}T17:00Z"), parse_due_dates(build_tasks(*ends)))
        for day, *ends in edits
    ]
    moved = select_moved(derive_due_dates(versions, CDC_DEADLINES))
    assert moved == {f"2024-{round_}": f"2024-{day}" for round_, day in expected.items()}
