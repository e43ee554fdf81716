"""The weighted interval score: twice the mean pinball loss over the levels."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tapestry_models.errors import TapestryError
from tapestry_models.signals import LEVELS

MIN_COMPILED_TASKS = 500_000  # Numba compilation takes about a second, so smaller inputs use NumPy.


class WisComponents(NamedTuple):
    """The additive components of WIS."""

    dispersion: np.ndarray
    overprediction: np.ndarray
    underprediction: np.ndarray


def compute_wis(quantiles: ArrayLike, observed: ArrayLike, levels: Sequence[float] = LEVELS) -> np.ndarray:
    """Return WIS `[...]` of `quantiles[..., level]`.

    With d = q - y, the pinball loss is max(d, 0) - level * d.
    """
    values = np.asarray(quantiles)
    rows = values.reshape(-1, values.shape[-1])
    truth = np.broadcast_to(np.asarray(observed, float), values.shape[:-1]).ravel()
    if rows.shape[1] != len(levels):
        raise TapestryError(f"Each forecast has {rows.shape[1]} quantiles, for {len(levels)} levels.")
    sum_losses = _compile_loss_kernel() if len(rows) >= MIN_COMPILED_TASKS else _sum_pinball_losses
    return sum_losses(rows, truth, np.array(levels, float)).reshape(values.shape[:-1]) * (2 / len(levels))


def _sum_pinball_losses(rows: np.ndarray, truth: np.ndarray, levels: np.ndarray) -> np.ndarray:
    errors = rows - truth[:, None]
    linear_term = np.einsum("tl,l->t", errors, levels)
    return np.einsum("tl->t", np.maximum(errors, 0, out=errors)) - linear_term


@cache
def _compile_loss_kernel() -> Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
    """Compile a single-pass equivalent of `_sum_pinball_losses`."""
    from numba import njit

    @njit(fastmath={"reassoc", "contract", "nsz"})
    def sum_losses(rows: np.ndarray, truth: np.ndarray, levels: np.ndarray) -> np.ndarray:
        sums = np.empty(len(rows))
        for task in range(len(rows)):
            total = 0.0
            for level in range(len(levels)):
                error = rows[task, level] - truth[task]
                total += 0.5 * abs(error) + (0.5 - levels[level]) * error
            sums[task] = total
        return sums

    return sum_losses


def compute_wis_components(
    quantiles: ArrayLike, observed: ArrayLike, levels: Sequence[float] = LEVELS
) -> WisComponents:
    """Decompose WIS.

    Dispersion is the WIS if the median were observed; the rest is over- or underprediction.
    """
    median = np.asarray(quantiles)[..., np.abs(np.array(levels) - 0.5).argmin()]
    dispersion = compute_wis(quantiles, median, levels)
    penalty = np.maximum(compute_wis(quantiles, observed, levels) - dispersion, 0)
    is_overprediction = median > np.asarray(observed)
    return WisComponents(dispersion, penalty * is_overprediction, penalty * ~is_overprediction)


def compute_log_wis(
    quantiles: ArrayLike, observed: ArrayLike, levels: Sequence[float] = LEVELS
) -> np.ndarray:
    """Return WIS after transforming `quantiles` and `observed` by log(x + 1)."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = compute_wis(np.log1p(quantiles, dtype=float), np.log1p(observed, dtype=float), levels)
    if nonfinite_count := int((~np.isfinite(scores)).sum()):
        raise TapestryError(
            f"log(x + 1) is not finite for {nonfinite_count} task(s): values must be above -1."
        )
    return scores


def is_covered(
    quantiles: np.ndarray, observed: np.ndarray, percent: int, levels: Sequence[float] = LEVELS
) -> np.ndarray:
    """Return whether the central `percent` interval contains `observed`, bounds included.

    The result is NaN if `levels` lacks a bound.
    """
    bounds = (100 - percent) / 200, (100 + percent) / 200
    if not set(bounds) <= set(levels):
        return np.full(np.shape(observed), np.nan)
    lower, upper = map(list(levels).index, bounds)
    return (quantiles[..., lower] <= observed) & (observed <= quantiles[..., upper])
