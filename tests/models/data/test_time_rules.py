from datetime import UTC, date, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.folds import HISTORY, get_fold, list_folds
from tapestry_models.data.training import check_permitted
from tapestry_models.errors import LeakError, TapestryError
from tapestry_models.weeks import get_season, get_season_weeks, get_week_end, get_week_index, week_date


def test_seasons_run_from_week_31_to_week_30():
    assert (get_season(date(2025, 7, 26)), get_season(date(2025, 7, 27))) == ("2024-25", "2025-26")
    assert [len(get_season_weeks(season)) for season in ("2024-25", "2025-26")] == [52, 53]


@given(st.dates(date(2009, 8, 2), date(2040, 1, 1)))
def test_a_day_belongs_to_one_week_of_its_season(day):
    assert week_date(get_week_index(day)) == get_week_end(day)
    assert get_week_index(day) in get_season_weeks(get_season(day))


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        (date(2026, 1, 17), datetime(2026, 1, 15, 4, tzinfo=UTC)),
        (date(2026, 7, 18), datetime(2026, 7, 16, 3, tzinfo=UTC)),
        (date(2025, 12, 27), datetime(2025, 12, 30, 4, tzinfo=UTC)),
    ],
)
def test_deadlines_follow_eastern_time_and_holidays(reference, expected):
    assert CDC_DEADLINES.get_deadline(reference) == expected
    assert CDC_DEADLINES.get_coming_round(expected) == reference
    assert CDC_DEADLINES.get_coming_round(expected.replace(minute=1)) > reference


def test_forward_folds_train_on_earlier_seasons_only():
    assert get_fold("2024–25").training_seasons == (HISTORY, "2022-23", "2023-24")
    later = [
        fold.name
        for fold in list_folds().values()
        if max(fold.training_seasons[1:], default="") >= fold.season
    ]
    assert later == ["2024-25-retro"]
    with pytest.raises(TapestryError, match="Did you mean '2025-26'"):
        get_fold("2025-2026")


def test_a_fold_rejects_a_release_just_after_its_cutoff():
    fold = get_fold("2025-26")
    rows = pd.DataFrame(
        {"week_end": [pd.Timestamp("2025-07-26")], "released": [pd.Timestamp(fold.get_cutoff(CDC_DEADLINES))]}
    )
    check_permitted(rows, fold, realtime=True, deadlines=CDC_DEADLINES)
    late = rows.assign(released=rows["released"] + pd.Timedelta(minutes=1))
    check_permitted(late, fold, realtime=False, deadlines=CDC_DEADLINES)
    with pytest.raises(LeakError, match="release of 2025-07-31 03:01"):
        check_permitted(late, fold, realtime=True, deadlines=CDC_DEADLINES)
