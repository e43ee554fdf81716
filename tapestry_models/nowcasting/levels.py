"""Log-scaled recent reports, the inputs of the ridge and tree nowcasters. No input uses a settled value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tapestry_models.nowcasting.revisions import CORRECTED_AGES
from tapestry_models.reporting.timing import Timing, compute_timing
from tapestry_models.reporting.transport import FLOOR_SHARE, apply_error
from tapestry_models.signals import TARGETS, unit_of

ALL_TARGETS = slice(len(TARGETS))
UNITS = np.array([unit_of(target) for target in TARGETS], np.float32)[:, None, None]


@dataclass(frozen=True)
class Levels:
    """Wraps `histories[episode, signal, age, location]`: the six targets, then any covariates."""

    histories: np.ndarray
    origins: np.ndarray
    covariates: Sequence[str] = ()

    @cached_property
    def timing(self) -> Timing:
        return compute_timing(self.origins)

    @cached_property
    def maximum(self) -> np.ndarray:
        return _compute_maximum(self.histories)

    @cached_property
    def floor(self) -> np.ndarray:
        return _compute_floor(self.maximum)

    def compute_logs(self, age_count: int, targets: int | slice = ALL_TARGETS) -> np.ndarray:
        """Return log((report + floor) / (maximum + floor)) for the `age_count` newest weeks."""
        floor = self.floor[:, targets]
        return np.log((self.histories[:, targets, :age_count] + floor) / (self.maximum[:, targets] + floor))


def compute_shortfall(histories: np.ndarray, settled: np.ndarray) -> np.ndarray:
    """Return the log change `[episode, target, age, location]` from recent reports to `settled` values."""
    floor, recent = _compute_floor(_compute_maximum(histories)), np.s_[:, : len(TARGETS), :CORRECTED_AGES]
    return np.log((settled[recent] + floor) / (histories[recent] + floor))


def shift_recent(histories: np.ndarray, shift: np.ndarray, floor: np.ndarray | None = None) -> None:
    """Apply a log change, as defined by `compute_shortfall`, in place. Missing cells stay missing."""
    floor = _compute_floor(_compute_maximum(histories)) if floor is None else floor
    recent = histories[:, : len(TARGETS), :CORRECTED_AGES]
    recent[:] = apply_error(recent, shift, recent + floor, TARGETS)


def _compute_maximum(histories: np.ndarray) -> np.ndarray:
    return np.fmax(np.fmax.reduce(histories[:, : len(TARGETS)], axis=2, keepdims=True), UNITS)


def _compute_floor(maximum: np.ndarray) -> np.ndarray:
    return np.maximum(FLOOR_SHARE * maximum, UNITS)
