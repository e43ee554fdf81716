"""All forecast quantities of one round's submissions, from any fitted recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import numpy as np

from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.data.views import View
from tapestry_models.forecasting.recipe_nowcasts import compute_recipe_nowcast
from tapestry_models.forecasting.rounds import (
    FittedRecipe,
    RoundPrediction,
    compute_ceiling,
    compute_quantiles,
)
from tapestry_models.hub.extra_targets import compute_rate_change_probabilities
from tapestry_models.hub.season_end import draw_season_trajectories
from tapestry_models.hub.season_rules import SeasonRules, get_season_rules
from tapestry_models.nowcasting.settled import draw_newest_week
from tapestry_models.signals import ADMISSIONS, TARGETS
from tapestry_models.weeks import get_season

# Kept for the sample rows and continued to the season's end. The maximum keeps all of a default recipe's
# draws, so that no quantile of the peak size lies below a week's.
MIN_TRAJECTORIES, MAX_TRAJECTORIES = 1000, 2048
# A location is submitted if it has a value this new. In `cdc` that concerns only Puerto Rico.
CDC_RECENT_WEEKS, RECENT_WEEKS = 8, 52
FLU = TARGETS.index(FLUSIGHT.admissions)


@dataclass(frozen=True)
class RoundForecast:
    """Counts are whole numbers in `trajectories`. An exported backtest has nothing but quantiles."""

    domain: Domain
    reference_date: date
    is_submitted: np.ndarray  # [target, location]
    quantiles: np.ndarray  # [target, horizon, location, level]
    trajectories: np.ndarray | None = None  # [sample, target, horizon, location], in random order.
    # FluSight's extra targets, in `cdc` only.
    rate_change: np.ndarray | None = None  # [horizon from 0, location, category]
    flu_season: np.ndarray | None = None  # [sample, week of the season, location], before rounding.
    extra_exclusions: Mapping[str, np.ndarray] = field(default_factory=dict)  # A mask `[location]` by target.

    @property
    def horizons(self) -> range:
        """The horizon axis: the domain's horizons, preceded by the newest input week if it has that too."""
        stop = self.domain.horizons[-1] + 1
        return range(stop - self.quantiles.shape[1], stop)


def build_round_forecast(
    fitted: FittedRecipe,
    view: View,
    rules: SeasonRules | None = None,
    season_trajectory_count: int = MAX_TRAJECTORIES,
    prediction: RoundPrediction | None = None,
) -> RoundForecast:
    """Return `prediction`, by default the backtest's, with earlier weeks centred on the recipe's nowcast.

    The earlier weeks and the season's end use a separate random stream. At most `season_trajectory_count`
    trajectories are continued to the season's end.
    """
    domain, prediction = view.domain, prediction or fitted.predict_round(view)
    future = prediction.draws
    nowcast = compute_recipe_nowcast(fitted.recipe, fitted.forecaster_state, fitted.nowcaster_state, view)
    rng = np.random.default_rng([fitted.seed, view.round, 1])
    newest_week = [
        draw_newest_week(view, target, nowcast[index], future[:, index, 0], rng)
        for index, target in enumerate(domain.target_names)
    ]
    draws = np.concatenate([np.stack(newest_week, axis=1)[:, :, None], future], axis=2, dtype=np.float32)
    np.clip(draws, 0, compute_ceiling(domain), out=draws)
    quantiles = np.concatenate([compute_quantiles(draws[:, :, :1], domain), prediction.quantiles], axis=1)
    kept_indices = np.resize(
        rng.permutation(len(draws)), np.clip(len(draws), MIN_TRAJECTORIES, MAX_TRAJECTORIES)
    )
    flu_season = rate_change = None
    if domain.is_cdc:
        flu_draws = draws[kept_indices[:season_trajectory_count], FLU]
        flu_season = draw_season_trajectories(view, nowcast[FLU], flu_draws, rng)
    is_count = [target.is_count for target in domain.targets]
    draws[:, is_count] = np.floor(np.add(draws[:, is_count], 0.5, dtype=float))
    if domain.is_cdc:
        rules = rules or get_season_rules(get_season(view.reference_date))
        rate_change = compute_rate_change_probabilities(draws[:, FLU], rules)
    is_submitted = select_submitted_locations(view)
    return RoundForecast(
        domain, view.reference_date, is_submitted, quantiles, draws[kept_indices], rate_change, flu_season
    )


def select_submitted_locations(view: View) -> np.ndarray:
    """Return a mask `[target, location]` of the series with recent data, and of all scored ones in `cdc`."""
    domain = view.domain
    week_count = CDC_RECENT_WEEKS if domain.is_cdc else RECENT_WEEKS
    is_submitted = domain.is_forecast & [
        np.isfinite(view.panel[target][-week_count:]).any(axis=0) for target in domain.target_names
    ]
    if domain.is_cdc:
        is_submitted |= domain.is_scored
        # The hubs require admissions for every location that has ED shares.
        is_submitted[: len(ADMISSIONS)] |= is_submitted[len(ADMISSIONS) :]
    return is_submitted
