"""Dense input arrays for forecasters and nowcasters. Index 0 of a week axis is `weeks.EPOCH`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain

LOOKBACK = 12
REPORT_AGES = 13


@dataclass(frozen=True)
class Panel:
    """One float32 array `[week, location]` per signal. NaN is missing; an absent signal is all NaN."""

    series: Mapping[str, np.ndarray]
    weeks: int
    domain: Domain = CDC

    def __getitem__(self, signal: str) -> np.ndarray:
        if signal in self.series:
            return self.series[signal]
        return np.full((self.weeks, len(self.domain.locations)), np.nan, np.float32)

    def has(self, signal: str) -> bool:
        return signal in self.series and bool(np.isfinite(self.series[signal]).any())

    def find_known_locations(self) -> np.ndarray:
        """Return a mask `[location]` without those that only a later release adds. `cdc` has a fixed list."""
        has_values = [np.isfinite(self[name]).any(axis=0) for name in self.domain.target_names]
        return np.any(has_values, axis=0) | self.domain.is_cdc

    def take(self, signals: Sequence[str], weeks: np.ndarray) -> np.ndarray:
        """Return `[episode, signal, step, location]` at `weeks[episode, step]`; NaN if out of range."""
        in_range = (weeks >= 0) & (weeks < self.weeks)
        values = np.stack([self[signal][np.where(in_range, weeks, 0)] for signal in signals], axis=1)
        return np.where(in_range[:, None, :, None], values, np.float32("nan"))

    def histories(self, signals: Sequence[str], origins: np.ndarray, lookback: int = LOOKBACK) -> np.ndarray:
        """Return input windows `[episode, signal, age, location]`, where age 0 is the origin week."""
        return self.take(signals, origins[:, None] - np.arange(lookback))

    def replace(self, series: Mapping[str, np.ndarray]) -> Panel:
        return Panel({**self.series, **series}, self.weeks, self.domain)

    def hide(self, weeks: Iterable[int]) -> Panel:
        return Panel(_mask_weeks(self.series, weeks, self.weeks), self.weeks, self.domain)


@dataclass(frozen=True)
class Reports:
    """Archived reports, one float32 array `[week, age, location]` per signal.

    A cell is the week's value at the deadline of the round whose origin is `age` weeks later. It is NaN
    where no dated report stood at that time, or where that deadline is still to come.
    """

    series: Mapping[str, np.ndarray]
    weeks: int
    domain: Domain = CDC

    def __getitem__(self, signal: str) -> np.ndarray:
        if signal in self.series:
            return self.series[signal]
        return np.full((self.weeks, REPORT_AGES, len(self.domain.locations)), np.nan, np.float32)

    def histories(self, signals: Sequence[str], origins: np.ndarray) -> np.ndarray:
        """Return input windows `[episode, signal, age, location]` as reported at each origin."""
        ages = np.arange(LOOKBACK)
        weeks = origins[:, None] - ages
        in_range = (weeks >= 0) & (weeks < self.weeks)
        values = np.stack([self[signal][np.where(in_range, weeks, 0), ages] for signal in signals], axis=1)
        return np.where(in_range[:, None, :, None], values, np.float32("nan"))

    def hide(self, weeks: Iterable[int]) -> Reports:
        return Reports(_mask_weeks(self.series, weeks, self.weeks), self.weeks, self.domain)


def _mask_weeks(
    series: Mapping[str, np.ndarray], weeks: Iterable[int], week_count: int
) -> dict[str, np.ndarray]:
    hidden = [week for week in weeks if 0 <= week < week_count]
    copies = {signal: values.copy() for signal, values in series.items()}
    for values in copies.values():
        values[hidden] = np.nan
    return copies
