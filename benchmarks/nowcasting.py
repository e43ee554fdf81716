"""The figures of docs/nowcasting.md, from the data in $TAPESTRY_HOME: python -m benchmarks.nowcasting"""

from functools import partial

import pandas as pd

from benchmarks.loading import load_training
from tapestry_assets.assets.backtests import load_archive
from tapestry_assets.settings.home import Home
from tapestry_models.data.folds import FIRST_SEASON, get_fold
from tapestry_models.forecasting.rounds import list_fold_rounds
from tapestry_models.nowcasting.evaluation import nowcast_table, score_by_age
from tapestry_models.nowcasting.interface import NowcastFunction, fit_nowcaster, run_nowcaster
from tapestry_models.nowcasting.learned import estimate_nowcast
from tapestry_models.recipes.reporting import Nowcaster

SEASONS = {"cdc": ("2023-24", "2024-25", "2025-26"), "metrocast": ("2025-26",), "respicast": ("2024-25",)}
MIN_CELLS = 200


def score_season(home: Home, season: str) -> pd.DataFrame:
    """Return errors as a percentage of the final values, and the learned coverage, by signal and age."""
    archive = load_archive(home, SEASONS[home.domain][-1])
    fold = get_fold(season, archive.domain)

    def score_nowcast(nowcast: NowcastFunction) -> pd.DataFrame:
        table = nowcast_table(nowcast, archive, list_fold_rounds(archive, fold))
        return 100 * score_by_age(table).query(f"cells >= {MIN_CELLS}").set_index(["signal", "age"])

    learned = score_nowcast(estimate_nowcast)
    columns = {"report": learned["reported_error"]}
    if archive.domain.is_cdc:
        training = load_training(home, fold, realtime=True).filter_seasons_since(FIRST_SEASON)
        for spec in (Nowcaster(kind="chain"), Nowcaster(kind="tree")):
            columns[spec.kind] = score_nowcast(
                partial(run_nowcaster, spec, fit_nowcaster(spec, training, 42))
            )["wis"]
    columns |= {"median": learned["nowcast_error"], "WIS": learned["wis"], "coverage": learned["coverage_90"]}
    return pd.DataFrame(columns)


if __name__ == "__main__":
    for domain, seasons in SEASONS.items():
        for season in seasons:
            scores = score_season(Home.default().select_domain(domain), season)
            print(domain, season, scores.round(2).to_string(), sep="\n", flush=True)
