"""List, override and reset the deadlines of rounds."""

from datetime import date

import pandas as pd

from tapestry_assets.api.calls import Day, attach_notes, format_day, refuse_in_models
from tapestry_assets.settings.domains import open_home
from tapestry_assets.settings.home import Home
from tapestry_assets.sources import deadline_overrides as overrides
from tapestry_models.notes import add_note


@refuse_in_models
def list_deadlines(reference_date: Day | None = None, *, domain: str = "cdc") -> pd.DataFrame:
    """Return `round, deadline, origin` of one round, or of each that is moved or that some hub has moved."""
    home = open_home(domain)
    reference = None if reference_date is None else overrides.parse_round(home, format_day(reference_date))
    return _describe_rounds(home, reference)


@refuse_in_models
def set_deadline(reference_date: Day, time: Day, *, domain: str = "cdc") -> pd.DataFrame:
    """Override a round's deadline, and return its row. `time` is in the domain's zone unless it has one."""
    home = open_home(domain)
    reference = overrides.parse_round(home, format_day(reference_date))
    overrides.set_override(home, reference, overrides.parse_deadline(home, str(time)))
    return _describe_rounds(home, reference)


@refuse_in_models
@attach_notes
def reset_deadline(reference_date: Day, *, domain: str = "cdc") -> pd.DataFrame:
    """Remove a round's override, and return its row."""
    home = open_home(domain)
    reference = overrides.parse_round(home, format_day(reference_date))
    if not overrides.reset_override(home, reference):
        add_note(f"Round {reference} has no override.")
    return _describe_rounds(home, reference)


def _describe_rounds(home: Home, reference: date | None) -> pd.DataFrame:
    rows = pd.DataFrame(
        overrides.list_round_deadlines(home, reference), columns=["round", "deadline", "origin"]
    )
    return rows.astype({"round": "datetime64[ns]"})
