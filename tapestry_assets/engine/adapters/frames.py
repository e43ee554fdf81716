"""A plug-in whose methods take and return DataFrames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tapestry_assets.engine.adapters.inputs import ModelScope, get_reported_panel
from tapestry_assets.engine.adapters.outputs import parse_prediction
from tapestry_models.data.panel import Panel
from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.data.views import View
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.interface import Prediction


@dataclass(frozen=True)
class FrameForecaster:
    model: Any  # It has `predict_frame`, and optionally `fit_frame`.
    scope: ModelScope
    first_round: int | None = None  # The round of the fit's request.

    def fit(self, training: Training, seed: int) -> State:
        if not hasattr(self.model, "fit_frame"):
            return {}
        assert self.first_round is not None
        return self.model.fit_frame(
            self._build_data(training.panel), self.scope.build_request(self.first_round, training.panel)
        )

    def predict(self, state: State, view: View, samples: int, rng: np.random.Generator) -> Prediction:
        panel = get_reported_panel(view)
        data, request = self._build_data(panel), self.scope.build_request(view.round, panel)
        frame = self.model.predict_frame(state, data, request)
        subject = f"Round {view.reference_date}: {type(self.model).__name__}.predict_frame"
        if not isinstance(frame, pd.DataFrame):
            raise TapestryError(f"{subject} returned {type(frame).__name__}; expected a DataFrame.")
        if frame.empty:
            return Prediction(np.full((*view.domain.draw_shape, len(view.domain.levels)), np.nan))
        # As text, because Parquet takes no column of mixed types, such as levels beside sample IDs.
        cells = frame.astype(dict.fromkeys(frame.select_dtypes(object), str)).rename(columns=str)
        try:
            return parse_prediction("output.parquet", cells.to_parquet(index=False), self.scope, samples)
        except TapestryError as error:
            cause = str(error).replace("output.parquet", "the DataFrame")
            raise TapestryError(f"{subject} returned an invalid result: {cause}") from None

    def _build_data(self, panel: Panel) -> pd.DataFrame:
        return self.scope.build_data(panel).astype({"value": float})
