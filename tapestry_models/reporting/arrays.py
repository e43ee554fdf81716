"""Array helpers shared by error generators and nowcasters."""

from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from tapestry_models.places import LOCATIONS, SCORED

MAX_SHIFT = float(np.log(4))  # Limits a modelled log change to a factor of four.
INDICATORS = np.eye(len(LOCATIONS), dtype=np.float32)[SCORED]  # One-hot `[scored location, location]`.


def compute_finite_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Return the mean over `axis`, ignoring NaN; NaN if every value is missing."""
    observed = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(observed, values, 0).sum(axis) / observed.sum(axis, dtype=values.dtype)


def fill_nan_with_zero(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), 0, values)


def solve_ridge(design: np.ndarray, labels: np.ndarray, penalty: np.ndarray | float) -> np.ndarray:
    """Return ridge coefficients. One thread makes the result independent of the thread settings."""
    design = design.astype(float, copy=False)
    with _get_thread_controller().limit(limits=1):
        return np.linalg.solve(design.T @ design + penalty * np.eye(design.shape[1]), design.T @ labels)


@cache
def _get_thread_controller() -> ThreadpoolController:
    return ThreadpoolController()
