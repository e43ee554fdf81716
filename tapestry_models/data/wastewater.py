"""The study's wastewater index, computed from treatment-site samples."""

import numpy as np
import pandas as pd

from tapestry_models.weeks import get_week_end

SITE_COLUMNS = ["location", "site"]
SERIES_COLUMNS = [*SITE_COLUMNS, "source", "pcr_target", "method"]
CELL_COLUMNS = ["location", "week_end"]
MIN_WEEKS = 26
MIN_SITES = 3


def compute_index_releases(samples: pd.DataFrame) -> pd.DataFrame:
    """Return the index changes at each release, as rows of `location, week_end, released, value`.

    `samples` holds one pathogen's `SERIES_COLUMNS`, `day`, `released` and `concentration`. Each release,
    including its baselines, uses only the samples published by then. A NaN value withdraws a week.
    """
    rows, changes = _prepare_samples(samples), []
    previous = _compute_index(rows[:0])
    for timestamp in samples["released"].drop_duplicates().sort_values():
        current = _compute_index(rows[(rows["released"] <= timestamp) & ~(rows["replaced"] <= timestamp)])
        current = current[current.index.get_level_values("week_end") <= timestamp.tz_localize(None)]
        old, new = previous.align(current)
        changes.append(new[new != old].reset_index().assign(released=timestamp))
        previous = current
    return pd.concat(changes, ignore_index=True)


def _prepare_samples(samples: pd.DataFrame) -> pd.DataFrame:
    """Return the positive samples, with the time at which a later release `replaced` each one."""
    # Sorting makes floating-point sums independent of the input order.
    rows = samples.sort_values([*SERIES_COLUMNS, "day", "concentration"])
    saturdays = {day: pd.Timestamp(get_week_end(day.date())) for day in rows["day"].drop_duplicates()}
    rows = rows.assign(
        series=rows.groupby(SERIES_COLUMNS, observed=True).ngroup(),
        site=rows.groupby(SITE_COLUMNS, observed=True).ngroup(),
        week_end=rows["day"].map(saturdays),
    )
    versions = rows[["series", "day", "released"]].drop_duplicates().sort_values("released")
    versions["replaced"] = versions.groupby(["series", "day"])["released"].shift(-1)
    rows = rows[rows["concentration"] > 0].merge(versions, how="left")
    return rows[[*CELL_COLUMNS, "site", "series", "released", "replaced"]].assign(
        log=np.log(rows["concentration"])
    )


def _compute_index(rows: pd.DataFrame) -> pd.Series:
    """Return the index by `CELL_COLUMNS`: the median over sites of each site's median weekly series level."""
    series = rows.groupby("series")
    deviation = series["log"].transform("std")
    has_baseline = (series["week_end"].transform("nunique") >= MIN_WEEKS) & (deviation > 0)
    levels = np.exp((rows["log"] - series["log"].transform("quantile", 0.1)) / deviation)
    kept = rows.assign(value=levels)[has_baseline]
    weekly = kept.groupby([*CELL_COLUMNS, "site", "series"], observed=True)["value"].mean()
    cells = (
        weekly.groupby([*CELL_COLUMNS, "site"], observed=True).median().groupby(CELL_COLUMNS, observed=True)
    )
    return cells.median()[cells.size() >= MIN_SITES]
