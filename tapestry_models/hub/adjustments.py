"""Apply a team's adjustments to a round's trajectories, from which every submitted output is derived."""

from collections.abc import Callable, Sequence

import numpy as np

from tapestry_models.data.domain import Domain
from tapestry_models.data.views import View
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.coherence import aggregate_children
from tapestry_models.forecasting.rounds import RoundPrediction, compute_ceiling, compute_quantiles
from tapestry_models.hub.decisions import Adjustment


def adjust_prediction(
    prediction: RoundPrediction,
    adjustments: Sequence[Adjustment],
    view: View,
    predict_recipe: Callable[[str], RoundPrediction],
) -> RoundPrediction:
    """Return a copy with `adjustments` applied in order. Other series keep their exact values.

    Where parents aggregate their children, a parent is adjusted through them, and follows any that are.
    """
    if not adjustments:
        return prediction
    domain, draws = view.domain, prediction.draws.copy()
    quantiles, is_fallback = prediction.quantiles.copy(), prediction.is_fallback.copy()
    for adjustment in adjustments:
        is_selected = _include_descendants(adjustment.select_series(domain), domain)[:, None]
        if adjustment.recipe:
            other = predict_recipe(adjustment.recipe)
            if (other.is_fallback | ~is_selected).all():
                raise TapestryError(
                    f"Decision {adjustment.id} ({adjustment.describe(domain)}) cannot be applied: that "
                    "recipe forecasts none of these series. Revoke it with `tapestry decisions --revoke`."
                )
            is_taken, sample_indices = is_selected & ~other.is_fallback, np.arange(len(draws))
            np.copyto(draws, other.draws[sample_indices * len(other.draws) // len(draws)], where=is_taken)
            np.copyto(quantiles, other.quantiles, where=is_taken[..., None])
            is_fallback &= ~is_taken
        previous = draws.copy()
        np.multiply(draws, adjustment.scale or 1, out=draws, where=is_selected)
        if adjustment.widen:
            np.copyto(draws, _widen_draws(draws, adjustment.widen), where=is_selected)
        np.clip(draws, 0, compute_ceiling(domain), out=draws)
        if domain.sums_children:
            aggregate_children(draws, view.panel, _include_ancestors(is_selected[:, 0], domain)[:, None])
            np.clip(draws, 0, compute_ceiling(domain), out=draws)
        is_changed = (draws != previous).any(axis=0)
        np.copyto(quantiles, compute_quantiles(draws, domain), where=is_changed[..., None])
    return RoundPrediction(quantiles, is_fallback, lambda: draws)


def _widen_draws(draws: np.ndarray, factor: float) -> np.ndarray:
    """Multiply each draw's distance from the median by `factor`, on the log scale if that moves it down.

    On the linear scale, every draw below `1 - 1 / factor` times the median would be clipped to 0.
    """
    median = np.median(draws, axis=0)
    is_lowered = (draws < median) & (factor > 1)
    ratios = np.divide(draws, median, out=np.ones_like(draws), where=is_lowered)
    return np.where(is_lowered, median * ratios**factor, median + factor * (draws - median))


def _include_ancestors(is_selected: np.ndarray, domain: Domain) -> np.ndarray:
    is_included, (targets, locations) = is_selected.copy(), np.nonzero(is_selected)
    while (has_parent := domain.parent_indices[locations] >= 0).any():
        targets, locations = targets[has_parent], domain.parent_indices[locations[has_parent]]
        is_included[targets, locations] = True
    return is_included


def _include_descendants(is_selected: np.ndarray, domain: Domain) -> np.ndarray:
    parents = domain.parent_indices
    while domain.sums_children and (added := is_selected[:, parents] & (parents >= 0) & ~is_selected).any():
        is_selected = is_selected | added
    return is_selected
