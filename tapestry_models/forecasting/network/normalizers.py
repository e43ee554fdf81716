"""Value transforms, and per-series, per-location statistics that scale the inputs and the loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tapestry_models.places import POPULATIONS, SCORED
from tapestry_models.signals import ADMISSIONS, TARGETS, unit_of

PER_100K = torch.tensor(POPULATIONS[SCORED]) / 100_000
SHARE_LIMIT = 0.0001
MIN_LOCAL_WEEKS = 26  # With fewer observed weeks, a location's loss scale is shrunk toward the pooled one.
COUNTS = slice(0, len(ADMISSIONS))
SHARES = slice(len(ADMISSIONS), len(TARGETS))


class Normalizers(NamedTuple):
    """Arrays `[series, location]`, targets first. A NaN `centre` masks the series at that location."""

    centre: np.ndarray
    spread: np.ndarray


def transform_values(values: Tensor, per_100k: Tensor) -> Tensor:
    """Take fourth roots of admission rates and logits of ED shares in `values[..., series, location]`.

    Covariates are unchanged.
    """
    rates = values[..., COUNTS, :].clamp(min=0) / per_100k
    logits = values[..., SHARES, :].clamp(SHARE_LIMIT, 1 - SHARE_LIMIT).logit()
    return torch.cat([rates.sqrt().sqrt(), logits, values[..., SHARES.stop :, :]], dim=-2)


def fit_normalizers(weekly: np.ndarray, covariates: np.ndarray) -> Normalizers:
    """Fit to `weekly[week, target, location]` and `covariates[episode, series, age, location]`."""
    targets = transform_values(torch.from_numpy(weekly), PER_100K).numpy().swapaxes(0, 1)
    centre = [np.zeros(len(PER_100K)) for _ in ADMISSIONS]
    spread = [np.fmax(_reduce_local_or_pooled(_compute_q95, values), 0.001) for values in targets[COUNTS]]
    for values in targets[SHARES]:
        centre.append(_reduce_local_or_pooled(np.mean, values))
        spread.append(np.fmax(_reduce_local_or_pooled(np.std, values), 0.1))
    for windows in covariates.swapaxes(0, 1):
        cells = windows.reshape(-1, len(PER_100K))
        deviation = _reduce_by_location(np.std, cells)
        centre.append(_reduce_by_location(np.mean, cells))
        spread.append(np.where(deviation > 1e-6, deviation, 1))
    unobserved = np.flatnonzero(np.isnan(targets).all(axis=(1, 2)))
    normalizers = Normalizers(np.array(centre, np.float32), np.array(spread, np.float32))
    normalizers.centre[unobserved] = np.nan
    return normalizers


def compute_loss_scales(weekly: np.ndarray) -> np.ndarray:
    """Return 95th-percentile scales `[target, location]` of native `weekly[week, target, location]`."""
    scales = []
    for target, values in zip(TARGETS, weekly.swapaxes(0, 1), strict=True):
        local_weight = np.minimum(np.isfinite(values).sum(axis=0) / MIN_LOCAL_WEEKS, 1)
        blend = local_weight * _reduce_local_or_pooled(_compute_q95, values) + (
            1 - local_weight
        ) * _reduce_finite(_compute_q95, values)
        scales.append(np.fmax(blend, max(unit_of(target), 0.001)))
    return np.array(scales, np.float32)


def _compute_q95(values: np.ndarray) -> float:
    return float(np.quantile(values, 0.95))


def _reduce_finite(statistic: Callable[[np.ndarray], float], values: np.ndarray) -> float:
    available = values[np.isfinite(values)].astype(float)
    return statistic(available) if len(available) else np.nan


def _reduce_by_location(statistic: Callable[[np.ndarray], float], values: np.ndarray) -> np.ndarray:
    return np.array([_reduce_finite(statistic, column) for column in values.T])


def _reduce_local_or_pooled(statistic: Callable[[np.ndarray], float], values: np.ndarray) -> np.ndarray:
    local = _reduce_by_location(statistic, values)
    return np.where(np.isnan(local), _reduce_finite(statistic, values), local)
