"""Backtests horizon -1 and FluSight's extra targets against simple baselines, on the data in $TAPESTRY_HOME.

With $TAPESTRY_PACK, it also divides the states' scores by those of FluSight's ensemble.
Usage: python -m benchmarks.extra_targets [RECIPE]
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from benchmarks.loading import load_archive, load_fitted_recipe
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_models.data.archive import to_week_indices
from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.data.views import View
from tapestry_models.hub import extra_targets as extra
from tapestry_models.hub.extra_target_scores import build_flu_truth
from tapestry_models.hub.round_forecast import FLU, RoundForecast, build_round_forecast
from tapestry_models.hub.season_rules import get_season_rules
from tapestry_models.places import POPULATIONS, SCORED, STATES, US
from tapestry_models.recipes.named import DEFAULT_RECIPE, DEFAULT_SEEDS
from tapestry_models.scoring.categories import compute_log_score, compute_ranked_probability_score
from tapestry_models.scoring.wis import compute_log_wis, is_covered
from tapestry_models.signals import HORIZONS, LEVELS
from tapestry_models.weeks import get_season, get_season_weeks, list_seasons_between

Row = tuple[
    str, np.ndarray, np.ndarray | float
]  # A measure, our scores and the baseline's, by location last.
POPULATION_ARRAY = np.array(POPULATIONS)
HUB_MEASURES = {
    "rate_change": "rate change: RPS",
    "peak_week": "peak week: log score",
    "peak_size": "peak size: log WIS",
}


def score_extra_targets(home: Home, recipe: str) -> pd.DataFrame:
    """Return a row per measure and task, in the scored locations and the rounds of FluSight's ensemble."""
    archive, truth, rows = load_archive(home), queries.query_truth(home), []
    for season in queries.query_scorable_seasons(home):
        fitted, flat = (
            load_fitted_recipe(home, name, season, DEFAULT_SEEDS[0]) for name in (recipe, "baseline")
        )
        ensemble, final = (
            queries.query_hub_forecasts(home, season, ensemble_only=True),
            build_flu_truth(truth, season),
        )
        rounds = to_week_indices(ensemble.loc[ensemble["model"] == FLUSIGHT.ensemble, "reference_date"])
        for round_ in tqdm(np.unique(rounds).tolist(), season, leave=False, disable=None):
            view = fitted.build_view(archive, round_)
            forecast = build_round_forecast(fitted, view)
            for name, candidate, reference in (
                *_score_newest_week(view, forecast, final),
                *_score_rate_change(view, forecast, flat.draw_trajectories(view)[:, FLU], final),
                *_score_peaks(view, forecast, final),
            ):
                columns = np.broadcast_arrays(np.arange(len(POPULATIONS)), candidate, reference)
                tasks = zip(*(values[..., SCORED].ravel() for values in columns), strict=True)
                rows += [(name, season, round_, *task) for task in tasks if np.isfinite(task[1])]
    return pd.DataFrame(rows, columns=["measure", "season", "round", "location", "candidate", "baseline"])


def compare_with_ensemble(tasks: pd.DataFrame, directory: Path) -> pd.DataFrame:
    """Return the mean score in the states and DC over the ensemble's, in the rounds that it forecast."""
    forecasts, known = (
        pd.read_parquet(directory / "ensemble.parquet"),
        pd.read_csv(directory / "known-scores.csv"),
    )
    rounds = pd.DataFrame(
        {"target": forecasts["target"], "round": to_week_indices(forecasts["reference_date"])}
    ).drop_duplicates()
    shared = tasks[tasks["location"] != US].merge(rounds.assign(measure=rounds["target"].map(HUB_MEASURES)))
    scores = (
        shared.groupby(["season", "target"], as_index=False)["candidate"].agg(["size", "mean"]).merge(known)
    )
    return scores.assign(relative=scores["mean"] / scores["score"])


def _score_newest_week(view: View, forecast: RoundForecast, final: np.ndarray) -> Iterator[Row]:
    """The baseline repeats the report."""
    report = view.panel[FLUSIGHT.admissions][-1]
    repeated = np.repeat(np.nan_to_num(report)[:, None], len(LEVELS), axis=1)
    outcome = np.where(np.isnan(report), np.nan, final[view.origin])
    yield from _score_quantiles("horizon -1", forecast.quantiles[FLU, 0], repeated, outcome)


def _score_rate_change(
    view: View, forecast: RoundForecast, flat: np.ndarray, final: np.ndarray
) -> Iterator[Row]:
    """The baseline is the flat recipe's change from its own median."""
    change = final[view.round : view.round + len(HORIZONS)] - final[view.origin]
    rules = get_season_rules(get_season(view.reference_date))
    outcome = extra.classify_rate_change(
        change, np.array(HORIZONS)[:, None], np.array(rules.populations), rules
    )
    start = np.broadcast_to(np.median(flat[:, :1], axis=0), flat[:, :1].shape)
    probabilities = extra.compute_rate_change_probabilities(np.concatenate([start, flat], axis=1), rules)
    yield from _score_categories(
        "rate change", forecast.rate_change, probabilities, outcome, np.isfinite(change)
    )


def _score_peaks(view: View, forecast: RoundForecast, final: np.ndarray) -> Iterator[Row]:
    """The baseline's week is as in earlier seasons; the probability of past weeks goes to the highest so far.

    Its size is the states' peak rates of the earlier seasons since 2022-23, or the high so far if larger.
    """
    season, series = get_season(view.reference_date), view.panel[FLUSIGHT.admissions]
    window, offsets = (
        np.array(extra.get_default_peak_weeks(season)),
        list(get_season_rules(season).peak_offsets),
    )
    candidate, outcome = forecast.flu_season[:, offsets], final[window]
    reported = view.panel.take([FLUSIGHT.admissions], window[None])[0, 0]
    high = extra.compute_peak_sizes(reported[None])[0]
    usual_week = _estimate_historical_peak_week(view, offsets)
    ahead = usual_week * (window > view.origin)
    tops = (np.nan_to_num(reported) == high).T
    timing = ahead + (1 - ahead.sum()) * tops / tops.sum(axis=1, keepdims=True)
    timing = (1 - extra.UNIFORM_WEIGHT) * timing + extra.UNIFORM_WEIGHT / len(window)
    peak = np.fmax.reduce(outcome)
    single = (outcome == peak).sum(axis=0) == 1
    yield from _score_categories(
        "peak week",
        extra.compute_peak_week_probabilities(candidate),
        timing,
        (outcome == peak).argmax(axis=0),
        single,
    )
    earlier = [
        series[get_season_weeks(name)][offsets] for name in list_seasons_between("2022-23", season)[:-1]
    ]
    rates = (extra.compute_peak_sizes(np.array(earlier)) / POPULATION_ARRAY)[:, STATES]
    usual = np.maximum(np.outer(POPULATION_ARRAY, np.quantile(rates, LEVELS)), high[:, None])
    yield from _score_quantiles(
        "peak size", np.quantile(extra.compute_peak_sizes(candidate), LEVELS, axis=0).T.round(), usual, peak
    )


def _estimate_historical_peak_week(view: View, offsets: list[int]) -> np.ndarray:
    """How often the states' influenza-like illness has peaked in each week, lightly smoothed."""
    seasons = list_seasons_between("2010-11", get_season(view.reference_date))[:-1]
    curves = np.array([view.panel["ili_percent"][get_season_weeks(name)][offsets] for name in seasons])
    peaks = np.nan_to_num(curves).argmax(axis=1)[np.isfinite(curves).all(axis=1)]
    counts = np.convolve(np.bincount(peaks, minlength=curves.shape[1]) + 1, [1, 2, 1], "same")
    return counts / counts.sum()


def _score_categories(
    name: str, candidate: np.ndarray, reference: np.ndarray, outcome: np.ndarray, known: np.ndarray
) -> Iterator[Row]:
    for label, score in (("RPS", compute_ranked_probability_score), ("log score", compute_log_score)):
        yield (
            f"{name}: {label}",
            np.where(known, score(candidate, outcome), np.nan),
            score(reference, outcome),
        )


def _score_quantiles(
    name: str, candidate: np.ndarray, reference: np.ndarray, outcome: np.ndarray
) -> Iterator[Row]:
    known, outcome = np.isfinite(outcome), np.nan_to_num(outcome)
    yield (
        f"{name}: log WIS",
        np.where(known, compute_log_wis(candidate, outcome), np.nan),
        compute_log_wis(reference, outcome),
    )
    inside = [is_covered(values, outcome, 90).astype(float) for values in (candidate, reference)]
    yield f"{name}: 90% coverage", np.where(known, inside[0], np.nan), inside[1]


def main() -> None:
    tasks = score_extra_targets(Home.default(), sys.argv[1] if len(sys.argv) > 1 else DEFAULT_RECIPE)
    print(tasks.groupby(["measure", "season"])[["candidate", "baseline"]].mean().round(3).to_string())
    if pack := os.environ.get("TAPESTRY_PACK"):
        print(compare_with_ensemble(tasks, Path(pack) / "extra-targets").round(3).to_string(index=False))


if __name__ == "__main__":
    main()
