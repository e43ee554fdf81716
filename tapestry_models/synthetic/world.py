"""A seeded synthetic data set in the real data's format: epidemics, late and revised reports, and hubs.

Arrays are `[week, location]`, with week 0 at `weeks.EPOCH`.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from tapestry_models.places import LOCATIONS, PLACES, POPULATIONS, US
from tapestry_models.signals import (
    ADMISSIONS,
    HORIZONS,
    LEVELS,
    PATHOGENS,
    QUANTILE_COLUMNS,
    SIGNALS,
    TARGETS,
    TASK_COLUMNS,
    get_pathogen,
    unit_of,
)
from tapestry_models.weeks import EPOCH, get_season_weeks, list_seasons_between

SEASONS = list_seasons_between("2018-19", "2025-26")
FIRST_WEEK = get_season_weeks(SEASONS[0]).start
FIRST_REPORTED = get_season_weeks("2022-23").start  # Earlier weeks are long history, with no release time.
WEEK_COUNT = get_season_weeks(SEASONS[-1]).stop
HUB_SEASONS = SEASONS[-3:]
HUB_ROUNDS = slice(10, 42)  # October to May.
LATE_SHARE = 0.01  # Of first reports, which then come a week later.
RELEASE_DELAY = np.timedelta64(4 * 24 + 17, "h")  # From a Saturday to Wednesday, about noon Eastern.
POPULATION = np.array(POPULATIONS, float)

# Each wave's usual peak (week of the season), width (weeks) and height (admissions per 100,000).
WAVES = {"flu": ((22, 3.5, 9), (29, 4, 3)), "covid": ((4, 4, 3), (22, 4.5, 5)), "rsv": ((20, 5, 4),)}
FLOOR = {"flu": 0.2, "covid": 0.6, "rsv": 0.08}

# The pathogen that a covariate follows, by how many weeks it leads, and its scale and offset.
COVARIATES = {
    "flu_inpatient_claims": ("flu", 0, 0.4, 0.05),
    "covid_inpatient_claims": ("covid", 0, 0.4, 0.05),
    "flu_outpatient_claims": ("flu", 1, 0.3, 0.05),
    "covid_outpatient_claims": ("covid", 1, 0.3, 0.05),
    "flu_wastewater": ("flu", 1, 1.2, 1.0),
    "covid_wastewater": ("covid", 1, 1.2, 1.0),
    "rsv_wastewater": ("rsv", 1, 1.5, 1.0),
    "kinsa": ("flu", 1, 0.3, 1.5),
    "ili_percent": ("flu", 0, 0.5, 1.2),
    "flu_positivity": ("flu", 0, 1.8, 0.5),
    "flusurv_rate": ("flu", 0, 1.0, 0.0),
    "covidnet_rate": ("covid", 0, 1.0, 0.0),
    "rsvnet_rate": ("rsv", 0, 1.0, 0.0),
}
LONG_HISTORY = ("ili_percent", "flu_positivity", "flusurv_rate", "rsvnet_rate")
DELAYED_COVARIATES = ("ili_percent", "flu_positivity", "flusurv_rate", "covidnet_rate", "rsvnet_rate")


@dataclass(frozen=True)
class World:
    """Release rows of the targets and of the covariates, and two forecast tables for the hubs' own models."""

    targets: pd.DataFrame
    covariates: pd.DataFrame
    ensemble: pd.DataFrame
    baseline: pd.DataFrame


def simulate_world(seed: int) -> World:
    rng = np.random.default_rng(seed)
    rates = {pathogen: _simulate_epidemics(pathogen, rng) for pathogen in PATHOGENS}
    reports = {target: _simulate_reports(target, rates[get_pathogen(target)], rng) for target in TARGETS}
    covariates = [_simulate_covariate(signal, rates, rng) for signal in COVARIATES]
    return World(
        pd.concat(
            [_build_release_rows(target, values) for target, values in reports.items()], ignore_index=True
        ),
        pd.concat(covariates, ignore_index=True),
        pd.concat(
            [_simulate_hub_forecasts(target, values, 0.7) for target, values in reports.items()],
            ignore_index=True,
        ),
        pd.concat(
            [_simulate_hub_forecasts(target, values, 0.0) for target, values in reports.items()],
            ignore_index=True,
        ),
    )


def _simulate_epidemics(pathogen: str, rng: np.random.Generator) -> np.ndarray:
    """Return admissions per 100,000. Waves vary by season, peak later in the north, and have AR(1) noise."""
    weeks = np.arange(WEEK_COUNT + 1)[:, None]
    latitude_delay = np.nan_to_num([location.latitude - 38 for location in PLACES]) / 8
    rate = np.full((WEEK_COUNT + 1, len(LOCATIONS)), FLOOR[pathogen])
    for season in SEASONS:
        for peak, width, height in WAVES[pathogen]:
            peaks = get_season_weeks(season).start + rng.normal(peak, 2.5) + rng.normal(latitude_delay, 1.0)
            heights = height * rng.lognormal(0, 0.3) * rng.lognormal(0, 0.2, len(LOCATIONS))
            rate += heights * np.exp(-0.5 * ((weeks - peaks) / (width * rng.lognormal(0, 0.15))) ** 2)
    drift = rng.normal(0, 0.05, rate.shape) + rng.normal(0, 0.03, (len(rate), 1))
    for week in range(1, len(drift)):
        drift[week] += 0.8 * drift[week - 1]
    return _set_us_column(rate * np.exp(drift), use_sum=False)


def _set_us_column(values: np.ndarray, use_sum: bool) -> np.ndarray:
    """Set the US column, in place, to the other locations' sum or population-weighted mean."""
    others = np.delete(values, US, axis=-1)
    values[..., US] = others.sum(axis=-1) if use_sum else np.average(others, -1, np.delete(POPULATION, US))
    return values


def _simulate_reports(target: str, rate: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return reports `[age, week, location]`, final at age 3. Each location has its own mean shortfall."""
    is_count, rate = target in ADMISSIONS, rate[:WEEK_COUNT]
    final = (
        rng.poisson(rate * POPULATION / 1e5)
        if is_count
        else 0.005 * rate * rng.lognormal(0, 0.05, rate.shape)
    )
    mean_shortfall, spread = (0.12, 0.06) if is_count else (0.03, 0.03)
    shortfall = rng.normal(mean_shortfall * rng.uniform(0.3, 1.7, len(LOCATIONS)), spread, rate.shape)
    reports = _set_us_column(final * (1 - shortfall * np.array([1, 0.3, 0.08, 0])[:, None, None]), is_count)
    reports = np.round(reports, 0 if is_count else 4)
    if is_count:
        _set_us_column(reports, use_sum=True)
    is_late = rng.random(rate.shape) < LATE_SHARE
    is_late[:, US] = False
    reports[0, is_late] = np.nan
    reports[:, :FIRST_REPORTED] = np.nan
    return reports


def _simulate_covariate(signal: str, rates: dict[str, np.ndarray], rng: np.random.Generator) -> pd.DataFrame:
    pathogen, lead, scale, offset = COVARIATES[signal]
    rate = rates[pathogen][lead : WEEK_COUNT + lead]
    values = _set_us_column((offset + scale * rate) * rng.lognormal(0, 0.12, rate.shape), use_sum=False)
    values = np.round(np.minimum(values, 100), 2)
    values[: FIRST_WEEK if signal in LONG_HISTORY else FIRST_REPORTED] = np.nan
    covered = np.arange(len(LOCATIONS)) == US
    if signal != "kinsa":  # It is national, and the hospital networks cover a few states.
        covered |= np.arange(len(LOCATIONS)) % (4 if signal.endswith("_rate") else 1) == 0
    values[:, ~covered] = np.nan
    return _build_release_rows(
        signal, np.stack([values * np.nan, values]) if signal in DELAYED_COVARIATES else values[None]
    )


def _build_release_rows(signal: str, reports: np.ndarray) -> pd.DataFrame:
    """Return a release row wherever a report first appears or changes."""
    previous = np.concatenate([reports[:1] * np.nan, reports[:-1]])
    age, week, location = np.nonzero(np.isfinite(reports) & (reports != previous))
    released = np.where(
        week < FIRST_REPORTED, np.datetime64("NaT"), _to_week_ends(week + age) + RELEASE_DELAY
    )
    return pd.DataFrame(
        {
            "signal": pd.Categorical([signal], SIGNALS).repeat(len(week)),
            "location": pd.Categorical.from_codes(location, LOCATIONS),
            "week_end": _to_week_ends(week),
            "released": pd.DatetimeIndex(released, tz="UTC"),
            "value": reports[age, week, location],
        }
    )


def _simulate_hub_forecasts(target: str, reports: np.ndarray, trend: float) -> pd.DataFrame:
    """Return log-normal forecasts from each deadline's reports, with recent growth damped by `trend`."""
    rounds = np.concatenate([get_season_weeks(season)[HUB_ROUNDS] for season in HUB_SEASONS])
    unit = unit_of(target)
    newest, previous, older = (np.log(reports[age, rounds - 1 - age] / unit + 1) for age in range(3))
    newest = np.where(np.isnan(newest), previous, newest)
    growth = (newest - older + newest[:, [US]] - older[:, [US]]) / 4
    steps = np.array(HORIZONS) + 1
    centre = newest[..., None] + growth[..., None] * np.cumsum(trend**steps)
    spread = np.sqrt(0.03 * steps**1.4 + 1 / np.exp(newest[..., None]))
    normal_scores = np.array([NormalDist().inv_cdf(level) for level in LEVELS])
    quantiles = unit * np.maximum(np.expm1(centre[..., None] + spread[..., None] * normal_scores), 0)
    quantiles = np.round(quantiles) if target in ADMISSIONS else np.round(np.minimum(quantiles, 1), 5)
    keys = pd.MultiIndex.from_product(
        [[target], _to_week_ends(rounds), LOCATIONS, HORIZONS], names=TASK_COLUMNS
    )
    return pd.DataFrame(quantiles.reshape(len(keys), -1), keys, list(QUANTILE_COLUMNS)).reset_index()


def _to_week_ends(weeks: np.ndarray) -> np.ndarray:
    return np.datetime64(EPOCH, "ns") + weeks * np.timedelta64(7, "D")
