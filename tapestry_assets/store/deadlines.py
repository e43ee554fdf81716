"""A home's deadlines. In order of precedence: its overrides, the built-in exceptions, its hubs' due dates."""

import json
from collections import defaultdict
from collections.abc import Mapping
from datetime import date, datetime

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.domains import format_domain_option, read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.yaml_files import read_yaml
from tapestry_assets.store.manifest import LAST_YEAR, get_verified_path, read_entries
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError
from tapestry_models.weeks import EPOCH


def get_due_dates_part_name(domain: Domain) -> str:
    """Name a hub's config part that maps rounds to due dates. It holds only for the rule that it assumed."""
    return "due-dates.json" if domain.is_cdc else f"due-dates{domain.deadlines.offset_days:+}.json"


def load_deadlines(home: Home) -> Deadlines:
    deadlines = apply_overrides(home, read_overrides(home))
    fixed_rounds = {move.reference for move in deadlines.moved}
    for reference, due_dates in sorted(read_hub_due_dates(home).items()):
        earliest = min(due_dates.values())
        deadline = deadlines.convert_to_utc(earliest)
        if reference in fixed_rounds or deadline == deadlines.get_usual_deadline(reference):
            continue
        if deadlines.find_error(reference, deadline) is None:
            hubs = ", ".join(sorted(hub for hub, due_date in due_dates.items() if due_date == earliest))
            deadlines = deadlines.move_round(reference, deadline, f"tasks.json of {hubs}")
    return deadlines


def read_hub_due_dates(home: Home) -> dict[date, dict[str, date]]:
    """For each round, the due date of every ingested hub that lists it. The newest edition is used."""
    due_dates: dict[date, dict[str, date]] = defaultdict(dict)
    part_name = get_due_dates_part_name(read_domain(home))
    for entry in sorted(read_entries(home), key=lambda entry: entry.edition):
        for part in entry.parts:
            if (part.holds, part.name) == ("config", part_name):
                for reference, due_date in json.loads(
                    get_verified_path(home, entry, part).read_bytes()
                ).items():
                    due_dates[date.fromisoformat(reference)][entry.source] = date.fromisoformat(due_date)
    return dict(due_dates)


def apply_overrides(home: Home, overrides: Mapping[date, datetime]) -> Deadlines:
    """The built-in deadlines with `overrides`, which are validated against them and each other."""
    deadlines = read_domain(home).deadlines
    for reference, deadline in overrides.items():
        deadlines = deadlines.move_round(reference, deadline, "override")
    for reference, deadline in overrides.items():
        if error := deadlines.find_error(reference, deadline):
            raise TapestryError(
                f"{home.deadlines}: {error} "
                f"Remove it with `tapestry deadline {reference} --reset{format_domain_option(home.domain)}`."
            )
    return deadlines


def read_overrides(home: Home) -> dict[date, datetime]:
    overrides, deadlines = {}, read_domain(home).deadlines
    for key, value in (read_yaml(home.deadlines) if home.deadlines.exists() else {}).items():
        try:
            reference, text = date.fromisoformat(str(key)), str(value)
            deadline = datetime.fromisoformat(text) if ":" in text else date.fromisoformat(text)
            if not all(EPOCH.year <= day.year <= LAST_YEAR for day in (reference, deadline)):
                raise ValueError("year out of range")
            deadlines.check_reference_date(reference)
        except ValueError, TapestryError:
            raise TapestryError(
                f"{home.deadlines}: invalid entry `{key}: {value}`; "
                "expected a reference date and a time, such as `2026-12-26: 2026-12-28T23:00`."
            ) from None
        overrides[reference] = deadlines.convert_to_utc(deadline)
    return overrides


def write_overrides(home: Home, overrides: Mapping[date, datetime]) -> None:
    timezone = read_domain(home).timezone
    lines = [
        f"{reference}: {deadline.astimezone(timezone).isoformat()}\n"
        for reference, deadline in sorted(overrides.items())
    ]
    write_atomically(
        home.deadlines, "".join(["# Round: deadline. Written by `tapestry deadline`.\n", *lines])
    )
