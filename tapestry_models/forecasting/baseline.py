"""The hubs' flat baseline: the last value, plus a random walk of past weekly changes and their negatives."""

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.data.views import View
from tapestry_models.places import POPULATIONS, STATES, US
from tapestry_models.recipes.recipe import Baseline
from tapestry_models.signals import ADMISSIONS

HISTORY_WEEKS = 104
MAX_EXTRA_STEPS = 8  # A stale last value widens the walk by its age, up to this many weeks.


class FlatForecaster:
    def __init__(self, spec: Baseline) -> None:
        self.spec = spec

    def fit(self, training: Training, seed: int) -> State:
        return {}

    def predict(self, state: State, view: View, samples: int, rng: np.random.Generator) -> np.ndarray:
        draws = np.full((samples, *view.domain.draw_shape), np.nan, np.float32)
        fill_with_baseline(draws, view, rng)
        return draws


def fill_with_baseline(draws: np.ndarray, view: View, rng: np.random.Generator) -> np.ndarray:
    """Replace in place each `[target, location]` of `draws` with a non-finite value; return that mask."""
    missing = ~np.isfinite(draws).all(axis=0).all(axis=1)
    ranks = _draw_antithetic_ranks(len(draws), draws.shape[2], rng)
    for index, target in enumerate(view.domain.targets):
        if missing[index].any():
            history, is_imputed = view.panel[target.name][-HISTORY_WEEKS:], np.zeros(draws.shape[3], bool)
            if view.domain.is_cdc:
                history, is_imputed = _impute_stale_locations(history, target.name)
            walks = [
                _build_random_walks(history[:, location], ranks, target.resolution, is_imputed[location])
                for location in np.flatnonzero(missing[index])
            ]
            draws[:, index][..., missing[index]] = np.array(walks, np.float32).T
    return missing


def _draw_antithetic_ranks(samples: int, horizon_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the rank `[week, sample]` of each walk's step. Walks come in antithetic pairs."""
    half, week_count = samples // 2, MAX_EXTRA_STEPS + horizon_count
    ranks = rng.permuted(np.tile(np.arange(half), (week_count, 1)), axis=1)
    ranks = np.where(rng.random(ranks.shape) < 0.5, ranks, samples - 1 - ranks)
    return np.hstack([ranks, samples - 1 - ranks, np.full((week_count, samples % 2), half)])


def _build_random_walks(series: np.ndarray, ranks: np.ndarray, unit: float, is_imputed: bool) -> np.ndarray:
    """Return walks `[horizon, sample]` whose median is the last value of `series`, or 0 if it has none."""
    reported_weeks = np.flatnonzero(np.isfinite(series))
    last_value, age = (
        (series[reported_weeks[-1]], len(series) - 1 - reported_weeks[-1])
        if len(reported_weeks)
        else (0.0, 0)
    )
    changes = np.diff(series)
    changes = changes[np.isfinite(changes)]
    if not changes.any():
        changes = np.array([max(unit, np.sqrt(last_value * unit))])
    changes = np.sort(np.concatenate([changes, -changes]))
    positions = (np.arange(ranks.shape[1]) + 0.5) * ((len(changes) - 1) / ranks.shape[1])
    steps = np.interp(positions, np.arange(len(changes)), changes)
    extra_steps = MAX_EXTRA_STEPS if is_imputed else min(age, MAX_EXTRA_STEPS)
    horizon_count = len(ranks) - MAX_EXTRA_STEPS
    walks = steps[ranks[: extra_steps + horizon_count]].cumsum(axis=0)
    return np.maximum(last_value + walks[-horizon_count:], 0)


def _impute_stale_locations(history: np.ndarray, target: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `history` with stale locations imputed, and the mask `[location]` of those locations.

    They take the national rate, or else that of the reporting states. A location is stale if its last value
    is over `MAX_EXTRA_STEPS` weeks older than that rate's.
    """
    denominator = np.array(POPULATIONS, float) if target in ADMISSIONS else np.ones(len(POPULATIONS))
    is_reported = np.isfinite(history)
    with np.errstate(invalid="ignore"):
        state_rate = np.nansum(history[:, STATES], axis=1) / (
            is_reported[:, STATES] * denominator[STATES]
        ).sum(axis=1)
    rate = np.where(is_reported[:, US], history[:, US] / denominator[US], state_rate)
    last_week = np.flatnonzero(np.isfinite(rate)).max(initial=0)
    is_stale = ~is_reported[max(last_week - MAX_EXTRA_STEPS, 0) :].any(axis=0)
    return np.where(is_stale, rate[:, None] * denominator, history), is_stale
