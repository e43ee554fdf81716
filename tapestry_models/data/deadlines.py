"""Round deadlines as an immutable value: a weekly rule and the rounds that deviate from it."""

from calendar import SATURDAY, day_name
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tapestry_models.errors import TapestryError
from tapestry_models.weeks import EASTERN

WEEK = timedelta(weeks=1)


class MovedDeadline(NamedTuple):
    reference: date
    deadline: datetime  # In UTC.
    origin: str  # "built in", "override", or the hubs whose tasks.json sets it.


@dataclass(frozen=True)
class Deadlines:
    """A round is due `offset_days` from its reference date at `local_time`, unless `moved` lists it."""

    offset_days: int
    local_time: time
    timezone: ZoneInfo
    moved: tuple[MovedDeadline, ...] = ()
    reference_weekday: int = int(SATURDAY)  # Of the dates that name rounds; Monday is 0.

    @cached_property
    def digest(self) -> str:
        """A hash of the rule and the moved deadlines, without their origins."""
        moved = [f"{move.reference}={move.deadline.isoformat()}" for move in self.moved]
        rule = f"{self.reference_weekday} {self.offset_days} {self.local_time} {self.timezone}"
        return sha256(f"{rule} {moved}".encode()).hexdigest()

    def get_deadline(self, reference: date) -> datetime:
        """Return the round's deadline in UTC."""
        moved = (move.deadline for move in self.moved if move.reference == reference)
        return next(moved, None) or self.get_usual_deadline(reference)

    def get_usual_deadline(self, reference: date) -> datetime:
        return self.convert_to_utc(reference + timedelta(days=self.offset_days))

    def get_next_reference(self, day: date) -> date:
        """Return the first reference date on or after `day`."""
        return day + timedelta(days=(self.reference_weekday - day.weekday()) % 7)

    def check_reference_date(self, reference: date) -> None:
        if reference != (expected := self.get_next_reference(reference)):
            raise TapestryError(
                f"{reference} is a {reference:%A}. "
                f"A reference date is a {day_name[self.reference_weekday]}, such as {expected}."
            )

    def get_coming_round(self, now: datetime) -> date:
        """Return the reference date of the first round whose deadline has not passed."""
        reference = self.get_next_reference(now.date() - timedelta(days=self.offset_days)) - 2 * WEEK
        while self.get_deadline(reference) < now:
            reference += WEEK
        return reference

    def convert_to_utc(self, value: date | datetime) -> datetime:
        """Interpret a date as `local_time` on that day, and a naive datetime as being in `timezone`."""
        if not isinstance(value, datetime):
            value = datetime.combine(value, self.local_time)
        return value.replace(tzinfo=value.tzinfo or self.timezone).astimezone(UTC)

    def format_time(self, timestamp: datetime) -> str:
        return f"{timestamp.astimezone(self.timezone):%A %Y-%m-%d %H:%M %Z}"

    def move_round(self, reference: date, deadline: date | datetime, origin: str) -> Deadlines:
        """Return a copy with one round's deadline replaced. It is not validated: see `find_error`."""
        others = [move for move in self.moved if move.reference != reference]
        move = MovedDeadline(reference, self.convert_to_utc(deadline), origin)
        return replace(self, moved=tuple(sorted([*others, move])))

    def find_error(self, reference: date, deadline: datetime) -> str | None:
        """Return why `deadline` is invalid for round `reference`, or None if it is valid."""
        prefix = f"Round {reference} cannot be due on {self.format_time(deadline)}"
        previous, following = reference - WEEK, reference + WEEK
        # The first target week is the newest input week of the following round, published on its due date.
        publication_date = following + timedelta(days=self.offset_days)
        if deadline.astimezone(self.timezone).date() >= publication_date:
            return (
                f"{prefix}: the data of its target week {reference} is published on {publication_date}. "
                "The deadline must be before that day."
            )
        if deadline <= (limit := max(self.get_deadline(previous), self.get_usual_deadline(previous))):
            return f"{prefix}: it must be due after round {previous} ({self.format_time(limit)})."
        if deadline >= (limit := self.get_deadline(following)):
            return f"{prefix}: it must be due before round {following} ({self.format_time(limit)})."
        return None


def _build_cdc_deadlines() -> Deadlines:
    """Wednesday 23:00 US Eastern, with the known exceptions. Where the hubs differed, the earliest holds."""
    exceptions = {
        "2024-12-28": "2024-12-26",
        "2025-01-04": "2025-01-02",
        "2025-12-27": "2025-12-29",
        "2026-01-03": "2026-01-04",
        "2026-11-14": "2026-11-12",  # Only FluSight's tasks.json has it; all three hubs accepted files.
        "2026-11-28": "2026-11-26",
        "2026-12-26": "2026-12-28",
        "2027-01-02": "2027-01-04",
    }
    deadlines = Deadlines(-3, time(23), EASTERN)
    for reference, due_date in exceptions.items():
        deadlines = deadlines.move_round(
            date.fromisoformat(reference), date.fromisoformat(due_date), "built in"
        )
    return deadlines


# A home's own deadlines add its hubs' tasks.json and its overrides to these.
CDC_DEADLINES = _build_cdc_deadlines()
