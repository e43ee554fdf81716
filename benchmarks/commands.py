"""The table of docs/performance.md: whole commands on the real data pack, and on ten times its releases."""

import os
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.loading import load_training
from benchmarks.plain_epoch import measure_plain_epoch_seconds
from benchmarks.timing import CommandCost, measure_command
from benchmarks.wis import measure_wis_seconds
from tapestry_assets.settings.home import Home
from tapestry_assets.store.database import open_releases, to_frame
from tapestry_models.data.folds import FIRST_SEASON, get_fold

PACK = Path(os.environ.get("TAPESTRY_PACK", "../shared/data"))
ONE_RUN = ("--season", "2025-26", "--seed", 42)
AS_OF = ("as-of", "2026-01-14", "--signal", "flu_admissions")


def print_row(work: str, cost: CommandCost) -> None:
    print(f"| {work} | {cost.seconds:.2f} s | {cost.gigabytes:.2f} GB |", flush=True)


def measure_pack(directory: Path, sources: list[Path]) -> None:
    home = directory / "pack"
    measure = partial(measure_command, home)
    print_row("`--help`", measure("--help", repeats=5))
    print_row("`ingest` of the pack", measure("ingest", *sources))
    print_row("The same, with nothing new", measure("ingest", *sources, repeats=3))
    print_row("`as-of`", measure(*AS_OF, repeats=3))
    network_backtest = ("backtest", "--recipe", "c1-scheduled", *ONE_RUN)
    print_row("`backtest --recipe c1-scheduled`, from ingested data", measure(*network_backtest))
    print_row("The same, with nothing stale", measure(*network_backtest, repeats=3))
    print_row("`backtest` of `pooled`", measure("backtest", *ONE_RUN))
    print_row("`audit` of that backtest", measure("audit", *ONE_RUN))
    print_row(
        "`forecast`, once fitted", measure("forecast", "--date", "2026-01-10", "--out", directory / "round")
    )
    print_row("`export`", measure("export", "--out", directory / "export"))
    print_row("`score` of that export", measure("score", directory / "export"))
    print_row("`report`", measure("report", "--out", directory / "report.html"))
    print_row("`demo`", measure("demo"))
    training = load_training(Home(home), get_fold("2025-26"), False).filter_seasons_since(FIRST_SEASON)
    for name, is_folded in (("A plain epoch", False), ("The same, with the decoder folded", True)):
        print(f"| {name} | {measure_plain_epoch_seconds(training, is_folded):.1f} s of CPU | |")


def measure_at_scale(directory: Path, hubs: list[Path], times: int) -> None:
    """Every dated release of the pack is repeated with other values, a second apart."""
    with open_releases(Home(directory / "pack")) as database:
        rows = to_frame(database.table("releases"))[["signal", "location", "week_end", "released", "value"]]
    rows = rows.drop_duplicates(["signal", "location", "week_end", "released"])
    dated, paths = (
        rows.dropna(subset="released"),
        [directory / f"copy-{step}.parquet" for step in range(times)],
    )
    rows.to_parquet(paths[0])
    for step, path in enumerate(paths[1:], start=1):
        later = dated["released"] + pd.Timedelta(seconds=step)
        dated.assign(released=later, value=dated["value"] * (1 - step / 99)).to_parquet(path)
    measure, row_count = (
        partial(measure_command, directory / f"times-{times}"),
        len(rows) + (times - 1) * len(dated),
    )
    print_row(f"{times} × releases: `ingest` of {row_count:,} rows", measure("ingest", *paths))
    measure("ingest", *hubs)
    print_row(f"{times} × releases: `as-of`", measure(*AS_OF, repeats=3))
    print_row(
        f"{times} × releases: `backtest --recipe baseline`",
        measure("backtest", "--recipe", "baseline", *ONE_RUN),
    )


def main() -> None:
    if not PACK.is_dir():
        raise SystemExit(f"There is no data pack at {PACK}. Set TAPESTRY_PACK.")
    with TemporaryDirectory() as name:
        directory = Path(name)
        subprocess.run(["bash", PACK / "clone-hubs", directory / "hubs"], check=True)
        hubs = sorted((directory / "hubs").iterdir())
        print("| Work | Time | Peak memory |\n| --- | --- | --- |")
        measure_pack(directory, [*hubs, *PACK.glob("releases/*.parquet")])
        for times in (1, 10):
            measure_at_scale(directory, hubs, times)
    for name, seconds in zip(("Tapestry", "scoringrules"), measure_wis_seconds(), strict=True):
        print(f"| WIS on a million tasks, {name} | {seconds * 1000:.1f} ms of CPU | |")


if __name__ == "__main__":
    main()
