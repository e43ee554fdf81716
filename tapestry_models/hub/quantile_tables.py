"""One round's quantiles, converted between an array, a forecast table and submission rows."""

from datetime import date

import numpy as np
import pandas as pd

from tapestry_models.data.domain import Domain

TASK_AXES = ["signal", "horizon", "location"]


def to_quantile_array(forecasts: pd.DataFrame, domain: Domain) -> np.ndarray:
    """Convert one round's table to `[target, horizon, location, level]`, with NaN for absent tasks."""
    rows = forecasts.set_index(TASK_AXES).reindex(_build_task_index(domain))
    return rows[list(domain.quantile_columns)].to_numpy(float).reshape(*domain.draw_shape, -1)


def to_quantile_table(quantiles: np.ndarray, reference: date, domain: Domain) -> pd.DataFrame:
    """Return the forecast table of the tasks in `quantiles[target, horizon, location, level]` without NaN."""
    values = quantiles.reshape(-1, len(domain.levels))
    table = pd.DataFrame(values, _build_task_index(domain), list(domain.quantile_columns))
    return table.dropna().reset_index().assign(reference_date=pd.Timestamp(reference).as_unit("ns"))


def extract_quantiles(rows: pd.DataFrame, domain: Domain) -> np.ndarray:
    """Return the weekly quantiles `[target, horizon, location, level]` in submission rows; NaN if absent."""
    axes = {
        "target": [domain.get_hub(signal).targets[signal] for signal in domain.target_names],
        "horizon": list(map(str, domain.horizons)),
        "location": domain.location_keys,
        "output_type_id": list(map(str, domain.levels)),
    }
    rows = rows[rows["output_type"] == "quantile"]
    indices = np.array([pd.Categorical(rows[column], names).codes for column, names in axes.items()], int)
    is_weekly = (indices >= 0).all(axis=0)
    quantiles = np.full((*domain.draw_shape, len(domain.levels)), np.nan)
    quantiles[*indices[:, is_weekly]] = rows.loc[is_weekly, "value"].astype(float)
    return quantiles


def _build_task_index(domain: Domain) -> pd.MultiIndex:
    return pd.MultiIndex.from_product(
        [domain.target_names, domain.horizons, domain.location_keys], names=TASK_AXES
    )
