"""How plausible `pooled`'s submissions are over every round of the hub seasons in $TAPESTRY_HOME.

Prints each season's extremes, and exits with status 1 if one exceeds its limit.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.loading import load_archive, load_fitted_recipe
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_models.data.archive import Archive
from tapestry_models.data.folds import get_fold
from tapestry_models.forecasting.rounds import FittedRecipe, list_fold_rounds
from tapestry_models.hub.extra_targets import compute_peak_sizes, get_default_peak_weeks
from tapestry_models.hub.round_forecast import FLU, build_round_forecast
from tapestry_models.places import POPULATIONS
from tapestry_models.recipes.named import DEFAULT_RECIPE, DEFAULT_SEEDS
from tapestry_models.signals import ADMISSIONS, HORIZONS, LEVELS, TARGETS
from tapestry_models.weeks import get_season, get_season_weeks, week_date

WINTER_MONTHS = (11, 12, 1, 2, 3)
MEDIAN = LEVELS.index(0.5)
LIMITS = {
    "flu ED quantile": 0.25,
    "admissions quantile, % of population": 0.1,
    "peak size quantile, % of population": 0.1,
    "peak medians below the reported high": 0,
    "peak quantiles below a week's": 0,
    "winter outcomes above the 0.99 quantile, %": 2.5,
}


def measure_round(fitted: FittedRecipe, archive: Archive, round_: int) -> dict[str, float]:
    """The round's extremes by name, and its counts of winter outcomes."""
    view = fitted.build_view(archive, round_)
    forecast, season = build_round_forecast(fitted, view), get_season(view.reference_date)
    window = np.array(get_default_peak_weeks(season))
    sizes = compute_peak_sizes(forecast.flu_season[:, window - get_season_weeks(season).start])
    peak = np.floor(np.quantile(sizes.astype(float), LEVELS, axis=0).T + 0.5)
    reported_high = np.fmax.reduce(view.panel[TARGETS[FLU]][window[window < round_]], initial=0)
    weekly = forecast.quantiles[FLU, np.isin(round_ + np.array([-1, *HORIZONS]), window)]
    outcomes = archive.panel(round_ + len(HORIZONS)).take(TARGETS, round_ + np.array([HORIZONS]))[0]
    is_winter = np.array([week_date(round_ + horizon).month in WINTER_MONTHS for horizon in HORIZONS])
    has_history = np.array([view.panel.has(target) for target in TARGETS])
    counted = (
        np.isfinite(outcomes) & is_winter[:, None] & (forecast.is_submitted & has_history[:, None])[:, None]
    )
    population_percent = np.array(POPULATIONS)[:, None] / 100
    extremes = (
        forecast.quantiles[TARGETS.index("flu_ed")].max(),
        (forecast.quantiles[: len(ADMISSIONS)] / population_percent).max(),
        (peak / population_percent).max(),
        (peak[:, MEDIAN] < reported_high).sum(),
        (peak < weekly).sum(),
    )
    return dict(zip(LIMITS, extremes, strict=False)) | {
        "outcome_count": counted.sum(),
        "exceedance_count": (counted & (outcomes > forecast.quantiles[:, 1:, :, -1])).sum(),
    }


def measure_season(fitted: FittedRecipe, archive: Archive, season: str) -> pd.Series:
    """The worst round's value of each of `LIMITS`, and the whole winter's exceedance rate."""
    rounds = list_fold_rounds(archive, get_fold(season))
    table = pd.DataFrame([measure_round(fitted, archive, round_) for round_ in rounds])
    exceedance_percent = 100 * table.pop("exceedance_count").sum() / table.pop("outcome_count").sum()
    return pd.Series([*table.max(), exceedance_percent], list(LIMITS))


if __name__ == "__main__":
    home = Home.default()
    archive = load_archive(home)
    figures = pd.DataFrame(
        {
            season: measure_season(
                load_fitted_recipe(home, DEFAULT_RECIPE, season, DEFAULT_SEEDS[0]), archive, season
            )
            for season in queries.query_scorable_seasons(home)
        }
    )
    print(figures.assign(limit=LIMITS).round(4).to_string())
    sys.exit(int(figures.gt(pd.Series(LIMITS), axis=0).any(axis=None)))
