"""Chronos-2, a pretrained time-series model, with no further training."""

import numpy as np
import pandas as pd
from chronos import Chronos2Pipeline

from tapestry_models.notes import add_note

MAX_WEEKS = 208


class Chronos:
    def __init__(self, model="amazon/chronos-2"):
        """`model` is a name on Hugging Face, or a directory."""
        self.model = model

    def fit_frame(self, data, request):
        # A fit's note appears beside every score, audit and submission of the recipe.
        add_note(
            f"Pretrained: the training data of {self.model} may hold the evaluated seasons, "
            "and the audit cannot detect that."
        )
        return {}

    def predict_frame(self, state, data, request):
        rows, keys = (
            data[data["signal"].isin(request["targets"])],
            list(data.columns.drop(["week_end", "value"])),
        )
        newest_week = pd.Timestamp(request["target_end_dates"][0]) - np.timedelta64(7, "D")
        weeks = pd.date_range(end=newest_week, periods=MAX_WEEKS, freq="7D")
        history = rows.pivot(index=keys, columns="week_end", values="value").reindex(columns=weeks)
        if (history := history.dropna(how="all")).empty:
            return pd.DataFrame()
        forecasts, _ = Chronos2Pipeline.from_pretrained(self.model, device_map="cpu").predict_quantiles(
            list(history.to_numpy(np.float32) ** 0.25), len(request["horizons"]), request["levels"]
        )
        values = np.sort(np.maximum(np.concatenate(forecasts), 0)) ** 4  # [series, horizon, level]
        cells = pd.MultiIndex.from_product(
            [request["horizons"], request["levels"]], names=["horizon", "output_type_id"]
        )
        tasks = history.index.to_frame(index=False).merge(cells.to_frame(index=False), how="cross")
        return tasks.assign(output_type="quantile", value=values.ravel())
