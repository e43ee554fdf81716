"""Bootstrap intervals for the relative WIS of a score summary."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tapestry_models.data.domain import Domain
from tapestry_models.scoring.pairs import PairedScores, Scale

RELATIVE_COLUMNS: dict[Scale, str] = {"natural": "relative_wis", "log": "log_relative_wis"}


def add_intervals(
    rows: pd.DataFrame, scores: pd.DataFrame, tasks: pd.DataFrame, by: Sequence[str], domain: Domain
) -> pd.DataFrame:
    """Append `_low` and `_high` of each relative WIS to `rows`, the summary of `scores` by model and `by`."""
    keys = ["model", *by, "signal"]
    bounds: dict[str, pd.Series] = {}
    models = {str(model): [table] for model, table in scores.groupby("model")}
    for scale, column in RELATIVE_COLUMNS.items():
        changes = pd.DataFrame(np.nan, rows.index, ["low", "high"])
        if "reference_date" not in by and rows[column].notna().any():  # One round has no interval.
            paired = PairedScores(tasks, models, domain, scale)
            tables = (paired.compare_groups(model, None, by).assign(model=model) for model in models)
            changes = rows[keys].join(
                pd.concat(table for table in tables if len(table)).set_index(keys), keys
            )
        bounds |= {
            f"{column}_{end}": (1 + changes[end]).where(rows[column].notna()) for end in ("low", "high")
        }
    return rows.assign(**bounds)
