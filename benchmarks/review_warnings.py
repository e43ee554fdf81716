"""Counts the review page's warnings in each scored round of a season, on the data in $TAPESTRY_HOME.

Usage: python -m benchmarks.review_warnings [SEASON] [RECIPE]
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.loading import load_archive, load_fitted_recipe
from tapestry_assets.assets.backtests import load_hub_tasks
from tapestry_assets.settings.home import Home
from tapestry_models.data.archive import to_round_indices
from tapestry_models.hub.anomalies import find_anomalies
from tapestry_models.hub.anomaly_groups import group_anomalies
from tapestry_models.hub.round_forecast import build_round_forecast
from tapestry_models.recipes.named import DEFAULT_RECIPE, DEFAULT_SEEDS


def count_warnings(home: Home, season: str = "2025-26", recipe: str = DEFAULT_RECIPE) -> pd.DataFrame:
    """Return, by round, the groups that are not minor and the series that they list."""
    archive, fitted = load_archive(home), load_fitted_recipe(home, recipe, season, DEFAULT_SEEDS[0])
    domain, counts = archive.domain, {}
    for round_ in np.unique(
        to_round_indices(load_hub_tasks(home, season)["reference_date"], domain)
    ).tolist():
        view = fitted.build_view(archive, round_)
        forecast = build_round_forecast(fitted, view, season_trajectory_count=200)
        groups = group_anomalies(find_anomalies(view, forecast, domain.target_names), domain)
        sizes = [len(group.by_series) for group in groups if not group.is_minor]
        counts[view.reference_date] = {"groups": len(sizes), "series": sum(sizes)}
    return pd.DataFrame.from_dict(counts, orient="index")


if __name__ == "__main__":
    table = count_warnings(Home.default(), *sys.argv[1:])
    print(table.to_string(), table.agg(["count", "min", "median", "max"]), sep="\n")
