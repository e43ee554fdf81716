"""The nowcasts that a recipe makes, whichever of its components makes them."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.data.views import View
from tapestry_models.nowcasting.distribution import Nowcast
from tapestry_models.nowcasting.interface import NowcastFunction, run_nowcaster
from tapestry_models.nowcasting.learned import estimate_nowcast
from tapestry_models.recipes.network import Network
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.recipes.reporting import Signals, covers_signal

NOWCASTER_LABELS = {
    "learned": "the learned nowcaster",
    "chain": "the adaptive chain",
    "ridge": "a ridge nowcaster",
    "tree": "a tree nowcaster",
}


class NowcastSource(NamedTuple):
    label: str
    signals: Signals  # The signals that it corrects.
    fit: Literal["forecaster", "nowcaster"] | None  # The fit whose state it needs.


def get_nowcast_source(recipe: Recipe) -> NowcastSource | None:
    if recipe.correction:
        kind, signals = recipe.correction.nowcaster.kind, recipe.correction.signals
        return NowcastSource(NOWCASTER_LABELS[kind], signals, None if kind == "learned" else "nowcaster")
    if isinstance(recipe.forecaster, Network) and recipe.forecaster.reconstruction > 0:
        return NowcastSource("the median of its own reconstruction", "all", "forecaster")
    if isinstance(recipe.forecaster, Pooled) and recipe.forecaster.nowcast:
        return NowcastSource(NOWCASTER_LABELS["learned"], "all", None)
    return None


def build_nowcast(recipe: Recipe, state: State) -> NowcastFunction:
    """Return the nowcast function of a recipe that has a `NowcastSource`."""
    source = get_nowcast_source(recipe)
    if source is None or source.fit is None:
        return estimate_nowcast
    return _build_point_nowcast(recipe, state)


def _build_point_nowcast(recipe: Recipe, state: State) -> Callable[[View], np.ndarray]:
    if recipe.correction:
        return partial(run_nowcaster, recipe.correction.nowcaster, state)
    from tapestry_models.forecasting.network.forecaster import NetworkForecaster

    assert isinstance(recipe.forecaster, Network)
    return partial(NetworkForecaster(recipe.forecaster).reconstruct, state)


def compute_recipe_nowcast(
    recipe: Recipe, forecaster_state: State, nowcaster_state: State | None, view: View
) -> Nowcast:
    """Return the nowcast of the recipe's submissions: the learned one, centred on the recipe's own if any."""
    default = estimate_nowcast(view)
    source = get_nowcast_source(recipe)
    if source is None or source.fit is None:
        return default
    state = forecaster_state if source.fit == "forecaster" else nowcaster_state or {}
    median = _build_point_nowcast(recipe, state)(view)
    is_covered = np.array([covers_signal(source.signals, target) for target in view.domain.target_names])
    return default.recentre(np.where(is_covered[:, None, None], median, np.nan))
