"""Staleness of live sources, and the rounds that their last status affects."""

from datetime import UTC, date, datetime

import pytest
from typer.testing import CliRunner

from tapestry_assets.cli import app
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.sources.live.freshness import FRESHNESS_RULES
from tapestry_assets.sources.live.status import find_source_warnings, record_failure, record_success
from tests.ingest_helpers import write_csv


@pytest.mark.parametrize(
    ("source", "newest_week", "day", "is_stale"),
    [
        ("NHSN preliminary", "2026-12-12", "2026-12-28", False),  # A release postponed for Christmas.
        ("NHSN preliminary", "2026-12-12", "2026-12-30", True),
        ("Delphi ili_percent", "2026-09-19", "2026-10-07", False),
        ("Delphi ili_percent", "2026-09-19", "2026-10-14", True),
        ("RESP-NET", "2026-06-20", "2026-08-05", True),
        ("Delphi flusurv_rate", "2026-04-25", "2026-11-30", False),
        ("Delphi flusurv_rate", "2026-04-25", "2026-12-01", True),
        ("Delphi flusurv_rate", "2026-01-10", "2026-08-05", True),  # It stopped before the summer pause.
        ("FluSight hub", "2026-05-23", "2026-09-02", False),
    ],
)
def test_staleness_allows_for_normal_lag_and_summer_pauses(source, newest_week, day, is_stale):
    rule = FRESHNESS_RULES[source]
    newest_weeks = dict.fromkeys(rule.signals, date.fromisoformat(newest_week))
    assert bool(rule.describe_staleness(newest_weeks, date.fromisoformat(day))) == is_stale


def test_one_stopped_signal_makes_its_source_stale(home):
    newest_weeks = {"flu_ed": date(2026, 1, 10), "covid_ed": date(2025, 12, 6)}
    assert record_success(home, "NSSP", newest_weeks, datetime(2026, 1, 14, 20, tzinfo=UTC)) == (
        "covid_ed ends with week 2025-12-06, no rsv_ed; expected a week ending 2025-12-25 or later."
    )


def test_failure_warns_its_own_round_and_rounds_that_lack_its_data(home, tmp_path):
    def list_warnings(month, day):
        return [
            str(warning) for warning in find_source_warnings(home, datetime(2026, month, day, tzinfo=UTC))
        ]

    ingest(home, [write_csv(tmp_path / "ili.csv", "ili_percent,US,2026-02-07,,3")])
    record_failure(home, "Delphi ili_percent", "HTTP 503", datetime(2026, 2, 11, 21, tzinfo=UTC))
    expected = ["Delphi ili_percent: failed at the ingest of 2026-02-11: HTTP 503"]
    assert list_warnings(2, 12) == list_warnings(4, 2) == expected
    assert list_warnings(2, 5) == list_warnings(2, 19) == []
    now = datetime(2026, 2, 11, 22, tzinfo=UTC)
    record_success(home, "Delphi ili_percent", {"ili_percent": date(2026, 2, 7)}, now)
    assert list_warnings(2, 12) == []


def test_corrupt_status_file_is_replaced(home):
    now = datetime(2026, 2, 11, tzinfo=UTC)
    record_failure(home, "NSSP", "HTTP 503", now)
    (home.root / "live" / "status.json").write_text('{"NSSP": ')
    record_failure(home, "RESP-NET", "HTTP 503", now)
    assert [warning.signal for warning in find_source_warnings(home, now)] == ["RESP-NET"]


def test_failure_appears_in_the_round_warnings_and_as_text_on_the_review_page(world, tmp_path):
    record_failure(world, "NSSP", "HTTP 503: <b>down</b>", datetime(2026, 1, 14, 21, tzinfo=UTC))
    record_failure(world, "NHSN official", "HTTP 500", datetime(2026, 6, 3, 21, tzinfo=UTC))
    arguments = ["forecast", "--date", "2026-01-17", "--recipe", "baseline", "--out", str(tmp_path / "out")]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    assert "NSSP: failed at the ingest of 2026-01-14: HTTP 503: <b>down</b>" in output
    (page_path,) = world.rounds.glob("2026-01-17/*/2026-01-17-review.html")
    page = page_path.read_text()
    assert "NHSN official" not in output + page
    assert "NSSP: failed at the ingest of 2026-01-14: HTTP 503: &lt;b&gt;down&lt;/b&gt;" in page
