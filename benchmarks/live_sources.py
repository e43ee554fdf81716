"""The default recipe's scores from only what the live sources give a new user.

    python -m benchmarks.live_sources HUBS_DIRECTORY RELEASES_DIRECTORY [SEED ...]

No service is contacted. The hub clones and archived release tables stand in for them, reduced to the
signals, weeks and release times that each service documents.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.accuracy import FIGURES, SeasonBenchmark
from benchmarks.loading import load_archive
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.downloads import NHSN_SETTLED
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_models.recipes.named import DEFAULT_SEEDS
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.scoring.summary import summarize_scores

CELL_KEY = ["signal", "location", "week_end"]
FLORIDA = "12"
# Where Delphi's documentation says that each series or archive begins.
FIRST_FLORIDA_ILI_WEEK = pd.Timestamp("2021-10-09")
FIRST_LABORATORY_WEEK = pd.Timestamp("2015-10-10")
FIRST_NSSP_RELEASE = pd.Timestamp("2024-04-17T16:00Z")


def select_latest(rows: pd.DataFrame) -> pd.DataFrame:
    """The last release of each cell."""
    return rows.sort_values("released", na_position="first").drop_duplicates(CELL_KEY, keep="last")


def build_snapshot(rows: pd.DataFrame) -> pd.DataFrame:
    """A table pulled today: final values without release times."""
    return select_latest(rows).dropna(subset="value").drop(columns="released")


def build_archive(rows: pd.DataFrame, first_release: pd.Timestamp) -> pd.DataFrame:
    """An archive whose first release, at `first_release`, holds everything published before it."""
    is_earlier = rows["released"] <= first_release
    return pd.concat([select_latest(rows[is_earlier]).assign(released=first_release), rows[~is_earlier]])


def build_live_releases(releases_directory: Path) -> pd.DataFrame:
    """One release table with the rows that a first `tapestry ingest` would store, apart from the hubs'."""
    nhsn, nssp, ilinet, laboratories, networks = (
        pd.read_parquet(releases_directory / f"{name}.parquet").astype({"week_end": "datetime64[ns]"})
        for name in ("nhsn", "nssp", "ilinet", "clinical_labs", "hospital_networks")
    )
    is_early_florida = (ilinet["location"] == FLORIDA) & (ilinet["week_end"] < FIRST_FLORIDA_ILI_WEEK)
    tables = [
        nhsn.dropna(subset="released"),
        build_archive(nssp, FIRST_NSSP_RELEASE),
        build_snapshot(nhsn[nhsn["week_end"] <= pd.Timestamp(NHSN_SETTLED)]),
        build_snapshot(ilinet[~is_early_florida]),
        build_snapshot(laboratories[laboratories["week_end"] >= FIRST_LABORATORY_WEEK]),
        build_snapshot(networks),
    ]
    return pd.concat(tables, ignore_index=True)


def print_scores(home: Home, seeds: list[int]) -> None:
    """Each season's means over `seeds`."""
    archive, spec = load_archive(home), Pooled()
    for name in queries.query_scorable_seasons(home):
        season = SeasonBenchmark(home, archive, name)
        summaries = [summarize_scores(season.score(spec, seed, season.fit(spec, seed))) for seed in seeds]
        table = pd.concat(summaries).groupby("signal", sort=False)[FIGURES].mean()
        print(f"{name}, stand-in for the live sources", table.round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    hubs_directory, releases_directory, *seeds = sys.argv[1:]
    with TemporaryDirectory() as directory:
        home, table_path = Home(Path(directory, "home")), Path(directory, "live.parquet")
        build_live_releases(Path(releases_directory)).to_parquet(table_path)
        ingest(home, [str(path) for path in (*sorted(Path(hubs_directory).iterdir()), table_path)])
        print_scores(home, [int(seed) for seed in seeds] or list(DEFAULT_SEEDS))
