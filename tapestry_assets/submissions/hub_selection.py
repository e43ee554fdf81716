"""Select the targets whose data is recent enough to forecast from."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from tapestry_assets.settings.domains import format_command
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_assets.submissions.late_releases import describe_late_release
from tapestry_models.data.views import View
from tapestry_models.errors import TapestryError
from tapestry_models.hub.anomalies import Anomaly
from tapestry_models.hub.staleness import get_lag_weeks, get_max_lag_weeks, is_stale


class SignalSelection(NamedTuple):
    signals: list[str]
    warnings: list[Anomaly]  # One for each signal that is too stale to forecast from.


def select_signals(
    home: Home, view: View, requested: Sequence[str], allow_stale: bool, allow_stale_hint: str, now: datetime
) -> SignalSelection:
    """Until the deadline, omit each stale target. Raise if all of `requested` are stale.

    In `cdc`, a hub's admissions decide for both of its targets. A past round keeps its stale targets, as
    its backtest does.
    """
    domain = view.domain
    has_data = {signal: get_lag_weeks(view, signal) is not None for signal in requested}
    signals = [signal for signal in requested if has_data[signal] or domain.is_cdc]
    if allow_stale and any(has_data.values()):
        return SignalSelection(signals, [])
    deciders = {
        signal: domain.get_hub(signal).admissions if domain.is_cdc else signal for signal in requested
    }
    deadline = domain.deadlines.get_deadline(view.reference_date)
    causes = {
        signal: _describe_staleness(home, view, signal, deadline, allow_stale_hint)
        for signal in dict.fromkeys(deciders.values())
        if is_stale(view, signal)
    }
    if causes.keys() == set(deciders.values()):
        lines = "".join(f"\n  {signal}: {cause}" for signal, cause in causes.items())
        raise TapestryError(f"The data is too stale to forecast round {view.reference_date}.{lines}")
    if now <= deadline:
        signals = [signal for signal in signals if deciders[signal] not in causes]
    if domain.is_cdc:
        withheld, unfit = "no file for the {} hub.", "the {} hub's file is not fit to send."
    else:
        withheld, unfit = "it is left out of the file.", "its forecast is not fit to send."
    warnings = [
        Anomaly(
            signal,
            None,
            f"{(unfit if signal in signals else withheld).format(domain.get_hub(signal).name)} {cause}",
        )
        for signal, cause in causes.items()
    ]
    return SignalSelection(signals, warnings)


def _describe_staleness(
    home: Home, view: View, signal: str, deadline: datetime, allow_stale_hint: str
) -> str:
    domain, ingest = view.domain, f"Run {format_command(home, 'ingest')}"
    lag, late_release = get_lag_weeks(view, signal), describe_late_release(home, view, signal)
    if lag is None:
        return f"Nothing that was public by the deadline has been ingested. {late_release or f'{ingest}.'}"
    released = queries.query_last_releases(home, deadline).get(signal)
    last_release = (
        f"The last release was on {released.astimezone(domain.timezone):%Y-%m-%d}. " if released else ""
    )
    advice = f"{late_release} To forecast without it," if late_release else f"{ingest}, or"
    return (
        f"{last_release}The newest week is {domain.get_week_end(view.origin - lag)}, and the round needs "
        f"{domain.get_week_end(view.origin - get_max_lag_weeks(view, signal))} or later. "
        f"{advice} {allow_stale_hint}."
    )
