"""Samples of the settled values of one target's recent weeks, from its nowcast."""

import numpy as np
from scipy.special import ndtri

from tapestry_models.data.views import View
from tapestry_models.nowcasting.distribution import Nowcast

MAX_CORRELATION = 0.8  # Between the newest week and the first forecast week.
SCORE_COUNT = 255  # Equally likely quantile levels of a past week.
SHARED_LEVEL_PROBABILITY = 0.7  # That a week takes the level common to its location's weeks.


def draw_settled_values(
    view: View, signal: str, nowcast: Nowcast, age_count: int, samples: int, rng: np.random.Generator
) -> np.ndarray:
    """Return samples `[sample, age, location]`; NaN for a week without a report.

    Weeks older than `nowcast` have the spread of its oldest age around their report.
    """
    reported = view.panel.histories([signal], np.array([view.origin]), age_count)[0, 0]
    ages = np.arange(age_count)
    extended = Nowcast(nowcast.quantiles[np.minimum(ages, len(nowcast.quantiles) - 1)], nowcast.offset)
    extended = extended.recentre(np.where(ages[:, None] < len(nowcast.quantiles), np.nan, reported))
    values = extended.interpolate_quantiles(_compute_stratified_scores(SCORE_COUNT)[:, None, None])
    values[:, np.isnan(reported)] = np.nan
    shared, own = (
        rng.integers(SCORE_COUNT, size=(samples, count, reported.shape[1]), dtype=np.uint8)
        for count in (1, age_count)
    )
    is_shared = rng.random((samples, age_count, 1)) < SHARED_LEVEL_PROBABILITY
    return np.take_along_axis(values, np.where(is_shared, shared, own), axis=0)


def draw_newest_week(
    view: View, signal: str, nowcast: Nowcast, next_week: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the newest input week `[sample, location]` of the trajectories that continue with `next_week`.

    A week without a report is a linear interpolation between the last report and `next_week`, which is
    centred on the median of `nowcast` if that has one.
    """
    scores = _compute_stratified_scores(len(next_week))[:, None]
    settled = Nowcast(nowcast.quantiles[0], nowcast.offset[0]).interpolate_quantiles(scores)
    interpolated, offset = (
        _interpolate_newest_week(view, signal, nowcast.median, next_week),
        nowcast.offset[0],
    )
    scale = (nowcast.median[0] + offset) / (np.median(interpolated, axis=0) + offset)
    imputed = np.where(np.isnan(scale), interpolated, np.maximum((interpolated + offset) * scale - offset, 0))
    is_known = view.panel.find_known_locations()  # A later location must not consume random numbers.
    settled[:, is_known] = _correlate_samples(settled[:, is_known], scores, next_week[:, is_known], rng)
    return np.where(np.isnan(view.panel[signal][-1]), imputed, settled)


def _compute_stratified_scores(count: int) -> np.ndarray:
    return ndtri((np.arange(count) + 0.5) / count)


def _interpolate_newest_week(
    view: View, signal: str, median: np.ndarray, next_week: np.ndarray
) -> np.ndarray:
    """Interpolate between the last reported week and `next_week`; return `next_week` where there is none."""
    history = view.panel[signal][::-1].copy()
    np.copyto(history[: len(median)], median, where=np.isfinite(history[: len(median)]))
    age = np.isfinite(history).argmax(axis=0)
    last_value = history[age, np.arange(len(age))]
    return np.where(np.isnan(last_value), next_week, next_week + (last_value - next_week) / (age + 1))


def _correlate_samples(
    settled: np.ndarray, scores: np.ndarray, next_week: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Reorder `settled[sample, location]`, which is sorted like `scores`, to correlate with `next_week`.

    `next_week` is the settled value plus growth, so their correlation is the ratio of their spreads.
    """
    spread, next_spread = (
        np.ptp(np.quantile(draws, [0.1, 0.9], axis=0), axis=0) for draws in (settled, next_week)
    )
    correlation = np.fmin(spread / (next_spread + 1e-9), MAX_CORRELATION)
    noise = np.sqrt(1 - correlation**2) * rng.standard_normal(next_week.shape)
    mixed = correlation * scores[next_week.argsort(axis=0).argsort(axis=0), 0] + noise
    return np.take_along_axis(settled, mixed.argsort(axis=0).argsort(axis=0), axis=0)
