"""Replays of past seasons as hub data: Poisson counts with reporting delays and a short history.

ILI × test positivity is the proxy for flu admissions, and RSV-NET and COVID-NET for the other two.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tapestry_models.data.archive import Archive
from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.data.panel import Panel, Reports
from tapestry_models.data.rates import POPULATION_100K
from tapestry_models.data.training import Training
from tapestry_models.forecasting.pooled.cdc_series import remove_holiday_effects
from tapestry_models.forecasting.pooled.series import PANDEMIC
from tapestry_models.places import US
from tapestry_models.weeks import get_season_weeks, list_seasons_between

SEASONS = (*list_seasons_between("2011-12", "2019-20"), "2021-22")
SHIFTS = (-8, -4, 0, 4, 8)
LONG_HISTORY = ("ili_percent", "flu_positivity", "flusurv_rate", "rsvnet_rate", "covidnet_rate")
OWN_HISTORY_WEEKS = 26
FIRST_ROUND, LAST_ROUND = 11, 41  # Weeks into the season: mid-October to mid-May, before any shift.
SHORTFALL_BY_AGE = (1, 0.4, 0.15, 0)


@dataclass(frozen=True)
class Replay:
    season: str
    shift: int
    archive: Archive
    truth: Panel
    rounds: range


def build_replay_training(history: Panel, season: str) -> Training:
    """Return the data before `season`. It does not depend on the shift, so all shifts share one fit."""
    start = get_season_weeks(season).start
    series = {signal: history[signal][:start] for signal in LONG_HISTORY}
    series |= {signal: counts[:start] for signal, counts in _simulate_counts(history, season, 0).items()}
    return Training(Panel(series, start), Reports({}, start), ())


def build_replay(history: Panel, season: str, shift: int) -> Replay:
    """Build `season` delayed by `shift` weeks. Holiday effects are not shifted."""
    start = get_season_weeks(season).start
    counts = _simulate_counts(history, season, shift)
    rng = np.random.default_rng([start, 1])
    rows = [build_vintage_rows(signal, history[signal][:start], 0) for signal in LONG_HISTORY]
    for signal, settled in counts.items():
        shortfall = _draw_shortfall(settled.shape, rng)
        for age, share in enumerate(SHORTFALL_BY_AGE):
            rows.append(build_vintage_rows(signal, np.round(settled * np.exp(-share * shortfall)), age))
    last_round = start + LAST_ROUND
    if start < PANDEMIC.start < last_round + 4:
        last_round = PANDEMIC.start - 4
    truth = Panel(counts, get_season_weeks(season).stop + max(SHIFTS))
    rounds = range(start + FIRST_ROUND + shift, last_round + 1 + shift)
    return Replay(season, shift, Archive.from_vintages(pd.concat(rows)), truth, rounds)


def _simulate_counts(history: Panel, season: str, shift: int) -> dict[str, np.ndarray]:
    """Return settled admissions of each pathogen with data over `OWN_HISTORY_WEEKS` before `season`."""
    start = get_season_weeks(season).start
    weeks = np.arange(get_season_weeks(season).stop + max(SHIFTS))
    source_weeks = np.minimum(np.where(weeks < start, weeks, weeks - shift), history.weeks - 1)
    flu = history["ili_percent"] * history["flu_positivity"]
    earlier_mean = np.ma.masked_invalid(flu[:start]).mean(axis=0).filled(np.nan)
    rates = {
        "flu_admissions": 0.04 * flu * earlier_mean[US] / np.where(earlier_mean > 0, earlier_mean, np.nan),
        "rsv_admissions": history["rsvnet_rate"],
        "covid_admissions": history["covidnet_rate"],
    }
    counts = {}
    for signal, rate in rates.items():
        if np.isfinite(rate[: start - OWN_HISTORY_WEEKS]).any():
            adjusted_rate, holidays = remove_holiday_effects(rate)
            expected = adjusted_rate[source_weeks] * holidays[weeks] * POPULATION_100K
            sampled = np.random.default_rng(start).poisson(np.nan_to_num(expected)).astype(np.float32)
            counts[signal] = np.where(np.isfinite(expected), sampled, np.float32("nan"))
            counts[signal][: start - OWN_HISTORY_WEEKS] = np.nan
    return counts


def _draw_shortfall(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw log(settled / first report): a mean per location, times cell-level and weekly noise."""
    location_mean = rng.exponential(0.06, shape[1])
    shortfall = location_mean * rng.lognormal(-0.3, 0.8, shape) + rng.normal(0, 0.02, shape)
    shortfall[:, US] = np.average(shortfall[:, :US], axis=1, weights=POPULATION_100K[:US])
    return shortfall * rng.lognormal(0, 0.35, (shape[0], 1))


def build_vintage_rows(signal: str, values: np.ndarray, age: int, domain: Domain = CDC) -> pd.DataFrame:
    """Return vintage rows that publish `values` when their week is `age` weeks old."""
    week, location = np.nonzero(np.isfinite(values))
    rounds = np.datetime64(domain.get_reference_date(age + 1), "s") + week * np.timedelta64(7, "D")
    return pd.DataFrame(
        {
            "signal": signal,
            "location": np.array(domain.location_keys, object)[location],
            "week_end": np.datetime64(domain.get_week_end(0), "s") + week * np.timedelta64(7, "D"),
            "round": rounds,
            "released": rounds - np.timedelta64(3, "D"),
            "value": values[week, location],
        }
    )
