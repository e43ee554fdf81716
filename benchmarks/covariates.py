"""`pooled` with synthetic covariates, on the newest real season of `cdc` in $TAPESTRY_HOME.

The leading covariates are built from final flu admissions, so no real signal is as good.
"""

import numpy as np
import pandas as pd

from benchmarks.accuracy import SeasonBenchmark
from benchmarks.loading import load_archive
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_models.data.archive import Archive
from tapestry_models.data.statistics import shift_weeks
from tapestry_models.places import US
from tapestry_models.recipes.named import DEFAULT_SEEDS
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.scoring.summary import COMPOSITE, summarize_scores
from tapestry_models.synthetic.replays import build_vintage_rows
from tapestry_models.weeks import get_season_weeks

TARGET, COVARIATE = "flu_admissions", "synthetic"
SEED, ROUND_STEP = DEFAULT_SEEDS[0], 2


def build_covariates(final: np.ndarray) -> dict[str, np.ndarray]:
    """Return arrays `[week, location]`. Noise is multiplicative, with a log SD of 0.2."""
    normal = np.random.default_rng(SEED).standard_normal(final.shape)
    lead, noise = shift_weeks(final, -2), np.exp(0.2 * normal)
    return {
        "two-week lead": lead,
        "with noise": lead * noise,
        "with noise, US only": np.where(np.arange(final.shape[1]) == US, lead * noise, np.nan),
        "no lead, with noise": final * noise,
        "pure noise": normal,
        "random walk": normal.cumsum(axis=0),
    }


def score_covariates(home: Home) -> pd.DataFrame:
    """Return the change of relative WIS from that of `pooled` in percent, and the 90% coverage."""
    archive, name = load_archive(home), queries.query_scorable_seasons(home)[-1]
    season = SeasonBenchmark(home, archive, name)
    references = np.unique(season.tasks["reference_date"])[::ROUND_STEP]
    season.tasks = season.tasks[season.tasks["reference_date"].isin(references)]
    state = season.fit(Pooled(), SEED)
    scores = {"none": season.score(Pooled(), SEED, state)}
    for label, values in build_covariates(archive.panel(get_season_weeks(name).stop)[TARGET]).items():
        changes = Archive.from_vintages(build_vintage_rows(COVARIATE, values, 0)).changes
        extended = Archive({**archive.changes, **changes}, domain=archive.domain)
        scores[label] = season.score(Pooled(covariates=(COVARIATE,)), SEED, state, extended)
    summaries = pd.concat(
        {label: summarize_scores(rows).set_index("signal") for label, rows in scores.items()}
    )
    wis = summaries["relative_wis"].unstack(sort=False)[[TARGET, COMPOSITE]]
    changes_percent = (100 * (wis / wis.loc["none"] - 1)).round(1)
    return changes_percent.assign(coverage_90=summaries["coverage_90"].xs(TARGET, level="signal").round(2))


if __name__ == "__main__":
    print("Synthetic covariates", score_covariates(Home.default()).to_string(), sep="\n")
