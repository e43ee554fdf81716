"""Dates and times in the formats that people write."""

from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapestry_assets.sources.parsing import is_in_year_range, parse_time, parse_time_argument, to_release_time
from tapestry_models.errors import TapestryError

UNAMBIGUOUS_FORMATS = ("%Y%m%d", "%Y/%m/%d", "%Y %b %d", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y")


@given(st.dates(date(2009, 1, 1), date(2060, 1, 1)))
def test_formatted_dates_round_trip(day):
    for first, numeric_formats in {
        "month": ("%m/%d/%Y", "%m/%d/%y"),
        "day": ("%d.%m.%Y", "%d-%m-%y"),
    }.items():
        for date_format in (*UNAMBIGUOUS_FORMATS, *numeric_formats):
            assert parse_time(day.strftime(date_format), first) == datetime(day.year, day.month, day.day)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1/14/2026 11:45 PM", "2026-01-15T04:45Z"),
        ("2026-01-14 11:45 pm", "2026-01-15T04:45Z"),
        ("2026-01-14 12:30 AM", "2026-01-14T05:30Z"),
        ("2026-01-14 23:45", "2026-01-15T04:45Z"),
        ("14 Jan 2026 5pm", "2026-01-14T22:00Z"),
        ("2026-01-14", "2026-01-14T17:00Z"),
        ("2026-11-01 01:30", "2026-11-01T06:30Z"),  # This time occurs twice.
        ("2026-01-14 23:45 utc", "2026-01-14T23:45Z"),
        ("1/14/2026 8:45 PM -08:00", "2026-01-15T04:45Z"),
    ],
)
def test_field_case_40_time_without_a_zone_is_eastern(text, expected):
    assert to_release_time(parse_time_argument(text)) == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    "clock", ["25:00 pm", "13:00 am", "25:00", "10:61", "17:00 CST", "17:00 UTC-5", "17:00+99:00", "17", "x"]
)
def test_field_case_40_invalid_time_is_rejected(clock):
    for day in ("2026-01-14", "1/14/2026"):
        with pytest.raises(TapestryError, match="Invalid or ambiguous date"):
            parse_time_argument(f"{day} {clock}")


@pytest.mark.parametrize(
    "text",
    ["", "2026", "Jan 2026", "01/2026", "1/10", "202603", "46032", "32 Jan 26", "2026-13-01", "2/30/2026"],
)
def test_incomplete_or_impossible_date_is_not_guessed(text):
    assert not any(is_in_year_range(parse_time(text, first)) for first in ("month", "day"))


def test_field_order_is_not_swapped_to_fit():
    assert parse_time("13/01/2026", "month") is None and parse_time("01/13/2026", "day") is None
    with pytest.raises(TapestryError, match="Invalid or ambiguous date"):
        parse_time_argument("02/03/2026")
