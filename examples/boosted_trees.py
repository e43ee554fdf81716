"""Gradient-boosted trees from scikit-learn, fitted once per season and kept as the state."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

LAGS = (1, 2, 4)


class BoostedTrees:
    """Predicts the change of the value's fourth root. The quantiles are those of held-out residuals."""

    def __init__(self, iterations=100):
        self.iterations = iterations

    def fit_frame(self, data, request):
        state = {}
        for target, rows in data[data["signal"].isin(request["targets"])].groupby("signal"):
            roots = pivot_roots(rows, rows["week_end"].max())
            features = compute_features(roots)
            is_held_out = np.repeat(np.arange(len(roots)) // 4 % 5 == 0, roots.shape[1])
            for step in range(1, len(request["horizons"]) + 1):
                changes = (roots.shift(-step) - roots).to_numpy().ravel()
                is_known = np.isfinite(changes) & np.isfinite(features).all(axis=1)
                train, test = is_known & ~is_held_out, is_known & is_held_out
                if train.any() and test.any():
                    model = HistGradientBoostingRegressor(
                        max_iter=self.iterations, random_state=request["seed"]
                    )
                    model.fit(features[train], changes[train])
                    offsets = np.quantile(changes[test] - model.predict(features[test]), request["levels"])
                    state[f"{target} {step}"] = {"model": model, "offsets": offsets}
        return state

    def predict_frame(self, state, data, request):
        newest_week, tables = pd.Timestamp(request["target_end_dates"][0]) - np.timedelta64(7, "D"), []
        for target, rows in data.groupby("signal"):
            roots = pivot_roots(rows, newest_week).tail(max(LAGS) + 1)
            features = compute_features(roots)[-roots.shape[1] :]
            for step, horizon in enumerate(request["horizons"], 1):
                if fit := state.get(f"{target} {step}"):
                    centres = roots.iloc[-1].to_numpy() + fit["model"].predict(features)
                    values = np.maximum(centres[:, None] + fit["offsets"], 0) ** 4
                    table = pd.DataFrame(values, roots.columns, request["levels"])
                    table = table.melt(var_name="output_type_id", ignore_index=False).reset_index()
                    tables.append(table.assign(horizon=horizon, output_type="quantile"))
        return pd.concat(tables) if tables else pd.DataFrame()


def pivot_roots(rows, last_week):
    """Return fourth roots with one row per week up to `last_week`, and one column per series."""
    keys = list(rows.columns.drop(["week_end", "value"]))
    weeks = pd.date_range(rows["week_end"].min(), last_week, freq="7D")
    return rows.pivot(index="week_end", columns=keys, values="value").reindex(weeks) ** 0.25


def compute_features(roots):
    """Return the level and the recent changes, with one row per week and series."""
    columns = [roots, *(roots - roots.shift(lag) for lag in LAGS)]
    return np.stack([column.to_numpy().ravel() for column in columns], axis=1)
