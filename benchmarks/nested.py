"""Nested selection of `pooled`'s design, on every domain in $TAPESTRY_HOME and on the long history.

Each case is scored with the candidate that is best on the cases of the other seasons, and again with the
one that is best on the other domains. Scores are WIS relative to the ensemble of two reference models.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.loading import load_archive, load_training
from tapestry_assets.settings.domains import list_domain_names
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_models.data.archive import Archive
from tapestry_models.data.folds import get_fold
from tapestry_models.data.panel import Panel, Reports
from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.data.views import ProtocolName, build_view
from tapestry_models.forecasting.pooled.forecaster import PooledForecaster
from tapestry_models.forecasting.rounds import round_counts
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.scoring.relative import compute_composite, compute_relative_wis
from tapestry_models.scoring.wis import compute_wis, is_covered
from tapestry_models.synthetic.reference_models import (
    forecast_autoregression,
    forecast_damped_trend,
    forecast_flat,
)
from tapestry_models.synthetic.replays import FIRST_ROUND, LAST_ROUND, build_replay, build_replay_training
from tapestry_models.synthetic.skill import detect_slow_rises, select_nested
from tapestry_models.weeks import format_season, get_season_weeks

SEED, ROUND_STEP = 42, 2
MAX_STALE_WEEKS, MIN_TASKS = 3, 12  # A series with an older last report, or fewer tasks, is not scored.
REPLAY_SHIFTS = {
    "2016-17": -8,
    "2017-18": 0,
    "2018-19": 4,
    "2019-20": -4,
    "2021-22": 0,
}  # One fit serves all.
CANDIDATES = {  # They share the default's fit.
    "default": Pooled(),
    "no calibration": Pooled(calibrate=False),
    "no calendarless": Pooled(members=("network", "sizeless", "trees")),
    "no trees": Pooled(members=("network", "sizeless", "calendarless")),
    "no sizeless": Pooled(members=("network", "trees", "calendarless")),
    "network only": Pooled(members=("network",)),
    "calendarless only": Pooled(members=("calendarless",)),
}


class Case(NamedTuple):
    source: str
    season: str
    state: State
    archive: Archive
    truth: Panel
    rounds: range
    protocol: ProtocolName = "realtime"


def fit_default(training: Training) -> State:
    return PooledForecaster(Pooled()).fit(training, SEED)


def list_domain_cases(home: Home) -> Iterator[Case]:
    """Yield the hub's seasons in real time, and the season before them with final values."""
    archive, seasons = load_archive(home), queries.query_scorable_seasons(home)
    domain, truth = archive.domain, archive.panel(get_season_weeks(seasons[-1]).stop)
    weeks = get_season_weeks(season := format_season(int(seasons[0][:4]) - 1))
    state = fit_default(Training(archive.panel(weeks.start), Reports({}, weeks.start, domain), ()))
    yield Case(domain.name, season, state, archive, truth, weeks[FIRST_ROUND:LAST_ROUND], "finalized")
    for season in seasons:
        fold, weeks = get_fold(season, domain), get_season_weeks(season)
        rounds = range(max(weeks[FIRST_ROUND], fold.cutoff_round), weeks[LAST_ROUND])
        yield Case(
            domain.name, season, fit_default(load_training(home, fold, realtime=True)), archive, truth, rounds
        )


def list_replay_cases(home: Home) -> Iterator[Case]:
    history = load_archive(home).panel(get_season_weeks(max(REPLAY_SHIFTS)).stop)
    state = fit_default(build_replay_training(history, min(REPLAY_SHIFTS)))
    for season, shift in REPLAY_SHIFTS.items():
        replay = build_replay(history, season, shift)
        yield Case("replays", season, state, replay.archive, replay.truth, replay.rounds)


def score_case(case: Case) -> pd.DataFrame:
    """Return one row per method, with its relative WIS on all tasks and on slow rises, and its coverage."""
    domain, rounds, forecasts, is_current = case.archive.domain, np.array(case.rounds[::ROUND_STEP]), [], []
    for round_ in rounds.tolist():
        view = build_view(case.archive, round_, case.protocol).mask_invalid_reports()
        members = PooledForecaster(Pooled()).predict_members(case.state, view)
        methods = {
            name: round_counts(PooledForecaster(spec).combine_members(members, domain).quantiles, domain)
            for name, spec in CANDIDATES.items()
        }
        trend, autoregression = forecast_damped_trend(view), forecast_autoregression(view)
        methods |= {"flat": forecast_flat(view), "trend": trend, "autoregression": autoregression}
        forecasts.append(methods | {"reference": (trend + autoregression) / 2})
        recent = view.panel.histories(domain.target_names, np.array([view.origin]), MAX_STALE_WEEKS)[0]
        is_current.append(np.isfinite(recent).any(axis=1, keepdims=True))
    observed = case.truth.take(domain.target_names, rounds[:, None] + np.arange(len(domain.horizons)))
    quantiles = {name: np.array([methods[name] for methods in forecasts]) for name in forecasts[0]}
    wis = {name: compute_wis(values, observed, domain.levels) for name, values in quantiles.items()}
    is_task = np.isfinite(wis["default"]) & np.array(is_current) & domain.is_scored

    def compute_score(name: str, mask: np.ndarray) -> float:
        mask = mask & (mask.sum(axis=(0, 2), keepdims=True) >= MIN_TASKS)
        sums = (np.where(mask, wis[method], 0).sum(axis=(0, 2)) for method in (name, "reference"))
        return float(compute_composite(compute_relative_wis(next(sums), next(sums), domain), domain))

    is_slow_rise = is_task & detect_slow_rises(case.truth, rounds)[..., None, None]
    rows = [
        {
            "method": name,
            "all": compute_score(name, is_task),
            "slow rises": compute_score(name, is_slow_rise),
            "coverage": is_covered(values, observed, 90, domain.levels)[is_task].mean(),
        }
        for name, values in quantiles.items()
    ]
    return pd.DataFrame(rows).assign(source=case.source, season=case.season)


def format_report(scores: pd.DataFrame) -> str:
    tables = scores.pivot(index=["source", "season"], columns="method")
    candidates = tables["all"][list(CANDIDATES)]
    by_season, by_source = (select_nested(candidates, level) for level in ("season", "source"))
    cases = tables["all"][["default", "flat", "trend", "autoregression"]].assign(
        season_held_out=[candidates.loc[case, name] for case, name in by_season.items()],
        source_held_out=[candidates.loc[case, name] for case, name in by_source.items()],
        slow_rises=[tables["slow rises"].loc[case, name] for case, name in by_season.items()],
        coverage=[tables["coverage"].loc[case, name] for case, name in by_season.items()],
        selected=by_season,
    )
    methods = pd.concat(
        [tables["all"].agg(["mean", "max"]).T, tables["slow rises"].mean().rename("slow")], axis=1
    )
    summary = cases.drop(columns="selected").agg(["mean", "max"])
    return "\n\n".join(table.round(3).to_string() for table in (cases, summary, methods))


if __name__ == "__main__":
    home = Home.default()
    cases = [case for name in list_domain_names(home) for case in list_domain_cases(home.select_domain(name))]
    print(format_report(pd.concat(map(score_case, [*cases, *list_replay_cases(home)]))))
