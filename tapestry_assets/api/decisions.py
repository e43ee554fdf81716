"""Record a team's decisions, and what it sent.

A decision is returned as its row of `list_decisions`. Its `reference_date` defaults to the coming round.
"""

from collections.abc import Iterable

import pandas as pd

from tapestry_assets.api.calls import (
    Day,
    OneOrMany,
    attach_notes,
    parse_day,
    parse_optional_day,
    refuse_in_models,
    to_list,
)
from tapestry_assets.settings.domains import open_home, read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.submissions import decision_log, sent
from tapestry_models.hub.decisions import Decision


@refuse_in_models
@attach_notes
def mask_reports(
    signal: str,
    week: Day,
    *,
    reason: str,
    locations: OneOrMany[str] | None = None,
    until: Day | None = None,
    any_value: bool = False,
    domain: str = "cdc",
) -> pd.DataFrame:
    """Treat the reports from `week` to `until` as missing, in every round that is not yet due."""
    home, first, last = open_home(domain), parse_day(week), parse_optional_day(until)
    mask = decision_log.mask_reports(home, signal, first, reason, to_list(locations), last, any_value)
    return _describe_decisions(home, [mask])


@refuse_in_models
@attach_notes
def exclude_forecasts(
    *,
    reason: str,
    hub: str | None = None,
    targets: OneOrMany[str] | None = None,
    locations: OneOrMany[str] | None = None,
    reference_date: Day | None = None,
    until: Day | None = None,
    domain: str = "cdc",
) -> pd.DataFrame:
    """Leave a hub, targets or locations out of the rounds `reference_date` to `until`."""
    home, first, last = open_home(domain), parse_optional_day(reference_date), parse_optional_day(until)
    exclusion = decision_log.exclude_forecasts(
        home, reason, hub, to_list(targets), to_list(locations), first, last
    )
    return _describe_decisions(home, [exclusion])


@refuse_in_models
@attach_notes
def adjust_forecasts(
    targets: OneOrMany[str],
    *,
    reason: str,
    locations: OneOrMany[str] | None = None,
    scale: float | None = None,
    widen: float | None = None,
    recipe: str | None = None,
    reference_date: Day | None = None,
    until: Day | None = None,
    domain: str = "cdc",
) -> pd.DataFrame:
    """Scale or widen forecasts, or take those of `recipe`, in the rounds `reference_date` to `until`."""
    home, first, last = open_home(domain), parse_optional_day(reference_date), parse_optional_day(until)
    adjustment = decision_log.adjust_forecasts(
        home, to_list(targets), reason, to_list(locations), scale, widen, recipe, first, last
    )
    return _describe_decisions(home, [adjustment])


@refuse_in_models
def list_decisions(*, domain: str = "cdc") -> pd.DataFrame:
    """Return every decision: `id, kind, description, reason, made_at, revoked_at`, and all its `fields`."""
    home = open_home(domain)
    return _describe_decisions(home, decision_log.read_decisions(home))


@refuse_in_models
def revoke_decision(decision_id: int, *, domain: str = "cdc") -> pd.DataFrame:
    """End a decision. Rounds that were due while it was in force keep it."""
    home = open_home(domain)
    return _describe_decisions(home, [decision_log.revoke_decision(home, decision_id)])


@refuse_in_models
def mark_sent(
    reference_date: Day,
    edition: int | None = None,
    *,
    hubs: OneOrMany[str] | None = None,
    domain: str = "cdc",
) -> pd.DataFrame:
    """Mark an edition as sent. Return every mark: `round, hub, model, edition, marked_at, description`."""
    home = open_home(domain)
    return _describe_marks(home, sent.mark_sent(home, parse_day(reference_date), edition, to_list(hubs)))


@refuse_in_models
def unmark_sent(
    reference_date: Day, *, hubs: OneOrMany[str] | None = None, domain: str = "cdc"
) -> pd.DataFrame:
    """Remove a round's marks of `hubs`, or all of them. Return those that remain."""
    home = open_home(domain)
    return _describe_marks(home, sent.unmark_sent(home, parse_day(reference_date), to_list(hubs)))


def _describe_decisions(home: Home, decisions: Iterable[Decision]) -> pd.DataFrame:
    domain = read_domain(home)
    rows = [
        {
            **dict(decision),
            "description": decision.describe(domain),
            "fields": decision.model_dump(mode="json"),
        }
        for decision in decisions
    ]
    return pd.DataFrame(
        rows, columns=["id", "kind", "description", "reason", "made_at", "revoked_at", "fields"]
    )


def _describe_marks(home: Home, files: Iterable[sent.SentFile]) -> pd.DataFrame:
    rows = [
        {
            **dict(file),
            "round": pd.Timestamp(file.reference),
            "description": file.open_edition(home).describe(),
        }
        for file in files
    ]
    return pd.DataFrame(rows, columns=["round", "hub", "model", "edition", "marked_at", "description"])
