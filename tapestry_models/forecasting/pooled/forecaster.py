"""The pooled forecaster: nowcast, predict with each member, pool, calibrate and saturate."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from tapestry_models.data.domain import Domain
from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.data.views import View
from tapestry_models.forecasting.capacity import MIN_HEADROOM, estimate_capacity, saturate
from tapestry_models.forecasting.covariates.update import apply_covariates
from tapestry_models.forecasting.interface import Prediction
from tapestry_models.forecasting.pooled.calibration import Calibration, apply_calibration, learn_calibration
from tapestry_models.forecasting.pooled.cdc_series import note_missing_sources
from tapestry_models.forecasting.pooled.examples import build_examples
from tapestry_models.forecasting.pooled.features import Features
from tapestry_models.forecasting.pooled.members import MEMBERS, pool_forecasts
from tapestry_models.forecasting.pooled.rounds import RoundInputs, build_round_inputs
from tapestry_models.forecasting.pooled.sparse_counts import blend_sparse_counts
from tapestry_models.forecasting.rounds import round_counts
from tapestry_models.forecasting.trajectories import draw_from_quantiles
from tapestry_models.recipes.pooled import MemberName, Pooled
from tapestry_models.signals import LEVELS


class MemberForecasts(NamedTuple):
    """The results of `Member.predict` for one target."""

    inputs: RoundInputs
    current: Mapping[MemberName, np.ndarray]
    hindcast: Mapping[MemberName, np.ndarray]


class PooledForecaster:
    def __init__(self, spec: Pooled) -> None:
        self.spec = spec

    def fit(self, training: Training, seed: int) -> State:
        state: State = {}
        with threadpool_limits(1):
            panel = training.mask_invalid_reports().panel
            examples = build_examples(panel, self.spec, np.random.default_rng(seed))
            for name in self.spec.members:
                rng = np.random.default_rng([seed, list(MEMBERS).index(name)])
                fitted = MEMBERS[name].fit(examples, self.spec, rng)
                state |= {f"{name}.{key}": array for key, array in fitted.items()}
        return state

    def predict(
        self, state: State, view: View, samples: int, rng: np.random.Generator
    ) -> np.ndarray | Prediction:
        """Return quantiles, or trajectories if parents are the aggregates of their children's."""
        if view.domain.is_cdc:
            note_missing_sources(view.panel)
        with threadpool_limits(1):
            forecasts = self.predict_members(state, view)
            prediction = self.combine_members(forecasts, view.domain)
            if self.spec.covariates:
                corrected = view.replace_series(
                    {name: forecast.inputs.values for name, forecast in forecasts.items()}
                )
                quantiles = apply_covariates(prediction.quantiles, corrected, self.spec.covariates)
                prediction = prediction._replace(quantiles=quantiles)
        if view.domain.sums_children:
            return draw_from_quantiles(prediction.quantiles, view.panel, samples, rng, prediction.dependence)
        return prediction._replace(quantiles=round_counts(prediction.quantiles, view.domain))

    def predict_members(self, state: State, view: View) -> dict[str, MemberForecasts]:
        states = {name: _get_member_state(state, name) for name in self.spec.members}

        def predict_each(features: Features) -> dict[MemberName, np.ndarray]:
            return {
                name: MEMBERS[name].predict(member_state, features) for name, member_state in states.items()
            }

        return {
            target: MemberForecasts(inputs, predict_each(inputs.current), predict_each(inputs.hindcast))
            for target, inputs in build_round_inputs(view.mask_invalid_reports(), self.spec.nowcast).items()
        }

    def combine_members(self, forecasts: Mapping[str, MemberForecasts], domain: Domain) -> Prediction:
        """Return unrounded quantiles from the members in `spec`; NaN for a series without recent values."""
        quantiles, dependence = np.full((*domain.draw_shape, len(domain.levels)), np.nan), {}
        for target, (inputs, current, hindcast) in forecasts.items():
            layout, calibration = inputs.target.series.layout, Calibration()
            current, hindcast = (
                {name: members[name] for name in self.spec.members} for members in (current, hindcast)
            )
            if self.spec.calibrate:
                pooled_hindcasts = pool_forecasts(hindcast, inputs.hindcast, layout)
                calibration = learn_calibration(pooled_hindcasts, inputs.hindcast, inputs.outcomes)
            pooled = pool_forecasts(current, inputs.current, layout)
            median, offsets = apply_calibration(pooled, inputs.current, calibration)
            offsets = make_interp_spline(ndtri(LEVELS), offsets, k=1, axis=-1, check_finite=False)(
                ndtri(domain.levels)
            )
            logs = _saturate_quantiles(median, offsets, inputs, target, domain)
            values = (
                np.maximum(np.exp(logs) - inputs.current.floor[0, :, None, None], 0) * inputs.units[..., None]
            )
            if inputs.target.series.is_count:
                blend_sparse_counts(values, pooled.centre[0], inputs, domain.levels)
            quantiles[domain.target_names.index(target), :, inputs.target.locations] = values
            dependence[target] = calibration.dependence
        return Prediction(quantiles, dependence=dependence)


def _saturate_quantiles(
    median: np.ndarray, offsets: np.ndarray, inputs: RoundInputs, target: str, domain: Domain
) -> np.ndarray:
    """Return quantiles `[location, horizon, level]` of log(rate + floor) that are below each capacity.

    The members' errors are symmetric in logs, which overstates the upper tail near a peak. The median
    saturates only close to the capacity, and the tail above it gradually.
    """
    anchor, floor, units = inputs.current.anchor[0], inputs.current.floor[0], inputs.target.units
    # An imputed level is no evidence of capacity, so it counts only up to the highest report.
    level = np.clip(np.exp(anchor) - floor, 0, inputs.highest_rate)
    capacity = estimate_capacity(target, inputs.current.typical_peak[0] * units, level * units, domain)
    limit = np.log(capacity[:, None] / inputs.units + floor[:, None])[..., None]
    start = np.minimum(anchor[:, None, None], limit - math.log(MIN_HEADROOM))
    median = saturate(median, start, limit, sharpness=4)
    return saturate(median + offsets, median, limit, sharpness=3)


def _get_member_state(state: State, name: str) -> State:
    return {key.removeprefix(f"{name}."): array for key, array in state.items() if key.startswith(f"{name}.")}
