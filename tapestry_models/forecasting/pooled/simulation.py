"""Simulated epidemics of varied timing, speed and size, which supplement the real training seasons."""

from dataclasses import replace
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from tapestry_models.forecasting.pooled.gaps import WEEKS_PER_YEAR
from tapestry_models.forecasting.pooled.layout import Layout
from tapestry_models.forecasting.pooled.series import Series

NEW_YEAR_WEEK = 20.9  # Weeks from a season's first Saturday to 1 January.
WAVE_WEEKS, WEEKS_TO_PEAK = 80, 32  # A wave's length, and when it would peak with constant transmission.
REFERENCE_GROWTH = 0.35


class Profile(NamedTuple):
    """The distribution of a pathogen's waves. A pair is a range."""

    growth: float  # The median initial growth, per week on the log scale.
    timing_sd: tuple[float, float]
    second_lag: tuple[float, float]  # Weeks from the main wave to a second one.
    second_probability: float
    background: tuple[float, float]  # In typical peaks of the waves.


PROFILES = {
    "flu": Profile(0.35, (4, 6), (5, 14), 0.6, (0.005, 0.04)),
    "covid": Profile(0.2, (4, 10), (24, 36), 1.0, (0.03, 0.2)),
    "rsv": Profile(0.24, (3, 5), (4, 10), 0.2, (0.005, 0.04)),
    "other": Profile(0.3, (3, 9), (5, 30), 0.7, (0.02, 2.0)),
}


def build_templates(pathogen: str, count_flags: list[bool]) -> list[Series]:
    """Return empty series of varied location counts and noise, for targets that have no data."""
    templates = []
    for is_count, location_count, peak_events in product(count_flags, (1, 5, 25), (10, 300)):
        exposure = np.float32(peak_events) * np.geomspace(0.5, 4, location_count, dtype=np.float32)
        layout = Layout(
            exposure, np.full((location_count, 3), np.nan), np.full(location_count, -1), exposure > 0
        )
        rates = np.empty((0, location_count), np.float32)
        templates.append(Series(pathogen, is_count, layout, rates, exposure, rates))
    return templates


def simulate_series(template: Series, season_count: int, rng: np.random.Generator) -> Series:
    """Simulate a series with the locations and kind of `template`, whose typical peak is about 1."""
    layout, profile = template.layout, PROFILES[template.pathogen]
    weeks = np.arange(int(season_count * WEEKS_PER_YEAR))
    background = np.exp(rng.uniform(*np.log(profile.background)))
    infections = _simulate_waves(profile, season_count, layout, rng)[: len(weeks)]
    infections = (infections + background * _simulate_background(weeks, layout, rng)) / (1 + background)
    infections *= np.exp(0.25 * _draw_fields((), layout, rng))
    delay = rng.uniform(0.2, 0.7)
    delayed = (1 - delay) * infections + delay * np.roll(infections, 1, axis=0)
    exposure = template.exposure * np.float32((template.prior_peak or 1) * rng.lognormal(0, 0.7))
    rates = _simulate_observations(delayed if template.is_count else infections, exposure, layout, rng)
    companion = None
    if template.companion is not None:
        expected = infections if template.is_count else delayed
        companion = _simulate_observations(expected, exposure * rng.lognormal(0, 1.5), layout, rng)
    prior_peak = None if template.prior_peak is None else 1
    return replace(
        template,
        rates=rates,
        exposure=exposure,
        extended=rates,
        companion=companion,
        prior_peak=prior_peak,
        start=0,
    )


def _simulate_waves(
    profile: Profile, season_count: int, layout: Layout, rng: np.random.Generator
) -> np.ndarray:
    """Return the sum `[week, location]` of each season's main wave and, sometimes, a second one."""
    peaks = np.arange(season_count) * WEEKS_PER_YEAR + NEW_YEAR_WEEK + 3
    peaks += rng.normal(0, rng.uniform(*profile.timing_sd), season_count)
    sizes = rng.lognormal(-0.1, 0.35, season_count)
    repeated = np.flatnonzero(rng.random(season_count) < profile.second_probability)
    peaks = np.append(peaks, peaks[repeated] + rng.uniform(*profile.second_lag, len(repeated)))
    sizes = np.append(sizes, sizes[repeated] * rng.uniform(0.1, 0.9, len(repeated)))
    weeks = (peaks - WEEKS_TO_PEAK).astype(int) + np.arange(WAVE_WEEKS)[:, None]
    waves = _integrate_waves(profile.growth, weeks, layout, rng) * sizes[:, None]
    total = np.zeros((int(season_count * WEEKS_PER_YEAR), len(layout)), np.float32)
    for wave_weeks, wave in zip(weeks.T, waves.swapaxes(0, 1), strict=True):
        total[wave_weeks % len(total)] += wave
    return total


def _integrate_waves(
    median_growth: float, weeks: np.ndarray, layout: Layout, rng: np.random.Generator
) -> np.ndarray:
    """Return the incidence `[step, wave, location]` of a renewal process with depletion of susceptibles.

    Transmission has a winter maximum, a drop over the year's end, and a random walk.
    """
    size = (weeks.shape[1], 1)
    wave_growth = median_growth * rng.lognormal(0, 0.35, size)
    growth = wave_growth * np.exp(0.15 * _draw_fields(size[:1], layout, rng))
    recovery = rng.uniform(0.3, 1.0, size)
    weeks_after_new_year = ((weeks - NEW_YEAR_WEEK + 26) % WEEKS_PER_YEAR - 26)[..., None]
    winter = np.cos(2 * np.pi * (weeks_after_new_year + 1) / WEEKS_PER_YEAR) - 0.8
    year_end = np.exp(-0.5 * ((weeks_after_new_year - 1.2) / 1.1) ** 2)
    shocks = 0.045 * rng.normal(size=(*weeks.shape, 1)) + 0.045 * _draw_fields(weeks.shape, layout, rng)
    forcing = rng.uniform(0, 0.18, size) * winter - rng.uniform(0, 0.5, size) * year_end
    forcing = (forcing + _accumulate_shocks(shocks, 0.6)) * wave_growth / REFERENCE_GROWTH
    peak = (wave_growth / median_growth) ** 0.5 * np.exp(0.25 * _draw_fields(size[:1], layout, rng))
    depletion = growth**2 / (2 * peak * (growth + recovery))
    delay = rng.uniform(1, 2.5, size) * _draw_fields(size[:1], layout, rng) + _draw_fields((), layout, rng)
    logs = np.log(4 * peak) - growth * (WEEKS_TO_PEAK + delay) - forcing[: WEEKS_TO_PEAK - 4].sum(axis=0)
    incidence, cumulative = np.empty(forcing.shape, np.float32), np.zeros_like(logs)
    for step, step_forcing in enumerate(forcing):
        incidence[step] = np.exp(logs)
        cumulative += incidence[step]
        logs += (growth + recovery + step_forcing) * np.exp(-depletion * cumulative) - recovery
    return incidence


def _simulate_background(weeks: np.ndarray, layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """Return other illness `[week, location]`, with a summer trough, a winter level near 1 and a drift."""
    summer = (0.5 + 0.5 * np.cos(2 * np.pi * (weeks + rng.uniform(0, 3)) / WEEKS_PER_YEAR)) ** rng.uniform(
        1.5, 4
    )
    shocks = rng.uniform(0.01, 0.04) * (
        rng.normal(size=(len(weeks), 1)) + 1.5 * _draw_fields(weeks.shape, layout, rng)
    )
    drift = _accumulate_shocks(_accumulate_shocks(shocks, 0.3), 0.9)
    return np.exp(drift - rng.uniform(0.3, 1.5) * summer[:, None])


def _accumulate_shocks(shocks: np.ndarray, persistence: float) -> np.ndarray:
    """Return a first-order autoregression along axis 0."""
    return np.array(list(accumulate(shocks, lambda value, shock: persistence * value + shock)))


def _draw_fields(size: tuple[int, ...], layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """Return values `[*size, location]` of about unit variance that are correlated between neighbours."""
    independent = rng.standard_normal((*size, len(layout)), np.float32)
    fields = independent + 3 * layout.average_neighbours(independent[None])[0]
    return fields / (1 + 9 / min(len(layout), 12)) ** 0.5


def _simulate_observations(
    rates: np.ndarray, exposure: np.ndarray, layout: Layout, rng: np.random.Generator
) -> np.ndarray:
    noise = rng.uniform(0.02, 0.1, len(layout)) * rng.standard_normal(rates.shape, np.float32)
    counts = rng.poisson(rates * exposure * np.exp(noise))
    counts[:, layout.is_total] = counts[:, layout.is_peer].sum(axis=1, keepdims=True)
    return (counts / exposure).astype(np.float32)
