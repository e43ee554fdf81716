"""Multiplicative calendar effects on a series: holidays, and other weeks that deviate in every year."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache

import numpy as np
from dateutil.easter import easter

from tapestry_models.data.statistics import shift_weeks
from tapestry_models.forecasting.pooled.gaps import (
    WEEKS_PER_YEAR,
    average_earlier_years,
    divide_or_nan,
    smooth_weeks,
)
from tapestry_models.weeks import count_days_after_christmas, week_date

# Effect centres in days after 25 December, as of the week's Saturday. The effects that follow them are
# the weeks of Thanksgiving, Good Friday and Easter Monday, and then those of `CLOSURE_DAYS`.
CENTRE_DAYS = np.array([-5, 2, 9, 16])
WIDTH_DAYS = 5
CLOSURE_DAYS = ((-1, 0, 1), (2, 3, 4, 5), (6, 7))  # After 25 December. Each weekday among them has an effect.
# The prior of the common effects on emergency care, which takes the patients of closed practices.
EMERGENCY_EFFECTS = np.array([0.1, 0.2, 0.1, 0.0, 0.05, 0.0, 0.0])
RELATED_WEIGHT = 0.4
PRIOR_STRENGTH = 1.0  # About the weight of one season.
DIFFERENCE_INFLATION = 2.3  # Of an effect's variance, because third differences are correlated.
RELIABLE_SLOPES = (0.4, 0.9)  # Of outcomes on out-of-year estimates: those of no weight and of full weight.
LOCAL_EFFECT_SD = 0.15  # The prior SD of a location's own holiday effects.
YEARLY_DISCOUNT = 0.85


@cache
def _compute_basis_row(week: int) -> np.ndarray:
    saturday = week_date(week)
    thursday, days_after_easter = saturday - timedelta(days=2), (saturday - easter(saturday.year)).days
    year_end = np.exp(-0.5 * ((count_days_after_christmas(week) - CENTRE_DAYS) / WIDTH_DAYS) ** 2)
    is_thanksgiving = thursday.month == 11 and 22 <= thursday.day <= 28
    weekdays = count_days_after_christmas(week) - np.arange(1, 6)
    closures = [np.isin(weekdays, days).sum() / 3 for days in CLOSURE_DAYS]
    return np.array([*year_end, is_thanksgiving, days_after_easter == -1, days_after_easter == 6, *closures])


def build_holiday_basis(weeks: range) -> np.ndarray:
    """Return the basis `[week, effect]`."""
    return np.array([_compute_basis_row(week) for week in weeks], np.float32)


def estimate_common_effects(curves: Sequence[np.ndarray], basis: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the log effects `[week]` on national `curves[week, 1]`. The first curve weighs most.

    Third differences remove the smooth epidemic trend, and a ridge regression estimates the effects from
    them.
    """
    normal_matrix, moments = PRIOR_STRENGTH * np.eye(len(prior)), PRIOR_STRENGTH * prior
    basis = basis[:, : len(prior)]
    design = np.diff(basis[: len(curves[0])], 3, axis=0)
    for rank, curve in enumerate(curves):
        logs, weights = _compute_weighted_logs(curve)
        differences, weights = _compute_third_differences(logs, weights)
        weighted = (design * weights).T * RELATED_WEIGHT**rank
        normal_matrix, moments = (
            normal_matrix + weighted @ design,
            moments + weighted @ np.clip(differences[:, 0], -1.5, 1.5),
        )
    return basis @ np.linalg.solve(normal_matrix, moments)


def estimate_local_effects(rates: np.ndarray, weeks: range) -> np.ndarray:
    """Return each location's own log effects `[week, location]`, for `weeks`, which start with `rates`."""
    basis = build_holiday_basis(weeks)
    logs, weights = _compute_weighted_logs(rates)
    differences, difference_weights = _compute_third_differences(logs, weights)
    design = np.diff(basis[: len(rates)], 3, axis=0)
    noise_weights = difference_weights * (np.abs(design).sum(axis=1, keepdims=True) < 0.01)
    variance = ((noise_weights * differences**2).sum(axis=0) + 1) / (noise_weights.sum(axis=0) + 1)
    penalty = DIFFERENCE_INFLATION * variance / LOCAL_EFFECT_SD**2
    ridge = penalty[:, None, None] * np.eye(design.shape[1], dtype=np.float32)

    def fit_effects(rows: np.ndarray) -> np.ndarray:
        products = design[rows, :, None] * design[rows, None]
        moments = (difference_weights[rows] * differences[rows]).T @ design[rows]
        normal_matrices = np.tensordot(difference_weights[rows], products, (0, 0)) + ridge
        return np.linalg.solve(normal_matrices, moments[..., None])[..., 0].T

    # The estimates are scaled by how well those of alternate years predict the other years.
    is_odd = (np.arange(len(design)) + weeks.start) // WEEKS_PER_YEAR % 2 == 1
    predicted = np.where(is_odd[:, None], design @ fit_effects(~is_odd), design @ fit_effects(is_odd))
    weighted = difference_weights * predicted / variance
    slope = (weighted * differences).sum() / ((weighted * predicted).sum() + 1)
    reliability = np.interp(slope, RELIABLE_SLOPES, (0, 1)).astype(np.float32)
    effects = reliability * basis @ fit_effects(np.ones_like(is_odd))
    return effects + _estimate_recurring_deviations(logs - effects[: len(logs)], weights, len(basis))


def _estimate_recurring_deviations(logs: np.ndarray, weights: np.ndarray, week_count: int) -> np.ndarray:
    """Return the mean deviation of each week from its neighbours in earlier years, such as a school holiday.

    The mean is shrunk by the correlation of the location's deviations in consecutive years.
    """
    deviations = np.clip(logs - smooth_weeks(logs), -0.5, 0.5)
    mean, years = average_earlier_years(deviations, YEARLY_DISCOUNT, week_count)
    previous = shift_weeks(deviations, 52)
    weights = np.where(np.isfinite(deviations + previous), weights, 0)
    deviations, previous = np.nan_to_num(deviations), np.nan_to_num(previous)
    correlation = divide_or_nan(
        (weights * deviations * previous).sum(axis=0),
        (weights * (deviations**2 + previous**2)).sum(axis=0) / 2,
    )
    correlation = np.clip(np.nan_to_num(correlation - (weights.sum(axis=0) + 1) ** -0.5), 0, 0.9)
    return np.nan_to_num(mean * years * correlation / (years * correlation + 1 - correlation))


def _compute_weighted_logs(rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return logs and weights `[week, location]`. Weeks of low activity are mostly noise, so weigh less."""
    maximum = np.fmax.reduce(rates, initial=1e-9)
    return np.log(rates + 0.01 * maximum), np.minimum(rates / (0.1 * maximum), 1)


def _compute_third_differences(logs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    differences = np.clip(np.diff(logs, 3, axis=0), -3, 3)
    return np.nan_to_num(differences), np.where(np.isfinite(differences), weights[1:-2], 0)
