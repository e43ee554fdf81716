"""Reference models of the benchmarks. Each returns quantiles `[target, horizon, location, level]`."""

import numpy as np
from scipy.special import ndtri

from tapestry_models.data.views import View
from tapestry_models.forecasting.baseline import fill_with_baseline
from tapestry_models.forecasting.pooled.gaps import divide_or_nan, fill_from_nearest
from tapestry_models.forecasting.rounds import compute_quantiles

SAMPLES = 400
DAMPING = 0.7
AUTOREGRESSION_WEEKS, AUTOREGRESSION_LAGS = 104, 4
LOG_OFFSET = 0.1  # Of a location's mean.


def forecast_flat(view: View) -> np.ndarray:
    """Return the hubs' baseline, for the targets that have data."""
    draws = np.zeros((SAMPLES, *view.domain.draw_shape), np.float32)
    draws[:, [view.panel.has(target) for target in view.domain.target_names]] = np.nan
    fill_with_baseline(draws, view, np.random.default_rng(view.round))
    return compute_quantiles(draws, view.domain)


def forecast_damped_trend(view: View) -> np.ndarray:
    """Extrapolate the last three weeks' damped slope, with a random walk scaled by its recent errors.

    It uses square roots, because on the log scale a small state's zeros make the slope diverge.
    """
    histories = view.panel.histories(view.domain.target_names, np.array([view.origin]))[0]
    roots = np.nan_to_num(fill_from_nearest(np.sqrt(histories)))
    slopes = (roots[:, :-3] - roots[:, 3:]) / 3
    errors = roots[:, :-4] - roots[:, 1:-3] - DAMPING * slopes[:, 1:]
    steps = np.arange(len(view.domain.horizons))[:, None] + 1
    centre = roots[:, :1] + slopes[:, :1] * np.cumsum(DAMPING**steps, axis=0)
    sd = np.sqrt((errors**2).mean(axis=1, keepdims=True) * steps)
    return np.maximum(centre[..., None] + sd[..., None] * ndtri(view.domain.levels), 0) ** 2


def forecast_autoregression(view: View) -> np.ndarray:
    """Regress each horizon's log change on the last weeks' logs, with one model for all locations.

    Its quantiles are those of the residuals. A target with too few values gets zeros.
    """
    domain = view.domain
    quantiles = np.zeros((*domain.draw_shape, len(domain.levels)))
    histories = view.panel.histories(domain.target_names, np.array([view.origin]), AUTOREGRESSION_WEEKS)[0]
    for index, history in enumerate(histories):
        mean = divide_or_nan(np.nansum(history, axis=0), np.isfinite(history).sum(axis=0)) + 1e-9
        logs = np.log(history / mean + LOG_OFFSET)
        lags = np.lib.stride_tricks.sliding_window_view(
            fill_from_nearest(logs[None])[0], AUTOREGRESSION_LAGS, 0
        )
        design = np.concatenate([lags, np.ones_like(lags[..., :1])], axis=-1)
        for step in range(1, len(domain.horizons) + 1):
            labels = logs[: len(design) - step] - logs[step : len(design)]
            if (is_labelled := np.isfinite(labels)).sum() > 2 * AUTOREGRESSION_LAGS:
                rows, labels = design[step:][is_labelled], labels[is_labelled]
                coefficients = np.linalg.lstsq(rows, labels)[0]
                centre = lags[0, :, 0] + design[0] @ coefficients
                predicted = centre[:, None] + np.quantile(labels - rows @ coefficients, domain.levels)
                quantiles[index, step - 1] = np.maximum(np.exp(predicted) - LOG_OFFSET, 0) * mean[:, None]
    return np.nan_to_num(quantiles)
