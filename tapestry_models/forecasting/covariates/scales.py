"""A target's log scale, and the mapping of a covariate in any unit onto it."""

from typing import NamedTuple

import numpy as np

from tapestry_models.data.statistics import estimate_event_exposure, shift_weeks
from tapestry_models.data.views import View
from tapestry_models.forecasting.covariates.windows import AGE_COUNT, take_weeks

LOW_LEVEL, HIGH_LEVEL = 0.15, 0.9  # The quantiles at which a covariate is matched to the target.
OFFSET_SHARE = 0.02  # Of the target's quantile at `HIGH_LEVEL`.
MIN_WEEKS = 16
MAX_LEAD = 4
OWN_SIGN_CORRELATION = 0.6  # Below it, a location takes the sign of the others.
POWERS = (1.0, 0.5, 0.05)  # A covariate is taken to be linear in one of these powers. The last is nearly log.


class LogScale(NamedTuple):
    """log((value + offset) / unit), which is about 0 in a busy week. Arrays are `[location]`."""

    offset: np.ndarray
    unit: np.ndarray
    exposure: np.ndarray  # Independent events per unit of the target.

    def to_logs(self, values: np.ndarray) -> np.ndarray:
        return np.log((np.maximum(values, 0) + self.offset) / self.unit)

    def to_values(self, logs: np.ndarray) -> np.ndarray:
        return np.maximum(np.exp(logs) * self.unit - self.offset, 0)


def estimate_log_scale(view: View, target: str) -> LogScale:
    _, high = _compute_range(np.maximum(take_weeks(view, target, np.array([0]))[:, 0], 0))
    exposure = estimate_event_exposure(view.panel, target).astype(np.float32)
    exposure = np.nan_to_num(exposure, nan=1 / view.domain.get_target(target).resolution)
    offset = OFFSET_SHARE * np.nan_to_num(high) + 1 / exposure
    return LogScale(offset, high + offset, exposure)


def map_covariate(windows: np.ndarray, logs: np.ndarray, scale: LogScale) -> np.ndarray:
    """Return a covariate's `windows` on the scale of the target's `logs[origin, location]`.

    Each location has its own sign, slope and intercept, and is NaN if the covariate is constant or too short.
    """
    history = np.concatenate([windows[AGE_COUNT - 1 :, -1], windows[-1, -2::-1]])  # Each week's oldest age.
    candidates = np.stack([shift_weeks(history, lead) for lead in range(MAX_LEAD + 1)], axis=1)
    correlations = _correlate(candidates.clip(*_compute_range(history)), logs[:, None])
    lead = np.abs(correlations).sum(axis=1).argmax()
    common_sign = np.sign(correlations[lead].sum())
    sign = np.where(
        correlations[lead] + OWN_SIGN_CORRELATION * common_sign < 0, np.float32(-1), np.float32(1)
    )
    is_paired = np.isfinite(candidates[:, lead] + logs)
    aligned = np.where(is_paired, sign * candidates[:, lead], np.nan)
    (low, high), log_range = _compute_range(aligned), _compute_range(np.where(is_paired, logs, np.nan))
    span = np.where(high > low, high - low, np.nan)

    def map_values(values: np.ndarray, power: float) -> np.ndarray:
        bottom, top = np.exp(power * log_range)
        mapped = bottom + (values - low) / span * (top - bottom)
        return np.log(np.maximum(mapped, (scale.offset / scale.unit) ** power)) / power

    power = min(
        POWERS, key=lambda power: np.nansum(np.abs(map_values(aligned, power) - logs) * np.exp(logs / 2))
    )
    # Otherwise even noise would predict the target, through the location's mean level.
    bias = compute_mean(map_values(aligned, power) - logs)
    return map_values(sign * windows, power) - bias


def compute_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean over the first axis, ignoring NaN; 0 with no value."""
    return np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0, dtype=np.float32), 1)


def _compute_range(values: np.ndarray) -> np.ndarray:
    """Return the low and high quantiles `[2, location]` of `values[week, location]`; NaN if too few."""
    counts = np.isfinite(values).sum(axis=0)
    indices = (np.array([[LOW_LEVEL], [HIGH_LEVEL]]) * counts).astype(int)
    return np.where(counts >= MIN_WEEKS, np.take_along_axis(np.sort(values, axis=0), indices, axis=0), np.nan)


def _correlate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the correlation over the first axis, in the weeks that both have, or 0."""
    is_paired = np.isfinite(first + second)
    counts = np.maximum(is_paired.sum(axis=0), 1)
    first, second = (np.where(is_paired, values, 0).astype(float) for values in (first, second))
    first, second = ((values - values.sum(axis=0) / counts) * is_paired for values in (first, second))
    norm = np.sqrt((first**2).sum(axis=0) * (second**2).sum(axis=0))
    return (first * second).sum(axis=0) / np.where(norm > 0, norm, 1)
