"""The next open round under any deadline rule."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.data.deadlines import Deadlines
from tests.deadline_helpers import ROUND


@given(
    st.integers(-10, 10),
    st.sampled_from(["America/Chicago", "Pacific/Auckland"]),
    st.datetimes(datetime(2023, 12, 20), datetime(2024, 4, 1), timezones=st.just(UTC)),
)
def test_the_coming_round_is_the_first_open_one(offset_days, timezone, now):
    deadlines = Deadlines(offset_days, time(17), ZoneInfo(timezone))
    deadlines = deadlines.move_round(ROUND, ROUND + timedelta(days=offset_days + 6), "override")
    reference = deadlines.get_coming_round(now)
    assert deadlines.get_deadline(reference - timedelta(weeks=1)) < now <= deadlines.get_deadline(reference)
