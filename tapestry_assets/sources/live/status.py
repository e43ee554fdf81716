"""Each live source's last outcome, kept in the home, and the warnings that it gives a round."""

from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Literal

from filelock import FileLock
from pydantic import AwareDatetime, BaseModel, TypeAdapter

from tapestry_assets.settings.home import Home
from tapestry_assets.sources.live.freshness import FRESHNESS_RULES
from tapestry_assets.sources.live.state_files import get_state_path, read_state, write_state
from tapestry_assets.store import queries
from tapestry_models.hub.anomalies import Anomaly
from tapestry_models.weeks import EASTERN


class SourceStatus(BaseModel, frozen=True):
    checked_at: AwareDatetime
    outcome: Literal["ok", "stale", "failed"]
    cause: str = ""


_STATUSES = TypeAdapter(dict[str, SourceStatus])


def read_statuses(home: Home) -> dict[str, SourceStatus]:
    return read_state(get_state_path(home, "status"), _STATUSES)


def record_failure(home: Home, source: str, cause: str, now: datetime) -> None:
    _write_status(home, source, SourceStatus(checked_at=now, outcome="failed", cause=cause))


def record_success(home: Home, source: str, newest_weeks: Mapping[str, date], now: datetime) -> str:
    """Record that `source` responded with data up to `newest_weeks`. Returns why it is stale, or ""."""
    cause = FRESHNESS_RULES[source].describe_staleness(newest_weeks, now.astimezone(EASTERN).date())
    _write_status(home, source, SourceStatus(checked_at=now, outcome="stale" if cause else "ok", cause=cause))
    return cause


def find_source_warnings(home: Home, deadline: datetime) -> list[Anomaly]:
    """The failed and stale sources that affect the round due at `deadline`.

    An outcome from the week before `deadline` always does. One from another time does only if the store,
    from all sources together, lacks recent weeks of that source's signals at `deadline`.
    """
    problems = {
        source: status
        for source, status in read_statuses(home).items()
        if status.outcome != "ok" and source in FRESHNESS_RULES
    }
    newest_weeks = queries.get_newest_weeks(home) if problems else {}
    return [
        Anomaly(
            source,
            None,
            f"{status.outcome} at the ingest of {status.checked_at.astimezone(EASTERN):%Y-%m-%d}: "
            f"{status.cause}",
        )
        for source, status in problems.items()
        if deadline - timedelta(weeks=1) < status.checked_at <= deadline
        or FRESHNESS_RULES[source].describe_staleness(newest_weeks, deadline.astimezone(EASTERN).date())
    ]


def _write_status(home: Home, source: str, status: SourceStatus) -> None:
    path = get_state_path(home, "status")
    with FileLock(path.with_suffix(".lock")):
        write_state(path, _STATUSES, read_statuses(home) | {source: status})
