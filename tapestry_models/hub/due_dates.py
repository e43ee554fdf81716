"""One hub's due dates, derived from the history of `submissions_due` in its `tasks.json`.

A hub either adds a round block for the rounds that it moves, or edits the block of all its rounds and reverts
the edit later. Such a shared block does not say which rounds an extension is meant for, so the commit time
decides. A missed extension only withholds data, whereas a false one leaks it, hence the two time limits.
"""

from calendar import SATURDAY
from collections.abc import Mapping, Sequence
from datetime import MAXYEAR, date, datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

from tapestry_models.data.deadlines import Deadlines
from tapestry_models.hub.rules import TasksConfig
from tapestry_models.weeks import EPOCH

MAX_DEDICATED_ROUNDS = 4  # A block that lists more rounds is shared.
# A shared block extends a round only if it was edited within these limits of the round's usual deadline.
MAX_EDIT_AGE = timedelta(weeks=2)
MAX_EDIT_DELAY = timedelta(days=1)
_MAX_OFFSET_DAYS = 366
_MAX_DATE = date(MAXYEAR - 2, 1, 1)  # Adding an offset to an earlier date cannot overflow.


class DueDate(NamedTuple):
    day: date
    is_shared: bool


class ConfigVersion(NamedTuple):
    committed: datetime
    due_dates: Mapping[date, DueDate]


def parse_due_dates(
    text: str, round_column: str = "reference_date", weekday: int = SATURDAY
) -> dict[date, DueDate]:
    """Return the due date of each round that a `tasks.json` lists. Raise `ValueError` if it is invalid."""
    due_dates: dict[date, DueDate] = {}
    for block in TasksConfig.model_validate_json(text).rounds:
        window = block.submissions_due
        if window is None or not _is_in_range(window.end):
            raise ValueError(f"submissions_due is missing or out of range: {window!r}")
        names = {name for task in block.model_tasks for name in task.get_allowed_values(round_column)}
        references = {date.fromisoformat(name) for name in names if name}
        for reference in (day for day in references if day.weekday() == weekday and _is_in_range(day)):
            due_date = DueDate(window.get_end_date(reference), len(references) > MAX_DEDICATED_ROUNDS)
            # If two blocks list a round, a dedicated block takes precedence over a shared one.
            if reference not in due_dates or due_dates[reference].is_shared > due_date.is_shared:
                due_dates[reference] = due_date
    return due_dates


def _is_in_range(day: int | date) -> bool:
    return EPOCH <= day < _MAX_DATE if isinstance(day, date) else abs(day) <= _MAX_OFFSET_DAYS


def derive_due_dates(versions: Sequence[ConfigVersion], deadlines: Deadlines) -> dict[date, date]:
    """Return the due date of each round that the hub listed in time. `versions` is ordered oldest first."""
    references = sorted({reference for version in versions for reference in version.due_dates})
    due_dates = {reference: _derive_due_date(versions, reference, deadlines) for reference in references}
    return {reference: day for reference, day in due_dates.items() if day}


def _derive_due_date(versions: Sequence[ConfigVersion], reference: date, deadlines: Deadlines) -> date | None:
    usual_deadline = deadlines.get_usual_deadline(reference)
    usual_day = reference + timedelta(days=deadlines.offset_days)
    earlier = [version for version in versions if version.committed <= usual_deadline]
    day = None
    if earlier and (in_force := earlier[-1].due_dates.get(reference)):
        unchanged = takewhile(lambda version: version.due_dates.get(reference) == in_force, reversed(earlier))
        edited = min(version.committed for version in unchanged)
        has_expired = in_force.is_shared and usual_deadline - edited > MAX_EDIT_AGE
        day = min(in_force.day, usual_day) if has_expired else in_force.day
    # After the usual deadline, an edit can only extend the round, and only to a time that is still to come.
    for previous, version in zip([None, *versions], versions, strict=False):
        due_date = version.due_dates.get(reference)
        if due_date is None or (previous and previous.due_dates.get(reference) == due_date):
            continue
        delay = version.committed - usual_deadline
        is_timely = delay > timedelta() and (delay <= MAX_EDIT_DELAY or not due_date.is_shared)
        if is_timely and due_date.day > (day or usual_day):
            day = due_date.day if version.committed <= deadlines.convert_to_utc(due_date.day) else day
    return day
