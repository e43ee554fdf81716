"""`pooled` on the hub seasons in $TAPESTRY_HOME: its scores, or with `ablations`, those in `cdc`."""

import sys
from functools import cache

import numpy as np
import pandas as pd

from benchmarks.loading import load_archive, load_training
from tapestry_assets.assets.backtests import load_hub_tasks
from tapestry_assets.settings.domains import list_domain_names
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_models.data.archive import Archive, to_round_indices
from tapestry_models.data.folds import FIRST_SEASON, get_fold
from tapestry_models.data.panel import Panel
from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.forecasting.pooled.forecaster import PooledForecaster
from tapestry_models.forecasting.rounds import FittedRecipe, forecast_rounds
from tapestry_models.recipes.named import DEFAULT_SEEDS
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Baseline, Recipe
from tapestry_models.scoring.bootstrap import INTERVAL, resample_scores
from tapestry_models.scoring.summary import COMPOSITE, summarize_scores
from tapestry_models.scoring.tasks import build_scored_tasks, score_tasks
from tapestry_models.signals import TARGETS
from tapestry_models.synthetic.replays import FIRST_ROUND, LAST_ROUND
from tapestry_models.weeks import get_season_weeks

FIGURES = ["tasks", "relative_wis", "log_relative_wis", "coverage_50", "coverage_90"]
# Changes to the forecast alone, which reuse the default's fit, and changes to the fit.
SAME_FIT = {
    "pooled": Pooled(),
    "one network member": Pooled(members=("network",)),
    "no nowcast": Pooled(nowcast=False),
    "no calibration": Pooled(calibrate=False),
}
REFITTED = {
    "no reporting errors": Pooled(reporting_errors=False),
    "no simulations": Pooled(simulated_seasons=0.01),
}


class SeasonBenchmark:
    def __init__(self, home: Home, archive: Archive, name: str) -> None:
        self.archive, self.domain = archive, archive.domain
        self.training = load_training(home, get_fold(name, self.domain), realtime=True)
        self.tasks = load_hub_tasks(home, name)
        self.fit = cache(self._fit)

    def _fit(self, spec: Pooled, seed: int) -> State:
        return PooledForecaster(spec).fit(self.training, seed)

    def score(self, spec: Pooled, seed: int, state: State, archive: Archive | None = None) -> pd.DataFrame:
        rounds = np.unique(to_round_indices(self.tasks["reference_date"], self.domain)).tolist()
        fitted = FittedRecipe(Recipe(forecaster=spec), seed, state)
        return score_tasks(
            forecast_rounds(fitted, archive or self.archive, rounds), self.tasks, domain=self.domain
        )

    def summarize_seeds(self) -> pd.DataFrame:
        """Means over the seeds, with a 95% interval of relative WIS."""
        seeds = [self.score(Pooled(), seed, self.fit(Pooled(), seed)) for seed in DEFAULT_SEEDS]
        table = pd.concat(summarize_scores(rows, domain=self.domain) for rows in seeds)
        table = table.groupby("signal", sort=False)[FIGURES].mean()
        for signal in table.index:
            signal_scores = [
                rows if signal == COMPOSITE else rows[rows["signal"] == signal] for rows in seeds
            ]
            resamples = np.mean([resample_scores(rows, self.domain)[1:] for rows in signal_scores], axis=0)
            table.loc[signal, ["low", "high"]] = np.nanquantile(resamples, INTERVAL)
        return table

    def score_ablations(self) -> pd.DataFrame:
        """The composite of each variant, with the first seed."""
        seed = DEFAULT_SEEDS[0]
        scores = {name: self.score(spec, seed, self.fit(Pooled(), seed)) for name, spec in SAME_FIT.items()}
        scores |= {name: self.score(spec, seed, self.fit(spec, seed)) for name, spec in REFITTED.items()}
        scores["no long history"] = self._score_without_long_history(seed)
        return pd.DataFrame(
            {name: summarize_scores(table).iloc[-1][FIGURES] for name, table in scores.items()}
        ).T

    def _score_without_long_history(self, seed: int) -> pd.DataFrame:
        panel = Panel({target: self.training.panel[target] for target in TARGETS}, self.training.panel.weeks)
        state = PooledForecaster(Pooled()).fit(Training(panel, self.training.reports, ()), seed)
        archive = Archive(
            {signal: rows for signal, rows in self.archive.changes.items() if signal in TARGETS}
        )
        return self.score(Pooled(), seed, state, archive)


def score_early_season(home: Home, archive: Archive) -> pd.DataFrame:
    """2022-23, which peaked in early December, against the flat baseline. It has only final values."""
    fold, seed = get_fold(FIRST_SEASON), DEFAULT_SEEDS[0]
    rounds = get_season_weeks(fold.season)[FIRST_ROUND : LAST_ROUND + 1]
    state = PooledForecaster(Pooled()).fit(load_training(home, fold, realtime=True), seed)
    flat, pooled = (
        forecast_rounds(
            FittedRecipe(Recipe(forecaster=spec, protocol="finalized"), seed, state), archive, rounds
        )
        for spec in (Baseline(), Pooled())
    )
    tasks = build_scored_tasks(
        flat[flat["signal"] == "flu_admissions"], queries.query_truth(home), fold.season
    )
    return summarize_scores(score_tasks(pooled, tasks)).set_index("signal")[FIGURES].head(1)


if __name__ == "__main__":
    home, is_ablation = Home.default(), sys.argv[1:] == ["ablations"]
    for domain_home in [home] if is_ablation else map(home.select_domain, list_domain_names(home)):
        archive = load_archive(domain_home)
        for name in queries.query_scorable_seasons(domain_home):
            season = SeasonBenchmark(domain_home, archive, name)
            result = season.score_ablations() if is_ablation else season.summarize_seeds()
            print(
                f"{archive.domain.name} {name}",
                result.astype(float).round(3).to_string(),
                sep="\n",
                flush=True,
            )
    if not is_ablation:
        print(FIRST_SEASON, score_early_season(home, load_archive(home)).round(3).to_string(), sep="\n")
