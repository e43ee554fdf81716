from dataclasses import replace
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.data.archive import to_round_indices, to_week_indices
from tapestry_models.data.cdc import CDC
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.folds import get_fold
from tests.small_domains import ALPINE


def test_a_wednesday_round_forecasts_from_the_sunday_before_it():
    round_ = ALPINE.get_round_index(date(2024, 10, 23))
    assert ALPINE.get_reference_date(round_) == date(2024, 10, 23)
    assert ALPINE.get_week_end(round_) == date(2024, 10, 20)
    assert ALPINE.get_target_end_date(date(2024, 10, 23), 3) == date(2024, 11, 3)
    assert ALPINE.deadlines.get_deadline(date(2024, 10, 23)) == datetime(2024, 10, 23, 21, 59, tzinfo=UTC)
    assert ALPINE.deadlines.get_coming_round(datetime(2024, 10, 23, 22, tzinfo=UTC)) == date(2024, 10, 30)


@given(st.integers(0, 6), st.integers(-20, 20), st.integers(-1, 2), st.integers(10, 1000))
def test_dates_and_indices_agree_in_any_calendar(weekday, offset_days, first_horizon, index):
    deadlines = Deadlines(0, time(12), ZoneInfo("UTC"), reference_weekday=weekday)
    domain = replace(ALPINE, deadlines=deadlines, horizon_offset_days=offset_days, horizons=(first_horizon,))
    reference, week_end = domain.get_reference_date(index), domain.get_week_end(index)
    assert reference.weekday() == weekday
    assert domain.get_target_end_date(reference, first_horizon) == week_end
    assert domain.get_round_index(reference) == domain.get_week_index(week_end) == index
    assert to_week_indices(pd.to_datetime(pd.Series([week_end])))[0] == index
    assert to_round_indices(pd.to_datetime(pd.Series([reference])), domain)[0] == index


def test_the_cutoff_is_the_first_deadline_with_data():
    domain = replace(ALPINE, first_data_round=ALPINE.get_round_index(date(2024, 10, 16)))
    assert get_fold("2024-25", domain).first_round == date(2024, 10, 16)
    assert get_fold("2025-26", domain).first_round == date(2025, 8, 6)
    assert get_fold("2025-26", CDC).first_round == date(2025, 8, 2)
