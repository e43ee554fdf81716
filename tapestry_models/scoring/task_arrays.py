"""Tables with one row per task, as dense arrays."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tapestry_models.data.archive import to_round_indices
from tapestry_models.data.domain import Domain


def get_round_range(tasks: pd.DataFrame, domain: Domain) -> range:
    indices = to_round_indices(tasks["reference_date"], domain)
    return range(indices.min(), indices.max() + 1)


def to_task_array(
    table: pd.DataFrame,
    columns: Sequence[str],
    rounds: range,
    domain: Domain,
    steps: tuple[str, Sequence[int]] | None = None,
) -> np.ndarray:
    """Return `[target, location, round, step, column]`, with NaN where `table` has no row.

    `steps` is a column's name and its values; the default is the horizons. Rows outside the axes are ignored.
    """
    step_column, step_values = steps or ("horizon", domain.horizons)
    axes = [
        (domain.target_names, table["signal"]),
        (domain.location_keys, table["location"]),
        (rounds, to_round_indices(table["reference_date"], domain)),
        (step_values, table[step_column]),
    ]
    indices = np.array([pd.Index(axis).get_indexer(labels) for axis, labels in axes])
    is_inside = (indices >= 0).all(axis=0)
    values = np.full([*(len(axis) for axis, _ in axes), len(columns)], np.nan)
    values[*indices[:, is_inside]] = table.loc[is_inside, list(columns)].to_numpy(float)
    return values
