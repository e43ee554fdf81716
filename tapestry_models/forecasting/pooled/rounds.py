"""One round's inputs: the features of each target at the origin, and at the origins just before it."""

from typing import NamedTuple

import numpy as np

from tapestry_models.data.views import View
from tapestry_models.forecasting.pooled.episodes import build_episodes, take_outcomes
from tapestry_models.forecasting.pooled.features import Features, compute_features
from tapestry_models.forecasting.pooled.series import TargetSeries, limit_locations
from tapestry_models.forecasting.pooled.target_series import build_target_series
from tapestry_models.nowcasting.learned import estimate_nowcast

HINDCAST_COUNT = 8


class RoundInputs(NamedTuple):
    """Hindcasts start from earlier weeks of this round's data, so they need no earlier release."""

    target: TargetSeries
    current: Features  # [1, location]
    hindcast: Features  # [lag - 1, location], at a sample of the locations if they are many.
    outcomes: np.ndarray  # [lag - 1, location, horizon]: log changes from the hindcasts' anchors, or NaN.
    units: np.ndarray  # [location, horizon]: the target's value per unit of rate, with calendar factors.
    highest_rate: np.ndarray  # [location], in the input window.
    values: np.ndarray  # [week, domain location], in the target's unit and after any nowcast.


def build_round_inputs(view: View, nowcast: bool) -> dict[str, RoundInputs]:
    """Return the inputs of each target that has a value."""
    view, revision_sds = _apply_nowcast(view) if nowcast else (view, {})
    inputs, horizon_count = {}, len(view.domain.horizons)
    origins = view.origin - np.arange(HINDCAST_COUNT + 1)
    for name, target in build_target_series(view.panel).items():
        if not view.panel.has(name):
            continue
        episodes = build_episodes(target.series, origins[:1])
        if nowcast:
            episodes = episodes._replace(revision_sd=revision_sds[name][None, target.locations])
        sample = limit_locations(target.series)
        hindcast = compute_features(build_episodes(sample, origins[1:]))
        factors = target.calendar_factors[view.round - target.series.start :][:horizon_count]
        inputs[name] = RoundInputs(
            target,
            compute_features(episodes),
            hindcast,
            hindcast.compute_changes(take_outcomes(sample, origins[1:], horizon_count)),
            target.units[:, None] * factors.T,
            np.fmax.reduce(episodes.rates[0], initial=0),
            view.panel[name],
        )
    return inputs


def _apply_nowcast(view: View) -> tuple[View, dict[str, np.ndarray]]:
    """Return `view` with the nowcast's medians, and each target's log SD `[location]` in the newest week."""
    nowcast, series, revision_sds = estimate_nowcast(view), {}, {}
    for index, name in enumerate(view.domain.target_names):
        median, series[name] = nowcast[index].median, view.panel[name].copy()
        series[name][: -len(median) - 1 : -1] = median
        revision_sds[name] = np.nan_to_num(nowcast[index].log_sd[0])
    return view.replace_series(series), revision_sds
