"""The time of the study's fits and evaluations on a GPU, extrapolated from a sample.

Run `python -m benchmarks.gpu` with real data ingested. As in a sweep, each worker process takes one batch at
a time: one architecture and fold under several treatments and seeds. It fits the batch, then forecasts and
scores every round of the season for each fit. The engine's scheduling and artifact writes are not timed.
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import as_completed
from time import perf_counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from tapestry_assets.engine.processes import open_worker_pool
from tapestry_models.data.archive import Archive
from tapestry_models.data.folds import FIRST_SEASON, RETROSPECTIVE, Fold, get_fold
from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.forecasting.network.batch import fit_many
from tapestry_models.forecasting.network.device import use_device
from tapestry_models.forecasting.rounds import FittedRecipe, forecast_rounds, list_fold_rounds
from tapestry_models.nowcasting.interface import fit_nowcaster
from tapestry_models.recipes.architectures import ARCHITECTURES
from tapestry_models.recipes.network import Network
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.recipes.treatments import STUDY_TREATMENTS, TREATMENTS
from tapestry_models.scoring.bootstrap import resample_scores
from tapestry_models.scoring.summary import summarize_scores
from tapestry_models.scoring.tasks import score_tasks

FOLDS = ("2025-26", RETROSPECTIVE)
SEEDS = (42, 43, 44)
SAMPLES = 256
STUDY_FITS = len(ARCHITECTURES) * len(STUDY_TREATMENTS) * len(FOLDS) * len(SEEDS)


class FoldData(NamedTuple):
    fold: Fold
    training: Training
    archive: Archive
    tasks: pd.DataFrame


def load_fold_data(name: str) -> FoldData:
    from benchmarks.loading import load_training
    from tapestry_assets.assets.backtests import load_artifacts
    from tapestry_assets.assets.graph import build_graph
    from tapestry_assets.assets.vintage_tables import decode_archive
    from tapestry_assets.engine.partitions import AssetPartition
    from tapestry_assets.settings.home import Home

    home, fold = Home.default(), get_fold(name)
    nodes = [AssetPartition(asset, name) for asset in ("round_inputs_final", "hub_tasks")]
    inputs, tasks = load_artifacts(build_graph(home), nodes)
    training = load_training(home, fold, realtime=False).filter_seasons_since(FIRST_SEASON)
    return FoldData(fold, training, decode_archive(inputs), tasks.read_table())


def evaluate_fit(recipe: Recipe, seed: int, state: State, data: FoldData) -> pd.DataFrame:
    """Compute what a sweep's result stage computes, and return the summary of the scores."""
    correction = recipe.correction
    nowcaster_state = fit_nowcaster(correction.nowcaster, data.training, seed) if correction else None
    fitted = FittedRecipe(recipe, seed, state, nowcaster_state)
    rounds = list_fold_rounds(data.archive, data.fold)
    scores = score_tasks(forecast_rounds(fitted, data.archive, rounds), data.tasks)
    resample_scores(scores)
    return summarize_scores(scores)


def run_batch(label: str, jobs: Sequence[tuple[str, int]], data: FoldData, device: str) -> str:
    """Fit and evaluate architecture `label` for each (treatment, seed) of `jobs`; describe the timings."""
    base = Recipe(
        forecaster=Network(architecture=ARCHITECTURES[label]), protocol="scheduled", samples=SAMPLES
    )
    recipes = [(TREATMENTS[treatment](base), seed) for treatment, seed in jobs]
    requests = [
        (recipe.forecaster, data.training, seed)
        for recipe, seed in recipes
        if isinstance(recipe.forecaster, Network)
    ]
    start = perf_counter()
    with use_device(device):
        states = fit_many(requests)
        fit_end = perf_counter()
        for (recipe, seed), state in zip(recipes, states, strict=True):
            evaluate_fit(recipe, seed, state, data)
    mean_epoch = np.concatenate([state["epochs"] for state in states]).mean()
    return (
        f"{label} on {data.fold.name}: {len(jobs)} fits in {fit_end - start:.0f} s, evaluated in "
        f"{perf_counter() - fit_end:.0f} s, mean best epoch {mean_epoch:.0f}"
    )


def measure_throughput(
    folds: Sequence[FoldData], architectures: int, batch_size: int, workers: int, device: str
) -> None:
    """Time one batch each of `architectures` evenly spaced by rank, cycling through treatments and folds."""
    labels = list(ARCHITECTURES)
    jobs = [(treatment, seed) for treatment in STUDY_TREATMENTS for seed in SEEDS] * architectures
    start = perf_counter()
    with open_worker_pool(workers) as pool:
        futures = [
            pool.submit(
                run_batch,
                labels[int((index + 0.5) * len(labels) / architectures)],
                jobs[index * batch_size : (index + 1) * batch_size],
                folds[index % len(folds)],
                device,
            )
            for index in reversed(range(architectures))  # The slowest architectures have the last ranks.
        ]
        for future in as_completed(futures):
            print(future.result(), flush=True)
    seconds, fit_count = perf_counter() - start, architectures * batch_size
    print(
        f"{fit_count} fits and evaluations in {seconds:.0f} s. "
        f"Extrapolated to the study's {STUDY_FITS}: {seconds / fit_count * STUDY_FITS / 3600:.1f} h."
    )


def main() -> None:
    from tapestry_assets.engine.executors import GPU_BATCH_SIZE
    from tapestry_assets.engine.processes import get_default_worker_count

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architectures", type=int, default=len(ARCHITECTURES))
    parser.add_argument("--batch-size", type=int, default=GPU_BATCH_SIZE, help="Fits per architecture.")
    parser.add_argument(
        "--workers", type=int, default=get_default_worker_count(), help="Processes that share the device."
    )
    parser.add_argument("--device", default="cuda")
    options = vars(parser.parse_args())
    measure_throughput([load_fold_data(name) for name in FOLDS], **options)


if __name__ == "__main__":
    main()
