"""`tapestry score` on a hub-sized directory of CSV files, against the FluSight data in $TAPESTRY_HOME."""

import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from tapestry_assets.assets.backtests import find_default_fold
from tapestry_assets.settings.home import Home
from tapestry_assets.submissions.export import build_cdc_file
from tapestry_models.data.cdc import CDC
from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.hub.round_forecast import RoundForecast
from tapestry_models.weeks import get_season_weeks, week_date


def write_model_files(home: Home, directory: Path, models: int = 50, rounds: int = 30) -> None:
    """Random forecasts of both weekly targets for all locations: 9,752 rows a file."""
    quantiles = np.random.default_rng(0).random((*CDC.draw_shape, len(CDC.levels)))
    for week in get_season_weeks(find_default_fold(home))[15 : 15 + rounds]:
        forecast = RoundForecast(CDC, week_date(week), CDC.is_forecast, quantiles)
        (content,) = build_cdc_file(FLUSIGHT, forecast, "").values()
        for model in range(models):
            (directory / f"{week_date(week)}-Team-m{model}.csv").write_bytes(content)


def measure_score_command(directory: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds over all processes, and the largest process's peak memory in GB."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), perf_counter()
    subprocess.run(
        [sys.executable, "-m", "tapestry_assets", "score", directory], check=True, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return perf_counter() - start, sum(after[:2]) - sum(before[:2]), after.ru_maxrss / 1e6


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        write_model_files(Home.default(), Path(name))
        print("{:.1f} s, {:.1f} s of CPU, {:.2f} GB".format(*measure_score_command(Path(name))))
