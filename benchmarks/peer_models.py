"""Models that a Python user might choose instead of `pooled`, beside those in `examples/`."""

import numpy as np
import pandas as pd
from boosted_trees import LAGS, compute_features, pivot_roots
from exponential_smoothing import ExponentialSmoothing
from lightgbm import LGBMRegressor
from scipy.stats import norm
from statsforecast.models import AutoARIMA, AutoETS

FITTED_LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)


class Ets(ExponentialSmoothing):
    def create_model(self):
        return AutoETS()


class Arima(ExponentialSmoothing):
    def create_model(self):
        return AutoARIMA()


class QuantileTrees:
    """LightGBM quantile regressions of the change of the fourth root, pooled over locations and horizons."""

    def fit_frame(self, data, request):
        state = {}
        for target, rows in data[data["signal"].isin(request["targets"])].groupby("signal"):
            roots, steps = pivot_roots(rows, rows["week_end"].max()), range(1, len(request["horizons"]) + 1)
            features = np.vstack([build_features(roots, step) for step in steps])
            changes = np.concatenate([(roots.shift(-step) - roots).to_numpy().ravel() for step in steps])
            is_known = np.isfinite(changes)
            for level in FITTED_LEVELS:
                model = LGBMRegressor(objective="quantile", alpha=level, random_state=0, verbose=-1)
                state[f"{target} {level}"] = model.fit(features[is_known], changes[is_known])
        return state

    def predict_frame(self, state, data, request):
        newest_week, tables = pd.Timestamp(request["target_end_dates"][0]) - np.timedelta64(7, "D"), []
        for target, rows in data[data["signal"].isin(request["targets"])].groupby("signal"):
            roots = pivot_roots(rows, newest_week).ffill().tail(max(LAGS) + 1)
            for step, horizon in enumerate(request["horizons"], 1):
                features = build_features(roots, step)[-roots.shape[1] :]
                fitted = np.sort(
                    np.array([state[f"{target} {q}"].predict(features) for q in FITTED_LEVELS]).T
                )
                changes = [
                    np.interp(norm.ppf(request["levels"]), norm.ppf(FITTED_LEVELS), row) for row in fitted
                ]
                values = np.maximum(roots.iloc[-1].to_numpy()[:, None] + changes, 0) ** 4
                table = pd.DataFrame(values, roots.columns, request["levels"])
                table = table.melt(var_name="output_type_id", ignore_index=False).reset_index()
                tables.append(table.assign(horizon=horizon, output_type="quantile"))
        return pd.concat(tables)


def build_features(roots, step):
    """Add the horizon and the weeks since August to the example's features."""
    season_weeks = np.repeat((roots.index.dayofyear - 213) % 365 // 7, roots.shape[1])
    return np.column_stack([compute_features(roots), season_weeks, np.full(roots.size, step)])
