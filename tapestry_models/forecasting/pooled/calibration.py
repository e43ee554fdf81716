"""Corrections that a round learns from the errors of its hindcasts."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tapestry_models.forecasting.pooled.features import Features
from tapestry_models.forecasting.pooled.members import MEMBER_WEIGHTS, PooledForecast
from tapestry_models.forecasting.trajectories import Dependence
from tapestry_models.signals import LEVELS

NORMAL_SCORES = ndtri(LEVELS).astype(np.float32)
LOWER_INDEX, UPPER_INDEX = LEVELS.index(0.05), LEVELS.index(0.95)
WEEKLY_DISCOUNT = 0.8
PRIOR_LOCATIONS = 2  # Added to the count of locations, so that the errors of very few weigh less.

WEIGHT_PENALTY, MAX_WEIGHT_SHIFT = 0.5, 0.5
BIAS_HORIZONS, BIAS_THRESHOLD, MAX_BIAS_ERROR = 3, 0.03, 0.5  # The last two are weekly log changes.
BIAS_GAIN, BIAS_POWER = 0.8, 0.7  # A weekly bias accumulates with this power of the weeks ahead.
MAX_BIAS_LEVEL = 0.7  # In typical peaks. Near a peak, recent errors are about to reverse.
PRIOR_WIDTH, PRIOR_WIDTH_WEIGHT = 1.08, 4.0  # The weight is about a week of outcomes at a typical peak.
WIDTH_RANGE = (0.85, 1.6)
ERROR_CAP, EXPECTED_ERROR = 3, 0.78  # In standard deviations: the cap, and a calibrated forecast's mean.
STALE_SD = 0.08  # Added in quadrature for each week since a location's last report.
PRIOR_DEPENDENCE = Dependence(common_share=0.35, persistent_share=0.8)
PRIOR_COMMON_WEIGHT, PRIOR_PERSISTENT_WEIGHT = 15, 100  # In hindcast weeks, and in pairs of errors.


class Calibration(NamedTuple):
    weight_shift: float = 0.0  # Moved to `calendarless` from the other members.
    bias: float = 0.0  # Outcomes less forecasts, per week.
    width: float = PRIOR_WIDTH
    dependence: Dependence = PRIOR_DEPENDENCE


def learn_calibration(hindcasts: PooledForecast, inputs: Features, outcomes: np.ndarray) -> Calibration:
    """Learn from `outcomes[lag - 1, location, horizon]`, in which recent weeks weigh most."""
    errors = outcomes - hindcasts.centre
    is_usable = np.isfinite(errors) & (inputs.staleness == 0)[..., None]
    if not is_usable.any():
        return Calibration()
    steps = np.arange(errors.shape[-1])
    ages = np.arange(len(errors))[:, None, None] - steps
    weights = is_usable * WEEKLY_DISCOUNT**ages / (is_usable.any(axis=(0, 2)).sum() + PRIOR_LOCATIONS)
    spread = hindcasts.offsets[..., UPPER_INDEX] - hindcasts.offsets[..., LOWER_INDEX]
    sd = spread / (NORMAL_SCORES[UPPER_INDEX] - NORMAL_SCORES[LOWER_INDEX])
    scores = np.where(is_usable, np.clip(errors / sd, -ERROR_CAP, ERROR_CAP), 0)
    errors, effect = (
        np.where(is_usable, values / inputs.volatility[..., None], 0)
        for values in (errors, hindcasts.calendar_effect)
    )
    shift = -(weights * errors * effect).sum() / ((weights * effect**2).sum() + WEIGHT_PENALTY)
    shift = np.clip(shift, -MEMBER_WEIGHTS["calendarless"], MAX_WEIGHT_SHIFT)
    weekly_errors = np.clip(
        (errors + shift * effect) / (steps + 1) ** BIAS_POWER, -MAX_BIAS_ERROR, MAX_BIAS_ERROR
    )
    bias_weights = weights * (steps < BIAS_HORIZONS)
    bias = (bias_weights * weekly_errors).sum() / (bias_weights.sum() + 1)
    width_weights = weights * np.where(is_usable, np.sqrt(inputs.level + 0.05)[..., None], 0)
    width = ((width_weights * np.abs(scores)).sum() / EXPECTED_ERROR + PRIOR_WIDTH_WEIGHT * PRIOR_WIDTH) / (
        width_weights.sum() + PRIOR_WIDTH_WEIGHT
    )
    return Calibration(
        float(shift),
        float(bias - np.clip(bias, -BIAS_THRESHOLD, BIAS_THRESHOLD)),
        float(np.clip(width, *WIDTH_RANGE)),
        estimate_dependence(scores, is_usable),
    )


def estimate_dependence(scores: np.ndarray, is_usable: np.ndarray) -> Dependence:
    """Estimate by moments from standardized errors `[lag, location, horizon]`, which are 0 if not usable."""
    scores = scores / np.sqrt((scores**2).sum() / is_usable.sum() + 1e-9)
    steps = np.arange(1, scores.shape[-1])
    walk_correlation = (is_usable[..., 1:] & is_usable[..., :-1]) * np.sqrt(steps / (steps + 1))
    persistent_share = (
        (scores[..., 1:] * scores[..., :-1]).sum()
        + PRIOR_PERSISTENT_WEIGHT * PRIOR_DEPENDENCE.persistent_share
    ) / (walk_correlation.sum() + PRIOR_PERSISTENT_WEIGHT)
    persistent_share = np.clip(persistent_share, 0.3, 1)
    counts = is_usable.sum(axis=1)
    pair_products = scores.sum(axis=1) ** 2 - (scores**2).sum(axis=1)
    shares = pair_products[counts > 1] / (counts * (counts - 1))[counts > 1] / persistent_share
    common_share = (shares.sum() + PRIOR_COMMON_WEIGHT * PRIOR_DEPENDENCE.common_share) / (
        len(shares) + PRIOR_COMMON_WEIGHT
    )
    return Dependence(float(np.clip(common_share, 0.05, 0.9)), float(persistent_share))


def apply_calibration(
    forecast: PooledForecast, inputs: Features, calibration: Calibration
) -> tuple[np.ndarray, np.ndarray]:
    """Return the median `[location, horizon, 1]` of log(rate + floor), and the offsets of `LEVELS`."""
    steps = np.arange(1, forecast.centre.shape[-1] + 1)
    bias = calibration.bias * inputs.volatility * np.maximum(1 - inputs.epidemic_level / MAX_BIAS_LEVEL, 0)
    median = inputs.anchor[..., None] + forecast.centre - calibration.weight_shift * forecast.calendar_effect
    median += BIAS_GAIN * bias[..., None] * steps**BIAS_POWER
    stale_sd = STALE_SD * inputs.volatility * np.sqrt(inputs.staleness)
    offsets = np.hypot(calibration.width * forecast.offsets, stale_sd[..., None, None] * NORMAL_SCORES)
    return median[0, ..., None], np.sign(NORMAL_SCORES) * offsets[0]
