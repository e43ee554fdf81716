"""Conversion of vintage rows to dense arrays.

The store's SQL assigns each value to the first round that could see it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.data.panel import REPORT_AGES, Panel, Reports
from tapestry_models.errors import LeakError
from tapestry_models.weeks import EPOCH

# One row per cell and round at which the cell's known value changed. `week_end` and `round` (a reference
# date) are naive datetime64. `released` is UTC, or NaT if unknown. A NaN `value` is a withdrawal.
VINTAGE_COLUMNS = ("signal", "location", "week_end", "round", "released", "value")


def to_week_indices(week_ends: pd.Series) -> np.ndarray:
    """Return the array indices of a column of week ends, in any domain."""
    return (_count_days_since_epoch(week_ends) + 3) // 7


def to_round_indices(reference_dates: pd.Series, domain: Domain) -> np.ndarray:
    return (_count_days_since_epoch(reference_dates) - domain.reference_offset_days) // 7


def _count_days_since_epoch(dates: pd.Series) -> np.ndarray:
    return (dates.to_numpy("datetime64[D]") - np.datetime64(EPOCH)).astype(np.int64)


class _Changes(NamedTuple):
    """One signal's rows, sorted by round so that the last assignment to a cell is its latest value."""

    round: np.ndarray
    week: np.ndarray
    location: np.ndarray
    value: np.ndarray
    dated: np.ndarray

    def select(self, mask: np.ndarray) -> _Changes:
        return _Changes(*(column[mask] for column in self))

    def copy_until(self, round_: int) -> _Changes:
        """A slice would keep the later rows reachable through its `base`."""
        row_count = np.searchsorted(self.round, np.int32(round_), side="right")
        return _Changes(*(column[:row_count].copy() for column in self))


class _LazyArrays(Mapping[str, np.ndarray]):
    """A mapping from signal to a read-only array that is built on first access."""

    def __init__(self, changes: Mapping[str, _Changes], build: Callable[[_Changes], np.ndarray]) -> None:
        self._changes, self._build = changes, build
        self._cache: dict[str, np.ndarray] = {}

    def __getitem__(self, signal: str) -> np.ndarray:
        if signal not in self._cache:
            self._cache[signal] = self._build(self._changes[signal])
            self._cache[signal].flags.writeable = False
        return self._cache[signal]

    def __iter__(self) -> Iterator[str]:
        return iter(self._changes)

    def __len__(self) -> int:
        return len(self._changes)

    def __reduce__(self) -> tuple[type, tuple[dict[str, np.ndarray]]]:
        return dict, (dict(self),)


@dataclass(frozen=True)
class Archive:
    """All values known by the deadline of `last_round`, or all released values if it is None."""

    changes: Mapping[str, _Changes]
    last_round: int | None = None
    domain: Domain = CDC

    @classmethod
    def from_vintages(cls, vintages: pd.DataFrame, domain: Domain = CDC) -> Archive:
        rows = _Changes(
            to_round_indices(vintages["round"], domain).astype(np.int32),
            to_week_indices(vintages["week_end"]).astype(np.int32),
            pd.Categorical(vintages["location"], domain.location_keys).codes,
            vintages["value"].to_numpy(np.float32),
            vintages["released"].notna().to_numpy(),
        )
        groups = {  # A location that the description no longer lists has the code -1.
            signal: indices[rows.location[indices] >= 0]
            for signal, indices in vintages.groupby("signal", observed=True).indices.items()
        }
        order = {
            str(signal): indices[np.argsort(rows.round[indices], kind="stable")]
            for signal, indices in groups.items()
        }
        return cls({signal: rows.select(order[signal]) for signal in sorted(order)}, None, domain)

    def until(self, round_: int) -> Archive:
        """Return a copy without the values released after the deadline of `round_`."""
        if self.last_round is not None and round_ > self.last_round:
            requested, last = map(self.domain.get_reference_date, (round_, self.last_round))
            raise LeakError(f"Round {requested} is later than the last known one, {last}.")
        kept = {signal: rows.copy_until(round_) for signal, rows in self.changes.items()}
        return Archive(
            {signal: rows for signal, rows in kept.items() if len(rows.round)}, round_, self.domain
        )

    def panel(self, weeks: int) -> Panel:
        """Return the latest values of the first `weeks` weeks."""
        build = partial(_build_latest_values, weeks, len(self.domain.locations))
        return Panel(_LazyArrays(self.changes, build), weeks, self.domain)

    def reports(self, weeks: int) -> Reports:
        """Return the dated reports of the first `weeks` weeks, by age."""
        build = partial(_build_reports_by_age, weeks, len(self.domain.locations), self.last_round)
        return Reports(_LazyArrays(self.changes, build), weeks, self.domain)


def _build_latest_values(weeks: int, location_count: int, rows: _Changes) -> np.ndarray:
    if rows.week.max(initial=0) >= weeks:
        rows = rows.select(rows.week < weeks)
    values = np.full((weeks, location_count), np.nan, np.float32)
    values.ravel()[rows.week.astype(np.intp) * location_count + rows.location] = rows.value
    return values


def _build_reports_by_age(
    weeks: int, location_count: int, last_round: int | None, rows: _Changes
) -> np.ndarray:
    rows = rows.select(rows.dated & (rows.week < weeks) & (rows.round - rows.week <= REPORT_AGES))
    values = np.full((weeks, REPORT_AGES, location_count), np.nan, np.float32)
    is_unchanged = np.ones(values.shape, bool)
    first_ages = np.maximum(rows.round - 1 - rows.week, 0)
    cells = (rows.week.astype(np.intp) * REPORT_AGES + first_ages) * location_count + rows.location
    values.ravel()[cells], is_unchanged.ravel()[cells] = rows.value, False
    reported = slice(rows.week.min(initial=weeks), None)
    for age in range(1, REPORT_AGES):
        np.copyto(values[reported, age], values[reported, age - 1], where=is_unchanged[reported, age])
    if last_round is not None:
        for age in range(REPORT_AGES):
            values[max(last_round - age, 0) :, age] = np.nan
    return values
