"""Skill against the flat baseline, by season, timing and phase."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from scipy.signal import find_peaks

from tapestry_models.data.panel import Panel
from tapestry_models.data.rates import POPULATION_100K
from tapestry_models.data.statistics import compute_median
from tapestry_models.data.views import View, build_view
from tapestry_models.places import LOCATIONS, SCORED, US
from tapestry_models.scoring.summary import COMPOSITE, summarize_scores
from tapestry_models.scoring.wis import compute_wis, is_covered
from tapestry_models.signals import HORIZONS, TARGETS
from tapestry_models.synthetic.replays import Replay
from tapestry_models.weeks import get_season_weeks

ForecastFunction = Callable[[View], np.ndarray]
TIMINGS = {"very early": 17, "early": 23, "usual": 29, "late": 35, "very late": 99}  # Peaks before this week.
PEAK_WEEKS = 2  # A target this near the national peak belongs to it.
MILD_PEAK = 4.0  # Admissions per 100,000 people.
SLOW_GROWTH = (0.03, 0.2)  # Per week, on the log scale.
MIN_TASKS = 40  # A location with fewer in a replay is left out, as its ratio would be mostly noise.


def classify_shape(national: np.ndarray) -> str:
    """Return `mild`, `double` or `single`, from a season's national counts."""
    if np.nanmax(national) / POPULATION_100K[US] < MILD_PEAK:
        return "mild"
    peaks, _ = find_peaks(np.nan_to_num(national), prominence=0.1 * np.nanmax(national))
    return "double" if len(peaks) > 1 else "single"


def classify_timing(weeks_into_season: int) -> str:
    return next(name for name, limit in TIMINGS.items() if weeks_into_season < limit)


def detect_slow_rises(truth: Panel, rounds: np.ndarray) -> np.ndarray:
    """Return a mask `[round, target]`: the median location grows slowly for four weeks before and after."""
    values = truth.take(truth.domain.target_names, rounds[:, None] + np.array([-5, -1, 3]))
    growth = compute_median(np.diff(np.log(np.where(values > 0, values, np.nan)), axis=2)) / 4
    return ((growth > SLOW_GROWTH[0]) & (growth < SLOW_GROWTH[1])).all(axis=-1)


def select_nested(scores: pd.DataFrame, level: str) -> pd.Series:
    """Return, per row, the column of lowest mean log score in the rows that differ in the index `level`."""
    groups = scores.index.get_level_values(level)
    return pd.Series([scores[groups != group].map(np.log).mean().idxmin() for group in groups], scores.index)


def score_replay(replay: Replay, methods: Mapping[str, ForecastFunction]) -> pd.DataFrame:
    """Return one row per task, with each method's WIS and whether its 90% interval covers the truth."""
    views = (build_view(replay.archive, round_, "realtime") for round_ in replay.rounds)
    quantiles = np.array([[method(view) for method in methods.values()] for view in views])[..., SCORED, :]
    weeks = np.array(replay.rounds)[:, None] + HORIZONS
    tables = []
    for signal, counts in replay.truth.series.items():
        observed = counts[weeks][..., SCORED]
        national = counts[replay.rounds.start : weeks.max() + 1, US]
        peak = replay.rounds.start + int(np.nanargmax(national))
        phase = np.select([weeks < peak - PEAK_WEEKS, weeks > peak + PEAK_WEEKS], ["rise", "fall"], "peak")
        columns = {"location": np.array(LOCATIONS[SCORED]), "phase": phase[..., None]}
        for name, method_quantiles in zip(
            methods, quantiles[:, :, TARGETS.index(signal)].swapaxes(0, 1), strict=True
        ):
            columns |= {
                name: compute_wis(method_quantiles, observed),
                f"{name}_covered": is_covered(method_quantiles, observed, 90),
            }
        is_scored = np.isfinite(observed) & (np.isfinite(observed).sum(axis=(0, 1)) >= MIN_TASKS)
        table = pd.DataFrame(
            {name: np.broadcast_to(column, is_scored.shape)[is_scored] for name, column in columns.items()}
        )
        timing = classify_timing(peak - get_season_weeks(replay.season).start)
        tables.append(table.assign(signal=signal, timing=timing, shape=classify_shape(national)))
    return pd.concat(tables).assign(season=replay.season, shift=replay.shift)


def summarize_skill(tasks: pd.DataFrame, keys: list[str], method: str) -> pd.DataFrame:
    """Return relative WIS against `flat`, as a mean over replays, and 90% coverage."""
    scores = tasks.assign(
        wis=tasks[method], ensemble_wis=tasks["flat"], log_wis=np.nan, ensemble_log_wis=np.nan
    )
    replays = summarize_scores(
        scores, [key for key in dict.fromkeys([*keys, "season", "shift"]) if key != "signal"]
    )
    ratios = replays[replays["signal"] != COMPOSITE].groupby(keys)["relative_wis"]
    coverage = tasks.groupby(keys)[f"{method}_covered"].mean()
    return pd.DataFrame({"replays": ratios.count(), "relative_wis": ratios.mean(), "coverage_90": coverage})
