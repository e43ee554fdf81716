"""Reporting errors on a relative scale, so that they transfer between seasons."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tapestry_models.data.panel import Panel
from tapestry_models.reporting.timing import compute_timing
from tapestry_models.signals import ED_SHARES, TARGETS, unit_of

Transport = Literal["log", "additive"]
FLOOR_SHARE = 0.05
COVARIATE_UNIT = 1e-6


def compute_season_peaks(panel: Panel, signals: Sequence[str]) -> Panel:
    """Return, for each week and location, its season's peak value, with a minimum of one unit."""
    _, starts, season = np.unique(compute_timing(np.arange(panel.weeks)).season, True, True)
    peaks = {signal: np.fmax.reduceat(np.abs(panel[signal]), starts) for signal in signals}
    return Panel(
        {signal: np.fmax(peaks[signal], _get_unit(signal))[season] for signal in signals}, panel.weeks
    )


def compute_floors(peaks: Panel, signals: Sequence[str], origins: np.ndarray) -> np.ndarray:
    """Return the floor `[episode, signal, age, location]` that stabilizes ratios of small values."""
    units = np.array([_get_unit(signal) for signal in signals], np.float32)[:, None, None]
    return np.fmax(FLOOR_SHARE * peaks.histories(signals, origins), units)


def compute_error(
    reported: np.ndarray, settled: np.ndarray, floor: np.ndarray, kind: Transport
) -> np.ndarray:
    """Return the signed error of each report; NaN if `reported` or `settled` is missing."""
    relative = (reported - settled) / compute_error_scale(settled, floor, kind)
    return relative if kind == "additive" else np.log1p(np.maximum(relative, np.float32(-0.999999)))


def compute_error_scale(settled: np.ndarray, floor: np.ndarray, kind: Transport) -> np.ndarray:
    """Return the denominator of the relative error."""
    return np.maximum(np.abs(settled), floor) if kind == "additive" else np.abs(settled) + floor


def apply_error(
    values: np.ndarray, error: np.ndarray, scale: np.ndarray, signals: Sequence[str], kind: Transport = "log"
) -> np.ndarray:
    """Apply `error` to `values[episode, signal, age, location]` and clip to the valid range.

    The result overwrites `error`. For `log` it is `(value + floor) * exp(error) - floor`, rearranged so that
    a zero error leaves the value exactly unchanged.
    """
    if kind == "log":
        np.exp(error, out=error)
        error -= 1
    error *= scale
    error += values
    np.maximum(error, np.minimum(values, 0), out=error)
    for index, signal in enumerate(signals):
        if signal in ED_SHARES:
            np.minimum(error[:, index], 1, out=error[:, index])
    return error


def _get_unit(signal: str) -> float:
    return unit_of(signal) if signal in TARGETS else COVARIATE_UNIT
