"""Explain a round's missing weeks when the store has them, released after the deadline."""

import pandas as pd

from tapestry_assets.settings.domains import format_command
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_models.data.views import View
from tapestry_models.hub.staleness import get_lag_weeks, get_usual_lag_weeks
from tapestry_models.weeks import EPOCH


def describe_late_release(home: Home, view: View, signal: str) -> str | None:
    """Return a message with the command that admits the late weeks of `signal`, or None if there are none."""
    domain, lag = view.domain, get_lag_weeks(view, signal)
    if lag is not None and lag <= get_usual_lag_weeks(view, signal):
        return None
    deadlines, reference = domain.deadlines, view.reference_date
    deadline = deadlines.get_deadline(reference)
    first_week = EPOCH if lag is None else domain.get_week_end(view.round - lag)
    releases = queries.find_first_releases(
        home, signal, first_week, domain.get_week_end(view.origin), deadline
    )
    if not releases:
        return None

    def describe_release(week: pd.Timestamp) -> str:
        return (
            f"Newer data is stored: week {week:%Y-%m-%d} was released on "
            f"{deadlines.format_time(releases[week])}, "
            f"after the deadline of {deadlines.format_time(deadline)}"
        )

    for week in sorted(releases, reverse=True):
        released = releases[week].ceil("min").to_pydatetime().astimezone(deadlines.timezone)
        extended = max(deadlines.convert_to_utc(released.date()), released).astimezone(deadlines.timezone)
        if deadlines.find_error(reference, extended) is None:
            command = format_command(home, f"deadline {reference} {extended:%Y-%m-%dT%H:%M}")
            return f"{describe_release(week)}. If the hubs extended this round, run {command}."
    return f"{describe_release(min(releases))}, which is too late for `tapestry deadline` to admit it."
