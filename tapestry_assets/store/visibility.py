"""The visibility limit: while a model fits or predicts under `realtime`, the store ends at its time limit.

The limit is an environment variable, so it also binds the model's threads and child processes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time, tzinfo

from tapestry_models.errors import LeakError
from tapestry_models.weeks import EASTERN

LIMIT_VARIABLE = "TAPESTRY_VISIBLE_UNTIL"


def get_visibility_limit() -> datetime | None:
    text = os.environ.get(LIMIT_VARIABLE)
    return datetime.fromisoformat(text) if text else None


@contextmanager
def limit_visibility(limit: datetime) -> Iterator[None]:
    """Hide everything released after `limit` inside the block. A nested block can only lower the limit."""
    outer_limit = get_visibility_limit()
    os.environ[LIMIT_VARIABLE] = min(limit, outer_limit or limit).isoformat()
    try:
        yield
    finally:
        os.environ.pop(LIMIT_VARIABLE, None)
        if outer_limit:
            os.environ[LIMIT_VARIABLE] = outer_limit.isoformat()


def get_last_queryable_time(limit: datetime, zone: tzinfo) -> datetime:
    """Return the end of the limit's day in `zone`. A query for that day is answered as of the limit."""
    return datetime.combine(limit.astimezone(zone).date(), time.max, zone)


def check_time_is_visible(timestamp: datetime, zone: tzinfo) -> None:
    if (limit := get_visibility_limit()) and timestamp > get_last_queryable_time(limit, zone):
        raise build_leak_error(f"The data as of {timestamp:%Y-%m-%d}", limit, zone)


def check_no_limit(subject: str) -> None:
    """Raise LeakError under a limit, for a `subject` that cannot be cut off at it."""
    if limit := get_visibility_limit():
        raise build_leak_error(subject, limit)


def build_leak_error(subject: str, limit: datetime, zone: tzinfo = EASTERN) -> LeakError:
    return LeakError(
        f"{subject} is not available to a model that may use only what was public by "
        f"{limit.astimezone(zone):%Y-%m-%d %H:%M %Z}."
    )
