"""Exponential smoothing from statsforecast, fitted to each series in each round."""

import numpy as np
import pandas as pd
from statsforecast.models import AutoETS

MIN_WEEKS, MAX_WEEKS = 12, 104


class ExponentialSmoothing:
    """A damped trend in the value's fourth root, with normal errors."""

    def create_model(self):
        return AutoETS(model="AAN", damped=True)

    def predict_frame(self, state, data, request):
        keys, records = list(data.columns.drop(["week_end", "value"])), []
        target_weeks = pd.to_datetime(request["target_end_dates"])
        # statsforecast takes central intervals in percent, and names their bounds `lo-80` and `hi-80`.
        widths = {level: round(abs(200 * level - 100), 6) for level in request["levels"]}
        for key, rows in data[data["signal"].isin(request["targets"])].groupby(keys):
            history = rows.set_index("week_end")["value"].asfreq("7D").interpolate().tail(MAX_WEEKS)
            if len(history) < MIN_WEEKS:
                continue
            steps = np.array((target_weeks - history.index[-1]).days // 7)
            forecast = self.create_model().forecast(
                y=history.to_numpy() ** 0.25, h=steps.max(), level=sorted(set(widths.values()) - {0})
            )
            for level, width in widths.items():
                roots = forecast[f"{'lo' if level < 0.5 else 'hi'}-{width}" if width else "mean"]
                values = np.maximum(np.asarray(roots)[steps - 1], 0) ** 4
                records += [
                    (*key, horizon, "quantile", level, value)
                    for horizon, value in zip(request["horizons"], values, strict=True)
                ]
        return pd.DataFrame(records, columns=[*keys, "horizon", "output_type", "output_type_id", "value"])
