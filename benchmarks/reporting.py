"""The figures of docs/reporting.md, from the data in $TAPESTRY_HOME: python benchmarks/reporting.py"""

from functools import partial
from time import process_time

import numpy as np
import pandas as pd

from benchmarks.loading import load_archive, load_training
from tapestry_assets.settings.home import Home
from tapestry_models.data.archive import Archive
from tapestry_models.data.folds import FIRST_SEASON, RETROSPECTIVE, get_fold
from tapestry_models.data.training import Training
from tapestry_models.forecasting.network.episodes import list_validation_weeks
from tapestry_models.forecasting.rounds import list_fold_rounds
from tapestry_models.nowcasting.chain import estimate_settled_values
from tapestry_models.nowcasting.evaluation import nowcast_table, score_by_age
from tapestry_models.nowcasting.interface import fit_nowcaster, run_nowcaster
from tapestry_models.places import SCORED, STATES, US
from tapestry_models.recipes.reporting import Nowcaster
from tapestry_models.reporting.donors import build_donor_library, count_donor_windows
from tapestry_models.reporting.generator import compute_generator_features, fit_generator, predict_mean_errors
from tapestry_models.reporting.transport import compute_error, compute_floors, compute_season_peaks
from tapestry_models.signals import TARGETS

SEASON = "2025-26"
BLOCK_WEEKS = 4
NOWCASTERS = {
    "chain": Nowcaster(kind="chain"),
    **{f"ridge {name}": Nowcaster(kind="ridge", features=name) for name in ("age", "phase", "location")},
    "tree": Nowcaster(),
    "tree, covariates": Nowcaster(covariates=("wastewater", "ilinet", "lab", "flusurv")),
}


def tabulate_donor_windows(home: Home) -> pd.DataFrame:
    rows = {}
    for fold in (SEASON, RETROSPECTIVE, "2024-25", "2023-24"):
        full = load_training(home, get_fold(fold), realtime=False).filter_seasons_since(FIRST_SEASON)
        for stage, training in (("full", full), ("inner", full.hide(list_validation_weeks(full.seasons)))):
            shared_count = len(build_donor_library(training, TARGETS).origins)
            rows[fold, stage] = count_donor_windows(training) | {"shared": shared_count}
    return pd.DataFrame(rows).T


def compute_chain_errors(archive: Archive, rounds: range) -> pd.DataFrame:
    """Return the age-0 absolute error as a percentage of the final total, for fully reported windows."""
    origins = np.array(rounds) - 1
    reports, final = archive.reports(rounds.stop), archive.panel(rounds.stop)
    rows = {}
    for target in TARGETS:
        reported = reports.histories([target], origins)[:, 0]
        truth = np.where(np.isfinite(reported).all(axis=1), final[target][origins], np.nan)
        chain = np.array([estimate_settled_values(reports, target, origin)[0] for origin in origins])
        rows[target] = {
            f"{name}, {area}": 100
            * np.nansum(np.abs(values - truth)[:, locations])
            / np.nansum(truth[:, locations])
            for area, locations in (("states", STATES), ("US", US))
            for name, values in (("report", reported[:, 0]), ("chain", chain))
        }
    table = pd.DataFrame(rows).T
    return pd.concat([table, table.mean().to_frame("mean").T])


def compute_generator_errors(training: Training) -> pd.Series:
    """Return the RMSE of the age-0 log error in flu admissions, holding out blocks of four windows."""
    signals = ["flu_admissions"]
    library, peaks = build_donor_library(training, signals), compute_season_peaks(training.panel, signals)
    errors = compute_error(
        library.reported, library.settled, compute_floors(peaks, signals, library.origins), "log"
    )
    features = compute_generator_features(training.panel, peaks, signals, library.origins)
    newest = np.s_[:, 0, 0, SCORED]
    learned, constant = np.empty_like(errors), np.empty_like(errors)
    blocks = np.arange(len(errors)) // BLOCK_WEEKS
    for held_out in blocks == np.unique(blocks)[:, None]:
        learned[held_out] = predict_mean_errors(
            fit_generator(features[~held_out], errors[~held_out]), features[held_out]
        )
        constant[held_out] = np.nanmean(errors[~held_out][newest])
    means = {"learned": learned, "constant": constant, "no error": 0}
    return pd.Series(
        {name: np.sqrt(np.nanmean((errors - mean)[newest] ** 2)) for name, mean in means.items()}
    )


def compute_nowcast_scores(training: Training, archive: Archive, rounds: range) -> pd.DataFrame:
    """Return percentage errors by signal and age under `realtime`, with seed 42."""
    columns: dict[str, pd.Series] = {}
    for name, spec in NOWCASTERS.items():
        start = process_time()
        state = fit_nowcaster(spec, training, 42)
        print(f"{name}: fitted in {process_time() - start:.1f} s of CPU")
        scores = score_by_age(nowcast_table(partial(run_nowcaster, spec, state), archive, rounds))
        scores = 100 * scores.set_index(["signal", "age"])
        columns |= {"report": scores["reported_error"], name: scores["nowcast_error"]}
    return pd.DataFrame(columns)


def main() -> None:
    home, fold = Home.default(), get_fold(SEASON)
    archive = load_archive(home)
    rounds = list_fold_rounds(archive, fold)
    print(tabulate_donor_windows(home).to_string())
    print(compute_chain_errors(archive, rounds).round(2).to_string())
    print(compute_generator_errors(load_training(home, fold, realtime=False)).round(4).to_string())
    training = load_training(home, fold, realtime=True).filter_seasons_since(FIRST_SEASON)
    print(compute_nowcast_scores(training, archive, rounds).round(2).to_string())


if __name__ == "__main__":
    main()
