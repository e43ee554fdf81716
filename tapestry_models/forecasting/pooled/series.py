"""The pooled forecaster's input series as rates, with their typical range and seasonal curve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tapestry_models.forecasting.pooled.gaps import (
    WEEKS_PER_YEAR,
    average_earlier_years,
    divide_or_nan,
    smooth_weeks,
)
from tapestry_models.forecasting.pooled.holidays import (
    build_holiday_basis,
    estimate_common_effects,
)
from tapestry_models.forecasting.pooled.layout import Layout
from tapestry_models.weeks import get_week_index

LOOK_AHEAD_WEEKS = 26  # Weeks past the data's end for which the seasonal curve is known.
# A season's weight against the next one's. COVID-19 has been shrinking from year to year since 2022.
SEASON_DISCOUNT = {"flu": 0.8, "covid": 0.4, "rsv": 0.7, "other": 0.7}
MAX_LOCATIONS, BLOCK_LOCATIONS = 128, 16
AMPLITUDE_DISCOUNT = 0.5
PRIOR_SEASONS = 0.15
NATIONAL_SEASONS = np.array([[0.5], [0.25]])  # The weight of the total in a location's peak and amplitude.
OCTOBER_TO_MAY = slice(8, 42)
WINTER, MIN_WINTER_WEEKS = slice(12, 32), 15  # Of a season's weeks: November to February.
PANDEMIC = range(get_week_index(date(2020, 3, 21)), get_week_index(date(2021, 8, 1)))


@dataclass(frozen=True)
class Series:
    """Rates `[week, location]` without calendar effects, on a scale that is comparable between locations."""

    pathogen: str
    is_count: bool
    layout: Layout
    rates: np.ndarray
    exposure: np.ndarray  # Events per unit of rate `[location]`, which sets the counting noise.
    extended: np.ndarray  # The rates, with gaps filled from related series.
    companion: np.ndarray | None = None
    prior_peak: float | None = None  # The peak assumed with no history.
    is_proxy: bool = False
    start: int = 0  # The week index of row 0, a result of `get_year_start`.

    def select(self, indices: np.ndarray) -> Series:
        """Return the series at the locations `indices`."""
        return replace(
            self,
            layout=self.layout.select(indices),
            rates=self.rates[:, indices],
            exposure=self.exposure[indices],
            extended=self.extended[:, indices],
            companion=None if self.companion is None else self.companion[:, indices],
        )

    def get_typical_season(self, rows: np.ndarray) -> np.ndarray:
        """Return the typical peak and amplitude `[2, row, location]` of the seasons before each row's own.

        The amplitude is the log ratio of the peak to the lower quartile from October to May.
        """
        return self._typical_seasons[:, self._get_seasons(np.maximum(rows, 0))]

    @cached_property
    def seasonal_curve(self) -> np.ndarray:
        """`[week, location]`: the recency-weighted curve of earlier years, NaN where there is none."""
        roots, week_count = np.sqrt(self._smoothed_rates), len(self.rates) + LOOK_AHEAD_WEEKS
        return average_earlier_years(roots, SEASON_DISCOUNT[self.pathogen], week_count)[0] ** 2

    @cached_property
    def _typical_seasons(self) -> np.ndarray:
        """`[2, season, location]`: recency-weighted means, shrunk toward the total's; NaN with no prior."""
        seasons = self._get_seasons(np.arange(len(self.rates)))
        prior_weight = np.array([[0 if self.prior_peak is None else PRIOR_SEASONS], [0]])
        discounts = np.array([[SEASON_DISCOUNT[self.pathogen]], [AMPLITUDE_DISCOUNT]])
        total, weight = np.zeros((2, 2, len(self.layout)))
        means = []
        for season in range(seasons[-1] + 2):
            national = divide_or_nan(
                self.layout.compute_total(total) + prior_weight * (self.prior_peak or 0),
                self.layout.compute_total(weight) + prior_weight,
            )
            means.append((total + NATIONAL_SEASONS * national) / (weight + NATIONAL_SEASONS))
            smoothed = self._smoothed_rates[seasons == season]
            has_winter = np.isfinite(smoothed[WINTER]).sum(axis=0) >= MIN_WINTER_WEEKS
            if has_winter.any():
                peak, ordered = np.fmax.reduce(smoothed), np.sort(smoothed[OCTOBER_TO_MAY], axis=0)
                quartile = ordered[np.isfinite(ordered).sum(axis=0) // 4, np.arange(len(self.layout))]
                statistics = [
                    peak,
                    np.log((peak + 10 / self.exposure) / (quartile + 0.02 * peak + 1 / self.exposure)),
                ]
                discount = np.where(has_winter, discounts, 1)
                total, weight = (
                    discount * total + np.where(has_winter, statistics, 0),
                    discount * weight + has_winter,
                )
        return np.stack(means, axis=1, dtype=np.float32)

    @cached_property
    def _smoothed_rates(self) -> np.ndarray:
        return smooth_weeks(self.extended)

    def _get_seasons(self, rows: np.ndarray) -> np.ndarray:
        return ((self.start + rows) / WEEKS_PER_YEAR).astype(int) - int(self.start / WEEKS_PER_YEAR)


class TargetSeries(NamedTuple):
    series: Series
    locations: np.ndarray  # The series' indices on the domain's location axis.
    units: np.ndarray  # The target's value `[location]` per unit of rate.
    calendar_factors: np.ndarray  # `[week, location or 1]`, divided out of the rates.


def limit_locations(series: Series) -> Series:
    """Return `series` at no more than `MAX_LOCATIONS`, in evenly spaced blocks."""
    if len(series.layout) <= MAX_LOCATIONS:
        return series
    starts = np.linspace(0, len(series.layout) - BLOCK_LOCATIONS, MAX_LOCATIONS // BLOCK_LOCATIONS, dtype=int)
    return series.select((starts[:, None] + np.arange(BLOCK_LOCATIONS)).ravel())


def get_year_start(week: int) -> int:
    """Return the first week, in early August, of the year of `WEEKS_PER_YEAR` that holds `week`."""
    return math.ceil(int(week / WEEKS_PER_YEAR) * WEEKS_PER_YEAR)


def estimate_holiday_factors(
    layout: Layout, curves: Sequence[np.ndarray], prior: np.ndarray, start: int = 0
) -> np.ndarray:
    """Return the common factors `[week, 1]` of the first of `curves`, for `LOOK_AHEAD_WEEKS` past its end."""
    basis = build_holiday_basis(range(start, start + len(curves[0]) + LOOK_AHEAD_WEEKS))
    effects = estimate_common_effects([layout.compute_total(curve) for curve in curves], basis, prior)
    return np.exp(effects, dtype=np.float32)[:, None]


def mask_pandemic(rates: np.ndarray, pathogen: str, start: int = 0) -> np.ndarray:
    """Set to NaN, in place, the months in which pandemic measures suppressed other pathogens."""
    if pathogen != "covid" and start + len(rates) >= PANDEMIC.stop:
        rates[max(PANDEMIC.start - start, 0) : max(PANDEMIC.stop - start, 0)] = np.nan
    return rates


def extend_from_guide(layout: Layout, rates: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """Fill gaps in `rates` from `guide` or its total, scaled to agree where both exist."""
    guide = np.where(np.isfinite(guide), guide, layout.compute_total(guide))
    overlap = np.isfinite(rates + guide)
    if layout.compute_total(overlap.sum(axis=0)) < 4:
        return rates
    rate_sum, guide_sum = np.where(overlap, rates, 0).sum(axis=0), np.where(overlap, guide, 0).sum(axis=0)
    scale = divide_or_nan(*(sums + 0.05 * layout.compute_total(sums) for sums in (rate_sum, guide_sum)))
    return np.where(np.isfinite(rates), rates, guide * scale.astype(np.float32))
