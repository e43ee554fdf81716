"""FluSight's rate change, peak week and peak size, computed from trajectories or from the truth."""

import numpy as np

from tapestry_models.hub.season_rules import SeasonRules, get_season_rules

CATEGORIES = ("large_decrease", "decrease", "stable", "increase", "large_increase")
MIN_COUNT_CHANGE = 10  # Admissions.
UNIFORM_WEIGHT = 0.01  # The probability mass spread evenly over the categories, so that none has 0.


def classify_rate_change(
    change: np.ndarray, horizon: np.ndarray, population: np.ndarray, rules: SeasonRules
) -> np.ndarray:
    """Return the `CATEGORIES` index of a change in admissions since the week before the reference date."""
    rate = np.abs(change) * 100_000 / population
    is_change = (rate >= np.take(rules.stable_below, horizon)) & (np.abs(change) >= MIN_COUNT_CHANGE)
    return 2 + np.where(change > 0, 1, -1) * is_change * (1 + (rate >= np.take(rules.large_from, horizon)))


def compute_rate_change_probabilities(admissions: np.ndarray, rules: SeasonRules) -> np.ndarray:
    """Return `[horizon, location, category]`, from trajectories `[sample, horizon from -1, location]`."""
    change = admissions[:, 1:] - admissions[:, :1]
    horizons = np.arange(change.shape[1])[:, None]
    categories = classify_rate_change(change, horizons, np.array(rules.populations), rules)
    return _compute_probabilities(categories[..., None] == np.arange(len(CATEGORIES)))


def get_default_peak_weeks(season: str) -> list[int]:
    return get_season_rules(season).get_peak_weeks(season)


def compute_peak_sizes(trajectories: np.ndarray) -> np.ndarray:
    """Return `[sample, location]` from `trajectories[sample, week, location]`. Unreported weeks are NaN."""
    return np.nan_to_num(trajectories).max(axis=1)


def compute_peak_week_probabilities(trajectories: np.ndarray) -> np.ndarray:
    """Return `[location, week]`. Tied weeks share a trajectory's weight equally."""
    trajectories = np.round(trajectories)
    return _compute_probabilities(
        np.moveaxis(np.nan_to_num(trajectories) == compute_peak_sizes(trajectories)[:, None], 1, -1)
    )


def _compute_probabilities(indicators: np.ndarray) -> np.ndarray:
    shares = (indicators / indicators.sum(axis=-1, keepdims=True)).mean(axis=0)
    return (1 - UNIFORM_WEIGHT) * shares + UNIFORM_WEIGHT / indicators.shape[-1]
