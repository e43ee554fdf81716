"""The table of docs/own-data.md: a synthetic department at the size limit, and at fractions of it.

python -m benchmarks.scale [LOCATION_COUNT ...]
"""

import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

from benchmarks.timing import measure_command
from tapestry_assets.settings.yaml_files import format_yaml
from tapestry_models.weeks import get_season_weeks, list_seasons_between, week_date

SEASONS = list_seasons_between("2021-22", "2025-26")
GROUP_SHARES = {"0-17": 0.22, "18-64": 0.6, "65+": 0.18}
COUNTIES_PER_REGION = 59
REPORTING_DELAYS = (0.75, 0.17, 0.06, 0.02)  # The share of a week's visits that each release adds.
RELEASE_LAG = np.timedelta64(4, "D")
PAGE_TIMEOUT_MS = 120_000
PEAK_RATE = 6e-4  # Weekly visits per person.


def write_department(directory: Path, location_count: int) -> tuple[Path, int]:
    """Write a description with its tables, and return its path and the number of release rows.

    One location in 60 is a region, which has no rows of its own.
    """
    rng = np.random.default_rng(0)
    region_count = max(round(location_count / (COUNTIES_PER_REGION + 1)), 1)
    county_count = location_count - region_count
    regions = np.arange(county_count) % region_count
    counties = pd.DataFrame(
        {
            "location": [f"{index:05d}" for index in range(county_count)],
            "population": rng.lognormal(10.3, 1.2, county_count).round() + 500,
            "latitude": 30 + 15 * regions / region_count + rng.random(county_count),
            "longitude": rng.uniform(-120, -75, region_count)[regions] + rng.random(county_count),
            "parent": [f"region {index}" for index in regions],
        }
    )
    parents = pd.DataFrame({"location": counties["parent"].unique()})
    pd.concat([counties, parents]).to_csv(directory / "locations.csv", index=False)
    row_count = 0
    for season in SEASONS:
        rows = _simulate_season(season, counties, regions, rng)
        rows.to_parquet(directory / f"{season}.parquet")
        row_count += len(rows)
    description = {
        "name": "counties",
        "locations": "locations.csv",
        "targets": {"flu_visits": {"unit": "count", "pathogen": "flu"}},
        "group_columns": ["age_group"],
        "release_tables": [f"{season}.parquet" for season in SEASONS],
    }
    (directory / "counties.yaml").write_text(format_yaml(description))
    return directory / "counties.yaml", row_count


def _simulate_season(
    season: str, counties: pd.DataFrame, regions: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Return four weekly releases of every cell of one epidemic."""
    week_ends = np.array([week_date(week) for week in get_season_weeks(season)], "datetime64[D]")
    peaks = rng.normal(23, 3) + rng.normal(0, 2, regions.max() + 1)[regions] + rng.normal(0, 1, len(regions))
    curves = 0.03 + rng.lognormal(0, 0.3) * np.exp(
        -0.5 * ((np.arange(len(week_ends))[:, None] - peaks) / 4.5) ** 2
    )
    sizes = PEAK_RATE * np.outer(counties["population"], list(GROUP_SHARES.values()))
    means = curves[:, :, None] * sizes * rng.lognormal(0, 0.1, (*curves.shape, 1))
    values = rng.poisson(np.multiply.outer(REPORTING_DELAYS, means)).cumsum(axis=0)
    age, week, county, group = np.indices(values.shape, np.int32).reshape(4, -1)
    return pd.DataFrame(
        {
            "location": pd.Categorical.from_codes(county, counties["location"]),
            "age_group": pd.Categorical.from_codes(group, list(GROUP_SHARES)),
            "week_end": week_ends[week],
            "released": week_ends[week] + RELEASE_LAG + age * np.timedelta64(7, "D"),
            "value": values.ravel(),
        }
    )


def measure_size(directory: Path, location_count: int) -> None:
    description, row_count = write_department(directory, location_count)
    report = directory / "report.html"
    commands = [
        ("ingest", description),
        ("backtest", "--domain", "counties", "--season", SEASONS[-1], "--seed", 42, "--workers", 1),
        ("report", "--domain", "counties", "--out", report),
    ]
    for command in commands:
        cost = measure_command(directory / "home", *command)
        print(
            f"| {location_count * len(GROUP_SHARES):,} | {row_count:,} | `{command[0]}` "
            f"| {cost.cpu_seconds:.0f} s | {cost.seconds:.0f} s | {cost.gigabytes:.2f} GB |",
            flush=True,
        )
    print(f"The report has {report.stat().st_size / 1e6:.1f} MB, and opens in {measure_page(report):.1f} s.")


def measure_page(path: Path) -> float:
    """Return the seconds that Chromium takes to draw the first view of a report."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(path.as_uri(), timeout=PAGE_TIMEOUT_MS)
        page.wait_for_function("document.body.dataset.shown === location.hash", timeout=PAGE_TIMEOUT_MS)
        return time.perf_counter() - start


if __name__ == "__main__":
    print("| Series | Rows | Command | CPU time | Wall time | Peak memory |\n|" + " --- |" * 6)
    for count in map(int, sys.argv[1:] or (300, 3000)):
        with TemporaryDirectory() as name:
            measure_size(Path(name), count)
