"""Stored forecasts as a forecaster, whose state is their table."""

import numpy as np
import pandas as pd

from tapestry_models.data.archive import to_round_indices
from tapestry_models.data.domain import Domain
from tapestry_models.data.state import State
from tapestry_models.data.views import View
from tapestry_models.forecasting.interface import Prediction
from tapestry_models.scoring.tasks import get_quantiles


class ReplayForecaster:
    def predict(self, state: State, view: View, samples: int, rng: np.random.Generator) -> Prediction:
        return Prediction(select_round_quantiles(state, view, view.round))


def index_forecast_table(table: pd.DataFrame, domain: Domain) -> State:
    """Return the complete forecasts of the domain's tasks: `rounds`, `tasks[row, axis]` and `quantiles`."""
    axes = {"signal": domain.target_names, "horizon": domain.horizons, "location": domain.location_keys}
    tasks = np.stack([pd.Index(names).get_indexer(table[column]) for column, names in axes.items()], axis=1)
    quantiles = get_quantiles(table, domain)
    is_kept = (tasks >= 0).all(axis=1) & np.isfinite(quantiles).all(axis=1)
    rounds = to_round_indices(table["reference_date"], domain)
    return {"rounds": rounds[is_kept], "tasks": tasks[is_kept], "quantiles": quantiles[is_kept]}


def select_round_quantiles(state: State, view: View, round_: int) -> np.ndarray:
    """Return `[target, horizon, location, level]` from `index_forecast_table`; NaN where it has no row."""
    quantiles = np.full((*view.domain.draw_shape, len(view.domain.levels)), np.nan)
    is_selected = state["rounds"] == round_
    quantiles[*state["tasks"][is_selected].T] = state["quantiles"][is_selected]
    return quantiles
