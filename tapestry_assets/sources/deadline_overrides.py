"""Parse, set, reset and list deadline overrides."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime

from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.parsing import parse_time_argument
from tapestry_assets.store.deadlines import (
    apply_overrides,
    load_deadlines,
    read_hub_due_dates,
    read_overrides,
    write_overrides,
)
from tapestry_assets.store.writing import lock_store
from tapestry_models.errors import TapestryError
from tapestry_models.weeks import EASTERN

_EASTERN_SUFFIX = re.compile(r"\s+(e[sd]?t|eastern)$", re.IGNORECASE)
_BARE_HOUR = re.compile(r"(?<=[ t])(\d{1,2})(?= ?[ap]m$)", re.IGNORECASE)


def parse_round(home: Home, text: str) -> date:
    reference = parse_time_argument(text, allow_time=False).date()
    read_domain(home).deadlines.check_reference_date(reference)
    return reference


def parse_deadline(home: Home, text: str) -> datetime:
    """Parse a time, in the domain's zone unless it states another. A bare date means the usual time."""
    deadlines = read_domain(home).deadlines
    normalized = _BARE_HOUR.sub(r"\1:00", _EASTERN_SUFFIX.sub("", text.strip()))
    try:
        parsed = parse_time_argument(normalized)
    except TapestryError:
        raise TapestryError(
            f"Invalid or ambiguous time {text!r}; expected a time in {deadlines.timezone}, "
            "such as 2026-12-28T23:00."
        ) from None
    if _EASTERN_SUFFIX.search(text.strip()):
        deadlines = replace(deadlines, timezone=EASTERN)
    return deadlines.convert_to_utc(parsed if ":" in normalized else parsed.date())


def set_override(home: Home, reference: date, deadline: datetime) -> None:
    with _edit_overrides(home) as overrides:
        if error := load_deadlines(home).find_error(reference, deadline):
            raise TapestryError(error)
        overrides[reference] = deadline


def reset_override(home: Home, reference: date) -> bool:
    """Remove a round's override. Returns whether it had one."""
    if reference not in read_overrides(home):
        return False
    with _edit_overrides(home) as overrides:
        overrides.pop(reference, None)
    return True


@contextmanager
def _edit_overrides(home: Home) -> Iterator[dict[date, datetime]]:
    """Yield the overrides under the home's write lock, and save them if they are still valid."""
    with lock_store(home):
        overrides = read_overrides(home)
        yield overrides
        apply_overrides(home, overrides)
        write_overrides(home, overrides)


def list_round_deadlines(home: Home, reference: date | None = None) -> list[tuple[date, datetime, str]]:
    """Return the round, deadline and origin of `reference`, or of each round that anyone has moved."""
    deadlines, hub_due_dates = load_deadlines(home), read_hub_due_dates(home)
    origins = {move.reference: move.origin for move in deadlines.moved}
    for round_, due_dates in hub_due_dates.items():
        usual_deadline = deadlines.get_usual_deadline(round_)
        if any(deadlines.convert_to_utc(day) != usual_deadline for day in due_dates.values()):
            listed = ", ".join(f"{hub} {day}" for hub, day in sorted(due_dates.items()))
            origins.setdefault(round_, f"not moved; tasks.json has {listed}")
    return [
        (round_, deadlines.get_deadline(round_).astimezone(deadlines.timezone), origins.get(round_, "usual"))
        for round_ in ([reference] if reference else sorted(origins))
    ]
