"""Group a round's anomalies by cause, and rank the groups by how much they could cost."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tapestry_models.data.domain import Domain
from tapestry_models.hub.anomalies import Anomaly
from tapestry_models.places import US
from tapestry_models.signals import US_WEIGHT

MIN_SEVERITY = 0.5  # A group is minor if every anomaly in it is less severe.
MIN_SHARED_PLACES = 4  # The same anomaly in this many places is taken to have one cause.
MAX_LISTED_ANOMALIES = 3


class AnomalyGroup(NamedTuple):
    title: str
    anomalies: list[Anomaly]  # The costliest first.
    cost: float  # The possible rise of the round's composite WIS relative to a flat forecast's. May be inf.

    @property
    def by_series(self) -> list[list[Anomaly]]:
        return _split_by_series(self.anomalies)

    @property
    def is_minor(self) -> bool:
        return all(anomaly.severity < MIN_SEVERITY for anomaly in self.anomalies)


def group_anomalies(anomalies: Sequence[Anomaly], domain: Domain) -> list[AnomalyGroup]:
    """Return the groups in order of decreasing cost, with the minor ones last. A series counts once.

    Anomalies of whole signals form one group. So does an anomaly that many places share. The others are
    grouped by place, because one faulty feed shows in several of a place's targets and groups.
    """
    weights = dict(zip(domain.target_names, _compute_score_weights(domain), strict=True))

    def compute_cost(anomaly: Anomaly) -> float:
        return anomaly.severity * (
            1 if anomaly.location is None else weights[anomaly.signal][anomaly.location]
        )

    current = sorted((anomaly for anomaly in anomalies if anomaly.severity), key=compute_cost, reverse=True)
    places, members = defaultdict(set), defaultdict(list)
    for anomaly in current:
        places[_get_shared_cause(anomaly)].add(_get_place(anomaly, domain))
    for anomaly in current:
        cause = _get_shared_cause(anomaly)
        members[cause if len(places[cause]) >= MIN_SHARED_PLACES else _get_place(anomaly, domain)].append(
            anomaly
        )
    groups = [
        AnomalyGroup(
            _format_title(group, domain),
            group,
            sum(compute_cost(series[0]) for series in _split_by_series(group)),
        )
        for group in members.values()
    ]
    if earlier := [anomaly for anomaly in anomalies if not anomaly.severity]:
        earlier.sort(key=lambda anomaly: -anomaly.weeks.stop)
        groups.append(AnomalyGroup("Reports masked in earlier rounds", earlier, 0))
    return sorted(groups, key=lambda group: (group.is_minor, -group.cost))


def format_warnings(groups: Sequence[AnomalyGroup]) -> list[str]:
    """Return lines for a terminal, without the minor groups, and with the first few locations of others."""
    lines: list[str] = []
    for group in (group for group in groups if not group.is_minor):
        listed = group.anomalies[: None if group.anomalies[0].location is None else MAX_LISTED_ANOMALIES]
        lines += map(str, listed)
        if omitted_count := len(group.anomalies) - len(listed):
            lines[-1] += f" The review page has {omitted_count:,} more under “{group.title}”."
    return lines


def _split_by_series(anomalies: Sequence[Anomaly]) -> list[list[Anomaly]]:
    series = defaultdict(list)
    for anomaly in anomalies:
        series[anomaly.signal, anomaly.location].append(anomaly)
    return list(series.values())


def _compute_score_weights(domain: Domain) -> np.ndarray:
    """Return the weight `[target, location]` of each series in the composite score."""
    is_scored = domain.is_forecast & domain.is_scored
    weights = is_scored / np.maximum(is_scored.sum(axis=1, keepdims=True), 1)
    if domain.is_cdc:
        weights *= (1 - US_WEIGHT) / (1 - weights[:, [US]])
        weights[:, US] = US_WEIGHT
    target_weights = np.array([[target.weight] for target in domain.targets])
    return weights * target_weights / target_weights.sum()


def _get_shared_cause(anomaly: Anomaly) -> Hashable:
    """Reports share a cause if the same weeks are affected, and forecasts if they are of one signal."""
    return anomaly.cause, anomaly.weeks or anomaly.signal


def _get_place(anomaly: Anomaly, domain: Domain) -> str | None:
    return None if anomaly.location is None else domain.locations[anomaly.location].code


def _format_title(anomalies: Sequence[Anomaly], domain: Domain) -> str:
    causes = ", ".join(dict.fromkeys(anomaly.cause.lower() for anomaly in anomalies))
    locations = (domain.locations[anomaly.location] for anomaly in anomalies if anomaly.location is not None)
    names = list({location.code: location.name or location.code for location in locations}.values())
    if len(names) == 1:
        return f"{names[0]}: {causes}"
    return causes.capitalize() + (f" in {len(names):,} locations" if names else "")
