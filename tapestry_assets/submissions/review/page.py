"""Render the review page of a round."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tapestry_assets.pages.arrays import select_fan_levels
from tapestry_assets.pages.labels import format_signal_name
from tapestry_assets.pages.rendering import render_template
from tapestry_assets.submissions.review.commands import format_command, list_commands
from tapestry_assets.submissions.review.outputs import HISTORY_WEEKS, build_targets, list_weeks
from tapestry_assets.submissions.review.previous_round import score_previous_round
from tapestry_assets.submissions.round_content import RoundContent
from tapestry_models.data.domain import GROUP_SEPARATOR
from tapestry_models.hub.anomalies import Anomaly
from tapestry_models.hub.anomaly_groups import group_anomalies
from tapestry_models.hub.decisions import Mask

MAX_SERIES = 10_000  # About 2 MB of chart data.
MAX_ANOMALIES = 2_000  # Those shown on their charts.


def render_review_page(content: RoundContent) -> str:
    view, domain, previous = content.view, content.view.domain, content.previous
    groups = group_anomalies(content.anomalies, domain)
    anomalies = [
        (anomaly, group.is_minor)
        for group in groups
        for anomaly in group.anomalies
        if anomaly.location is not None and anomaly.severity
    ]
    locations = _select_locations(content, [anomaly for anomaly, _ in anomalies])
    levels = select_fan_levels(domain)
    data = {
        "levels": levels,
        "weeks": [domain.get_week_end(week) for week in list_weeks(view).tolist()],
        "historyWeeks": HISTORY_WEEKS,
        "firstHorizon": domain.horizons[0],
        "locations": [
            {"key": location.key, "label": location.label, "group": GROUP_SEPARATOR.join(location.groups)}
            for location in (domain.locations[index] for index in locations)
        ],
        "targets": build_targets(view, content.tables, previous.quantiles if previous else None, locations),
        "decisions": [
            {
                "text": f"{decision.describe(domain)}: {decision.reason}",
                "signals": [
                    index
                    for index, name in enumerate(domain.target_names)
                    if name in decision.signals or not decision.signals
                ],
                "locations": decision.locations,
            }
            for decision in content.decisions
            if not isinstance(decision, Mask) or decision.get_weeks(domain).stop > view.round - HISTORY_WEEKS
        ],
    }
    return render_template(
        "submissions.review/review.html",
        title=content.title,
        data=data,
        content=content,
        domain=domain,
        groups=groups,
        chart_anomalies=anomalies[:MAX_ANOMALIES],
        omitted_anomaly_count=max(len(anomalies) - MAX_ANOMALIES, 0),
        series_count=content.forecast.is_submitted[np.isin(domain.target_names, content.signals)].sum(),
        omitted_location_count=content.forecast.is_submitted.any(axis=0).sum() - len(locations),
        previous_scores=score_previous_round(view, previous.quantiles) if previous else [],
        inner_coverage=levels[4] - levels[2],
        outer_coverage=levels[6] - levels[0],
        name_signal=partial(format_signal_name, domain=domain),
        list_commands=partial(list_commands, view),
        format_command=partial(format_command, domain),
    )


def _select_locations(content: RoundContent, ranked_anomalies: Sequence[Anomaly]) -> np.ndarray:
    """Return the indices of the submitted locations. Over `MAX_SERIES`, the flagged and largest are kept."""
    sizes = sum(np.nansum(content.view.panel[signal][-HISTORY_WEEKS:], axis=0) for signal in content.signals)
    largest_first = np.argsort(-sizes, kind="stable")
    submitted = largest_first[content.forecast.is_submitted.any(axis=0)[largest_first]]
    ranked = dict.fromkeys([*(anomaly.location for anomaly in ranked_anomalies), *submitted.tolist()])
    return np.sort(np.array(list(ranked)[: MAX_SERIES // len(content.signals)], int))
