"""The members of the pool, and the combination of their forecasts."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.forecasting.pooled.examples import Examples
from tapestry_models.forecasting.pooled.features import Features
from tapestry_models.forecasting.pooled.layout import Layout
from tapestry_models.forecasting.pooled.network import ShapeNetwork
from tapestry_models.forecasting.pooled.trees import BoostedTrees
from tapestry_models.recipes.pooled import MemberName, Pooled

# Depletion removes up to this share of predicted growth, as the level rises through a range of typical peaks.
MAX_DEPLETION, DEPLETION_LEVELS = 0.8, (0.35, 1.4)
PEER_TOTAL_WEIGHT = 0.6  # Of the total's centre; the rest is the members' direct forecast of it.


class Member(Protocol):
    def fit(self, examples: Examples, spec: Pooled, rng: np.random.Generator) -> State: ...

    def predict(self, state: State, inputs: Features) -> np.ndarray:
        """Return labels `[episode, location, horizon, level]`, at all of `LEVELS` or the median only."""
        ...


MEMBERS: dict[MemberName, Member] = {
    "network": ShapeNetwork(),
    # Without the level and burden features, so that it is robust to a season's size.
    "sizeless": ShapeNetwork(excluded_groups=("phase",), step_share=0.5),
    "trees": BoostedTrees(),
    # Without the date and earlier years, so that it is robust to a season's timing.
    "calendarless": ShapeNetwork(("history", "season", "holiday"), step_share=0.5, simulation_weight=2.5),
}
MEMBER_WEIGHTS: dict[MemberName, float] = {
    "network": 0.45,
    "sizeless": 0.15,
    "trees": 0.2,
    "calendarless": 0.2,
}


class PooledForecast(NamedTuple):
    """Log changes from the anchor, `[episode, location, horizon, ...]`."""

    centre: np.ndarray
    offsets: np.ndarray  # Of each of `LEVELS` from the centre.
    calendar_effect: np.ndarray  # The other members' median less that of `calendarless`; 0 without either.


def pool_forecasts(
    forecasts: Mapping[MemberName, np.ndarray], inputs: Features, layout: Layout
) -> PooledForecast:
    volatility = inputs.volatility[..., None]
    medians = {name: quantiles[..., quantiles.shape[-1] // 2] for name, quantiles in forecasts.items()}
    offsets = [
        quantiles - medians[name][..., None]
        for name, quantiles in forecasts.items()
        if quantiles.shape[-1] > 1
    ]
    mean = sum(MEMBER_WEIGHTS[name] * median for name, median in medians.items())
    mean = np.asarray(mean) / sum(MEMBER_WEIGHTS[name] for name in medians)
    calendar_effect = (mean - medians.get("calendarless", mean)) / (1 - MEMBER_WEIGHTS["calendarless"])
    depletion = np.interp(inputs.epidemic_level, DEPLETION_LEVELS, (0, MAX_DEPLETION))[..., None]
    centre = volatility * (mean - depletion * np.maximum(mean, 0))
    if layout.total is not None:
        counts = (np.exp(inputs.anchor) * layout.sizes)[:, layout.is_peer, None]
        growth = np.log((counts * np.exp(centre[:, layout.is_peer])).sum(axis=1) / counts.sum(axis=1))
        centre[:, layout.total] += PEER_TOTAL_WEIGHT * (growth - centre[:, layout.total])
    return PooledForecast(
        centre, volatility[..., None] * np.mean(offsets, axis=0), volatility * calendar_effect
    )
