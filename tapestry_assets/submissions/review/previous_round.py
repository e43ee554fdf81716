"""The previous round's first horizon, scored against the newest reports."""

from typing import NamedTuple

import numpy as np

from tapestry_assets.pages.arrays import select_fan_levels
from tapestry_models.data.views import View
from tapestry_models.scoring.wis import compute_wis


class PreviousScore(NamedTuple):
    signal: str
    series_count: int
    mean_wis: str  # In the signal's display unit.
    inner_share: float  # Of the reports, inside the narrowest interval that the charts draw.
    outer_share: float
    above_count: int  # Of the reports above the widest interval.
    below_count: int


def score_previous_round(view: View, quantiles: np.ndarray) -> list[PreviousScore]:
    """Score each signal of `quantiles[target, horizon, location, level]` that has a newest report."""
    domain, scores = view.domain, []
    levels = [domain.levels.index(level) for level in select_fan_levels(domain)]
    for target, forecast in zip(domain.targets, quantiles[:, 0], strict=True):
        reported = view.panel[target.name][-1]
        is_scored = np.isfinite(reported) & np.isfinite(forecast).all(axis=1)
        if not is_scored.any():
            continue
        forecast, reported = forecast[is_scored].astype(np.float32), reported[is_scored]
        lowest, _, lower, _, upper, _, highest = forecast[:, levels].T
        scores.append(
            PreviousScore(
                target.name,
                len(reported),
                target.format_value(compute_wis(forecast, reported, domain.levels).mean()),
                ((lower <= reported) & (reported <= upper)).mean(),
                ((lowest <= reported) & (reported <= highest)).mean(),
                (reported > highest).sum(),
                (reported < lowest).sum(),
            )
        )
    return scores
