"""Find a signal whose incoming values are on another scale than the stored ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tapestry_assets.settings.domains import read_domain
from tapestry_assets.store.database import open_releases, to_frame
from tapestry_assets.store.writing import Transaction
from tapestry_models.data.domain import Target

MIN_CELL_COUNT = 3  # Fewer cells may be typos or corrections, which the forecasters mask or accept.
MIN_TARGET_UNITS = 20  # If both values are below this many reporting units, their ratio is noise.
MIN_HISTORY_WEEKS = 52  # A location's maximum is meaningful once it covers a year.
# The largest plausible ratio, indexed by the number of weeks between the two values.
MAX_RATIOS = np.array([5.0, 10.0, 15.0, 22.0])


class ScaleConflict(NamedTuple):
    row: int  # The index label of an example row.
    cause: str


def find_scale_conflict(transaction: Transaction, rows: pd.DataFrame) -> ScaleConflict | None:
    """Compare each cell's newest value in `rows` with the same week, an adjoining week or the maximum."""
    if rows.empty or not transaction.entries:
        return None
    targets = {target.name: target for target in read_domain(transaction.home).targets}
    with open_releases(transaction.home, transaction.entries) as database:
        for signal, signal_rows in rows.groupby("signal", observed=True):
            query = (
                "SELECT location, week_end, value AS stored FROM stored_latest "
                "WHERE signal = ? ORDER BY week_end"
            )
            stored = to_frame(database.sql(query, params=[signal]))
            if len(stored) and (
                conflict := _compare_signal(str(signal), targets.get(str(signal)), signal_rows, stored)
            ):
                return conflict
    return None


def _compare_signal(
    signal: str, target: Target | None, rows: pd.DataFrame, stored: pd.DataFrame
) -> ScaleConflict | None:
    cells = (
        rows.sort_values(["week_end", "released"], na_position="first")
        .drop_duplicates(["location", "week_end"], keep="last")
        .astype({"location": stored["location"].dtype})
        .reset_index(names="row")
    )
    pairs = pd.merge_asof(
        cells, stored.assign(stored_week=stored["week_end"]), "week_end", by="location", direction="nearest"
    ).dropna(subset="stored")
    distance = (pairs["week_end"] - pairs["stored_week"]).abs().dt.days // 7
    is_distant = distance >= len(MAX_RATIOS)
    pairs["max_ratio"] = MAX_RATIOS[distance.mask(is_distant, 0).to_numpy(int)]
    history = stored.groupby("location")["stored"]
    maxima = history.max()[history.size() >= MIN_HISTORY_WEEKS]
    comparisons = (
        ("values of the same weeks", pairs[distance == 0], (1, -1)),
        ("values of the adjoining weeks", pairs[(distance > 0) & ~is_distant], (1, -1)),
        ("maximum", pairs.assign(stored=pairs["location"].map(maxima))[is_distant], (1,)),
    )
    noise_level = MIN_TARGET_UNITS * target.resolution if target else 0
    for reference, compared, directions in comparisons:
        values = compared[["value", "stored"]]
        compared = compared[(values > 0).all(axis=1) & (values >= noise_level).any(axis=1)]
        if len(compared) < MIN_CELL_COUNT:
            continue
        ratios = compared["value"] / compared["stored"]
        excess = np.log(ratios) / np.log(compared["max_ratio"])  # 1 at the largest plausible ratio.
        for direction in directions:
            # The median is implausible, and nine cells in ten are at least half as far off.
            if np.median(direction * excess) >= 1 and np.mean(direction * excess >= 0.5) >= 0.9:
                example, ratio = compared[direction * excess >= 1].iloc[0], float(ratios.median())
                factor = f"{ratio:,.0f} times" if ratio > 1 else f"1/{1 / ratio:,.0f} of"
                return ScaleConflict(
                    int(example["row"]),
                    f"{signal} is {factor} the stored {reference} "
                    f"(median ratio {ratio:.3g} over {len(compared):,} cells; this row has "
                    f"{example['value']:g} against {example['stored']:g})"
                    + (f", and its unit is {target.unit}" if target else ""),
                )
    return None
