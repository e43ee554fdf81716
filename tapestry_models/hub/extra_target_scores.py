"""Scores of FluSight's rate change, peak week and peak size."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tapestry_models.data.archive import to_week_indices
from tapestry_models.data.hubs import FLUSIGHT, PEAK_SIZE, PEAK_WEEK, RATE_CHANGE
from tapestry_models.errors import TapestryError
from tapestry_models.hub.extra_targets import CATEGORIES, classify_rate_change
from tapestry_models.hub.season_rules import SeasonRules, get_season_rules
from tapestry_models.notes import add_note
from tapestry_models.places import LOCATIONS
from tapestry_models.scoring.categories import compute_log_score, compute_ranked_probability_score
from tapestry_models.scoring.wis import compute_log_wis, compute_wis
from tapestry_models.signals import HORIZONS, LEVELS
from tapestry_models.weeks import get_season, get_season_weeks, week_date

SIGNAL_NAMES = {RATE_CHANGE: "flu_rate_change", PEAK_WEEK: "flu_peak_week", PEAK_SIZE: "flu_peak_size"}
KEYS = ["reference_date", "location", "horizon"]
SCORES = ["rps", "log_score", "wis", "log_wis"]
SUM_TOLERANCE = 0.01  # Scoring tolerates rounding errors that the hubs would reject.


def score_extra_targets(
    rows: pd.DataFrame, truth: pd.DataFrame, get_rules: Callable[[str], SeasonRules] = get_season_rules
) -> pd.DataFrame:
    """Return `signal`, `season`, `KEYS` and `SCORES` of one model's tasks that have a known outcome."""
    rows = rows[rows["target"].isin(SIGNAL_NAMES) & rows["location"].isin(LOCATIONS)]
    seasons = rows["reference_date"].map(
        {day: get_season(day.date()) for day in rows["reference_date"].unique()}
    )
    scorers = {RATE_CHANGE: _score_rate_change, PEAK_WEEK: _score_peak_week, PEAK_SIZE: _score_peak_size}
    observed = build_flu_truth(truth, seasons.max()) if len(rows) else np.empty(0)
    parts = [
        scorers[target](group, observed, season, get_rules(season)).assign(
            signal=SIGNAL_NAMES[target], season=season
        )
        for (target, season), group in rows.groupby(["target", seasons], observed=True)
    ]
    scores = pd.concat([part for part in parts if len(part)] or [pd.DataFrame()], ignore_index=True)
    return scores.reindex(columns=["signal", "season", *KEYS, *SCORES])


def build_flu_truth(truth: pd.DataFrame, last_season: str) -> np.ndarray:
    """Return flu admissions `[week, location]`, up to the last target week of `last_season`."""
    observed = np.full((get_season_weeks(last_season).stop + len(HORIZONS), len(LOCATIONS)), np.nan)
    rows = truth[
        (truth["signal"] == FLUSIGHT.admissions) & (to_week_indices(truth["week_end"]) < len(observed))
    ]
    observed[to_week_indices(rows["week_end"]), _get_location_indices(rows)] = rows["value"]
    return observed


def _score_rate_change(
    rows: pd.DataFrame, observed: np.ndarray, season: str, rules: SeasonRules
) -> pd.DataFrame:
    tasks, probabilities = _pivot_values(rows[rows["horizon"].isin(HORIZONS)], list(CATEGORIES))
    rounds, horizons, locations = (
        to_week_indices(tasks["reference_date"]),
        tasks["horizon"].to_numpy(int),
        _get_location_indices(tasks),
    )
    change = observed[rounds + horizons, locations] - observed[rounds - 1, locations]
    outcome = classify_rate_change(change, horizons, np.array(rules.populations)[locations], rules)
    return _assign_category_scores(tasks, probabilities, outcome)[np.isfinite(change)]


def _score_peak_week(
    rows: pd.DataFrame, observed: np.ndarray, season: str, rules: SeasonRules
) -> pd.DataFrame:
    """The categories are the season's peak weeks, and any other week of it that the forecasts name."""
    week_indices = {str(week_date(week)): week for week in get_season_weeks(season)}
    forecast_dates = sorted(set(rows["output_type_id"]) & set(week_indices))
    weeks = sorted({*rules.get_peak_weeks(season), *(week_indices[day] for day in forecast_dates)})
    tasks, probabilities = _pivot_values(rows, [str(week_date(week)) for week in weeks])
    counts = observed[weeks][:, _get_location_indices(tasks)]
    has_unique_peak = (counts == counts.max(axis=0)).sum(axis=0) == 1
    if not has_unique_peak.all():
        add_note(
            "Peak weeks are not scored where they are tied, or where a week of the season has no truth yet."
        )
    return _assign_category_scores(tasks, probabilities, counts.argmax(axis=0))[has_unique_peak]


def _score_peak_size(
    rows: pd.DataFrame, observed: np.ndarray, season: str, rules: SeasonRules
) -> pd.DataFrame:
    levels = pd.to_numeric(rows["output_type_id"], errors="coerce").round(6).astype(str)
    tasks, quantiles = _pivot_values(rows.assign(output_type_id=levels), [str(level) for level in LEVELS])
    peaks = observed[rules.get_peak_weeks(season)].max(axis=0)[_get_location_indices(tasks)]
    is_scorable = np.isfinite(peaks) & np.isfinite(quantiles).all(axis=1)
    if not is_scorable.all():
        add_note(
            "Peak sizes are not scored where a level is missing or a week of the season has no truth yet."
        )
    quantiles, peaks = quantiles[is_scorable], peaks[is_scorable]
    return tasks[is_scorable].assign(
        wis=compute_wis(quantiles, peaks), log_wis=compute_log_wis(quantiles, peaks)
    )


def _pivot_values(rows: pd.DataFrame, ids: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the tasks and their values `[task, id]`."""
    rows = rows.astype({"output_type_id": object, "location": object, "horizon": float})
    _raise_if_any(
        rows[~rows["output_type_id"].isin(ids)], "a category or level that the target does not have"
    )
    _raise_if_any(rows[rows.duplicated([*KEYS, "output_type_id"])], "a category or level twice")
    task_indices = rows.groupby(KEYS, dropna=False, sort=False).ngroup().to_numpy(int)
    tasks = rows.drop_duplicates(KEYS)[["target", *KEYS]].reset_index(drop=True)
    values = np.full((len(tasks), len(ids)), np.nan)
    values[task_indices, pd.Categorical(rows["output_type_id"], ids).codes] = rows["value"]
    return tasks, values


def _assign_category_scores(
    tasks: pd.DataFrame, probabilities: np.ndarray, outcome: np.ndarray
) -> pd.DataFrame:
    probabilities = np.nan_to_num(probabilities)
    is_invalid = (probabilities < 0).any(axis=1) | (np.abs(probabilities.sum(axis=1) - 1) > SUM_TOLERANCE)
    _raise_if_any(tasks[is_invalid], "probabilities that are negative or do not sum to 1")
    return tasks.assign(
        rps=compute_ranked_probability_score(probabilities, outcome),
        log_score=compute_log_score(probabilities, outcome),
    )


def _get_location_indices(rows: pd.DataFrame) -> np.ndarray:
    return pd.Categorical(rows["location"], LOCATIONS).codes


def _raise_if_any(rows: pd.DataFrame, problem: str) -> None:
    if len(rows):
        row = rows.iloc[0]
        raise TapestryError(
            f"{row.target}, round {row.reference_date:%Y-%m-%d}, location {row.location} has {problem}."
        )
