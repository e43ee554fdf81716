"""`pooled` beside other Python models, on the same tasks and as-of inputs, in one process and thread.

Run `python -m benchmarks.peers` with real data ingested and the extras `statsforecast` and `chronos`.
"""

import sys
from pathlib import Path
from time import process_time

import pandas as pd

from benchmarks.loading import load_training
from tapestry_assets.assets.backtests import load_archive, load_hub_tasks
from tapestry_assets.engine.fitted_recipes import ModelEnvironment, create_forecaster
from tapestry_assets.settings.home import Home
from tapestry_models.data.folds import get_fold
from tapestry_models.forecasting.network.device import use_single_thread
from tapestry_models.forecasting.rounds import FittedRecipe, forecast_rounds
from tapestry_models.recipes.external import Plugin
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Baseline, Recipe
from tapestry_models.scoring.summary import summarize_scores
from tapestry_models.scoring.tasks import score_tasks

SEASON, TARGET, SEED, ROUND_STEP = "2025-26", "flu_admissions", 42, 3
MODELS = {
    "`pooled`": Pooled(),
    "`baseline`": Baseline(),
    "AutoETS": Plugin(path="benchmarks.peer_models:Ets"),
    "AutoARIMA": Plugin(path="benchmarks.peer_models:Arima"),
    "LightGBM quantiles": Plugin(path="benchmarks.peer_models:QuantileTrees"),
    "Chronos-2": Plugin(path="pretrained_chronos:Chronos"),
}


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    home, fold = Home.default(), get_fold(SEASON)
    training, archive = load_training(home, fold, realtime=True), load_archive(home, SEASON)
    tasks = load_hub_tasks(home, SEASON).query("signal == @TARGET")
    references = pd.DatetimeIndex(sorted(tasks["reference_date"].unique())[::ROUND_STEP])
    tasks = tasks[tasks["reference_date"].isin(references)]
    rounds = [fold.domain.get_round_index(day) for day in references.date]
    print(f"{len(tasks):,} tasks in {len(rounds)} rounds")
    print("| Model | Relative WIS | 90% coverage | Fit | One round |\n| --- | --- | --- | --- | --- |")
    for name, spec in MODELS.items():
        recipe = Recipe(forecaster=spec, targets=(TARGET,))
        model = create_forecaster(ModelEnvironment(home, fold.domain), recipe, SEED, fold.cutoff_round)
        with use_single_thread():
            start = process_time()
            fitted = FittedRecipe(recipe, SEED, model.fit(training, SEED), create_predictor=lambda m=model: m)
            fit_end = process_time()
            forecasts = forecast_rounds(fitted, archive, rounds)
        round_seconds = (process_time() - fit_end) / len(rounds)
        row = summarize_scores(score_tasks(forecasts, tasks)).iloc[0]
        cells = f"{row['relative_wis']:.2f} | {row['coverage_90']:.2f} | {fit_end - start:.1f} s"
        print(f"| {name} | {cells} | {round_seconds:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
