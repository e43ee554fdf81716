"""Warnings to review before a round is submitted: stale signals, and anomalous reports and forecasts.

A warning's `severity` is the distance by which it could move the forecast, in units of the mean absolute
error of a flat forecast of that series over the past year.
"""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

import numpy as np

from tapestry_models.data.masking import MIN_PEER_COUNT, MaskReason
from tapestry_models.data.panel import LOOKBACK
from tapestry_models.data.views import View
from tapestry_models.hub.decisions import Mask
from tapestry_models.hub.extra_targets import compute_peak_sizes, get_default_peak_weeks
from tapestry_models.hub.manual_masks import find_revised_values
from tapestry_models.hub.round_forecast import RoundForecast
from tapestry_models.hub.staleness import get_lag_weeks, get_usual_lag_weeks
from tapestry_models.weeks import get_season_weeks

MAX_CHANGE_RATIO = 2  # A larger change is anomalous. The noise floor is first added to both values.
NOISE_UNITS = 10  # The noise floor, in multiples of the target's resolution.
YEAR_WEEKS = 52
RECENT_WEEKS = 4
MAX_TAIL_RATIO = 4  # Of the highest quantile to the series' record.
# For a horizon's index and an interval's coverage, the largest ratio of its width to the recent level.
MAX_WIDTH_RATIOS = {(0, 0.5): 3, (-1, 0.95): 20}
MIN_WIDTH_RATIO = 0.5  # Of the first horizon's 90% interval to the recent median weekly change.
TOTAL_TOLERANCE = 0.1  # The relative difference between a parent and the sum of its children.
PEAK_TOLERANCE = 0.05  # The relative downward revision of the highest report that a peak may anticipate.


class Cause(StrEnum):
    """The values are headings for display."""

    LATE_DATA = "Missing or late data"
    GAP = "No recent report"
    STUCK_FEED = "Stuck feed"
    MASKED_VALUE = "Implausible report"
    LIFTED_MASK = "Masked report was revised"
    REPORT_JUMP = "Jump in the newest report"
    TOTAL_MISMATCH = "Total differs from its parts"
    FORECAST_JUMP = "Forecast far from the reports"
    WIDE_INTERVAL = "Interval too wide"
    NARROW_INTERVAL = "Interval too narrow"
    LOW_PEAK = "Peak below a report"


MASK_DESCRIPTIONS = {
    MaskReason.OUTLIER: (Cause.MASKED_VALUE, "implausible value"),
    MaskReason.STUCK_AT_ZERO: (Cause.STUCK_FEED, "feed stuck at zero"),
    MaskReason.DISTORTED_TOTAL: (Cause.MASKED_VALUE, "total that includes a masked value"),
}


class Anomaly(NamedTuple):
    signal: str  # Or the name of a live source.
    location: int | None  # None if it concerns the whole signal.
    text: str
    cause: Cause = Cause.LATE_DATA
    severity: float = np.inf
    weeks: range = range(0)  # The weeks whose reports are suspect or missing.
    location_label: str = ""

    def __str__(self) -> str:
        return f"{self.signal}{self.location_label and ', '}{self.location_label}: {self.text}"


def find_anomalies(
    view: View, forecast: RoundForecast, signals: Sequence[str], manual_masks: Sequence[Mask] = ()
) -> list[Anomaly]:
    """Return the anomalies of the submitted series, by signal. `group_anomalies` ranks them."""
    anomalies = []
    for signal in signals:
        lag = get_lag_weeks(view, signal)
        if lag is None:
            anomalies.append(Anomaly(signal, None, "there is no data, so its forecast is uninformative."))
            continue
        if lag > get_usual_lag_weeks(view, signal):
            week_end = view.domain.get_week_end(view.origin - lag)
            anomalies.append(
                Anomaly(signal, None, f"the newest report is for {week_end}, {lag} week(s) short.")
            )
        anomalies += _SignalChecks(view, forecast, signal, view.origin - lag).find_anomalies(manual_masks)
    return anomalies


class _SignalChecks:
    """The checks of one signal, whose last week with any report is `newest_week`. Vectors are by location."""

    def __init__(self, view: View, forecast: RoundForecast, signal: str, newest_week: int) -> None:
        self.view, self.forecast, self.newest_week = view, forecast, newest_week
        self.domain, self.target = view.domain, view.domain.get_target(signal)
        self.format_value, self.noise = self.target.format_value, NOISE_UNITS * self.target.resolution
        index = self.domain.target_names.index(signal)
        self.is_submitted = forecast.is_submitted[index]
        self.quantiles = forecast.quantiles[index, -len(self.domain.horizons) :]  # [horizon, location, level]
        self.history = view.panel[signal][: newest_week + 1]
        self.masks = (view.masks or {}).get(signal, np.zeros(view.panel[signal].shape, np.int8))
        self.last_weeks = newest_week - np.isfinite(self.history)[::-1].argmax(axis=0)
        self.last_values = self.history[self.last_weeks, np.arange(len(self.last_weeks))]  # NaN if none.
        self.records = np.fmax.reduce(self.history)
        year = self.history[-YEAR_WEEKS:]
        errors = np.concatenate(
            [np.abs(year[step:] - year[:-step]) for step in range(1, len(self.domain.horizons) + 1)]
        )
        counts = np.isfinite(errors).sum(axis=0)
        mean_errors = np.nansum(errors, axis=0) / np.maximum(counts, 1)
        peer_error = np.median(mean_errors[counts > 0]) if counts.any() else 0
        self.flat_errors = np.maximum(np.where(counts > 0, mean_errors, peer_error), self.noise / 2)

    def find_anomalies(self, manual_masks: Sequence[Mask]) -> Iterator[Anomaly]:
        return chain(
            self._find_masked_runs(),
            *(self._find_revised_values(mask) for mask in manual_masks if self.target.name in mask.signals),
            self._find_gaps(),
            self._find_stuck_feeds(),
            self._find_report_jumps(),
            self._find_total_mismatches(),
            self._find_forecast_jumps(),
            self._find_wide_intervals(),
            self._find_narrow_intervals(),
            self._find_low_peaks(),
        )

    def _select_locations(self, is_anomalous: np.ndarray) -> list[int]:
        return np.flatnonzero(is_anomalous & self.is_submitted).tolist()

    def _build_anomaly(
        self, location: int, cause: Cause, distance: float, text: str, weeks: range = range(0)
    ) -> Anomaly:
        severity, label = float(distance / self.flat_errors[location]), self.domain.locations[location].label
        return Anomaly(self.target.name, location, text, cause, severity, weeks, label)

    def _get_quantile(self, level: float) -> np.ndarray:
        """Return `[horizon, location]` at the domain's level that is nearest to `level`."""
        return self.quantiles[..., self.domain.find_nearest_level(level)]

    def _compute_width(self, coverage: float) -> np.ndarray:
        return self._get_quantile((1 + coverage) / 2) - self._get_quantile((1 - coverage) / 2)

    def _compute_peer_growth(self, week: int) -> float:
        """Return the locations' median growth from `week` to the newest, or 1 if there are too few."""
        growth = (self.history[-1] + self.noise) / (self.history[week] + self.noise)
        growth = growth[np.isfinite(growth)]
        return float(np.median(growth)) if len(growth) >= MIN_PEER_COUNT else 1.0

    def _find_masked_runs(self) -> Iterator[Anomaly]:
        """A run has severity 0 if it ended weeks ago and the previous round already had its values."""
        signal, round_, imputed_widths = (
            self.target.name,
            self.view.round,
            self._compute_width(0.5).mean(axis=0),
        )
        is_masked = np.isin(self.masks, list(MASK_DESCRIPTIONS))
        if not is_masked.any():
            return
        published, earlier = (
            archive.panel(round_)[signal]
            for archive in (self.view.archive, self.view.archive.until(round_ - 1))
        )
        for location in self._select_locations(is_masked.any(axis=0)):
            reasons = self.masks[:, location]
            for run in np.split(np.arange(len(reasons)), np.flatnonzero(np.diff(reasons)) + 1):
                if not is_masked[run[0], location]:
                    continue
                values, (cause, description) = published[run, location], MASK_DESCRIPTIONS[reasons[run[0]]]
                distance = 0.0
                is_first_report = np.isnan(earlier[run, location]) & (run > round_ - YEAR_WEEKS)
                is_revised = _is_large_change((values + self.noise) / (earlier[run, location] + self.noise))
                if (is_first_report | is_revised | (run >= round_ - RECENT_WEEKS)).any():
                    level = np.nan_to_num(self.last_values[location])
                    distance = np.fmin(np.abs(values - level).max(), self.records[location])
                if run[-1] >= self.newest_week or run[-1] > self.last_weeks[location]:
                    distance = imputed_widths[location]
                period = " to ".join(
                    dict.fromkeys(str(self.domain.get_week_end(int(w))) for w in run[[0, -1]])
                )
                reported = ", ".join(dict.fromkeys(map(self.format_value, values)))
                text = f"{description} for {period} (reported {reported}), masked as missing."
                yield self._build_anomaly(location, cause, distance, text, range(run[0], run[-1] + 1))

    def _find_revised_values(self, mask: Mask) -> Iterator[Anomaly]:
        """Warn of a report that is used again, if its week is recent or this round has the revision first."""
        signal, round_ = self.target.name, self.view.round
        earlier = self.view.archive.until(round_ - 1).panel(round_)[signal]
        for cell, value in find_revised_values(mask, self.view):
            week, location = (
                self.domain.get_week_index(cell.week),
                self.domain.location_indices[cell.location],
            )
            is_new = week >= round_ - LOOKBACK and earlier[week, location] == np.float32(cell.value)
            is_used = self.is_submitted[location] and np.isfinite(self.view.panel[signal][week, location])
            if is_used and (is_new or week >= round_ - RECENT_WEEKS):
                level = np.nanmedian(self.history[max(week - 2, 0) : week + 3, location])
                yield self._build_anomaly(
                    location,
                    Cause.LIFTED_MASK,
                    abs(value - level) + self.flat_errors[location],
                    f"mask {mask.id} no longer covers {cell.week}, which was revised from "
                    f"{self.format_value(cell.value)} to {self.format_value(value)}.",
                    range(week, week + 1),
                )

    def _find_gaps(self) -> Iterator[Anomaly]:
        widths = self._compute_width(0.5).mean(axis=0)
        for location in self._select_locations(
            np.isnan(self.history[-1]) & (self.masks[self.newest_week] == 0)
        ):
            if np.isnan(self.last_values[location]):
                first_week, text = 0, "it has never reported, so the forecast is imputed."
            else:
                first_week = int(self.last_weeks[location]) + 1
                text = f"it has not reported since {self.domain.get_week_end(first_week - 1)}."
            yield self._build_anomaly(
                location, Cause.GAP, widths[location], text, range(first_week, self.view.round)
            )

    def _find_stuck_feeds(self) -> Iterator[Anomaly]:
        newest, recent = self.history[-1], self.history[-RECENT_WEEKS:]
        weeks = range(self.newest_week + 1 - RECENT_WEEKS, self.newest_week + 1)
        if (peer_level := np.nanmedian(newest)) > self.noise:
            for location in self._select_locations((self.records == 0) & (newest == 0)):
                text = "it has only ever reported 0, unlike other locations."
                yield self._build_anomaly(
                    location, Cause.STUCK_FEED, min(peer_level, self.noise), text, weeks
                )
        if self.target.is_count:
            for location in self._select_locations(
                (newest > 2 * self.noise) & (recent == newest).all(axis=0)
            ):
                text = f"the last {RECENT_WEEKS} weeks all report {self.format_value(newest[location])}."
                yield self._build_anomaly(location, Cause.STUCK_FEED, newest[location] / 2, text, weeks[1:])

    def _find_report_jumps(self) -> Iterator[Anomaly]:
        previous, newest = self.history[-2:]
        growth = self._compute_peer_growth(self.newest_week - 1)
        expected = (previous + self.noise) * growth
        is_jump = _is_large_change((newest + self.noise) / expected) | (
            (newest == 0) & (previous >= self.noise)
        )
        has_peers = np.isfinite(previous + newest).sum() >= MIN_PEER_COUNT
        suffix = f", unlike other locations (typically {growth - 1:+.0%})" if has_peers else ""
        for location in self._select_locations(is_jump):
            values = " to ".join(map(self.format_value, self.history[-2:, location]))
            yield self._build_anomaly(
                location,
                Cause.REPORT_JUMP,
                abs(newest[location] + self.noise - expected[location]),
                f"the newest report went from {values}{suffix}.",
                range(self.newest_week, self.newest_week + 1),
            )

    def _find_total_mismatches(self) -> Iterator[Anomaly]:
        """A total is not checked if one of its parts is missing."""
        if not (self.target.is_count and (self.domain.is_cdc or self.domain.sums_children)):
            return
        newest, parents = self.history[-1], self.domain.parent_indices
        totals = np.bincount(parents[parents >= 0], newest[parents >= 0], len(newest))
        is_parent, differences = np.isin(np.arange(len(newest)), parents), np.abs(newest - totals)
        for location in self._select_locations(
            is_parent & (differences > TOTAL_TOLERANCE * newest + self.noise)
        ):
            yield self._build_anomaly(
                location,
                Cause.TOTAL_MISMATCH,
                differences[location],
                f"the newest report is {self.format_value(newest[location])}, "
                f"but its parts add up to {self.format_value(totals[location])}.",
                range(self.newest_week, self.newest_week + 1),
            )

    def _find_forecast_jumps(self) -> Iterator[Anomaly]:
        """Over a gap, the median is compared with the last report times the other locations' growth."""
        medians, (weeks, week_indices) = (
            self._get_quantile(0.5)[0],
            np.unique(self.last_weeks, return_inverse=True),
        )
        growth = np.array([self._compute_peer_growth(week) for week in weeks])[week_indices]
        shifted, last = medians + self.noise, self.last_values + self.noise
        is_jump = _is_large_change(shifted / last) & _is_large_change(shifted / (last * growth))
        for location in self._select_locations(is_jump):
            yield self._build_anomaly(
                location,
                Cause.FORECAST_JUMP,
                abs(shifted[location] - last[location]),
                f"the median for horizon {self.domain.horizons[0]} is "
                f"{self.format_value(medians[location])}, "
                f"against a newest report of {self.format_value(self.last_values[location])}.",
            )

    def _find_wide_intervals(self) -> Iterator[Anomaly]:
        """A series is held to its own record only if it has a year of reports, else to the signal's."""
        tails = self.quantiles[..., -1].max(axis=0)
        has_year = np.isfinite(self.history).sum(axis=0) >= YEAR_WEEKS
        records = np.where(has_year, self.records, np.nanmax(self.records))
        is_high = tails > MAX_TAIL_RATIO * (records + self.noise)
        for location in self._select_locations(is_high):
            yield self._build_anomaly(
                location,
                Cause.WIDE_INTERVAL,
                2 * (1 - self.domain.levels[-1]) * tails[location] + self.flat_errors[location],
                f"the {self.domain.levels[-1]} quantile reaches {self.format_value(tails[location])}, "
                f"against a record of {self.format_value(records[location])}.",
            )
        levels = np.fmax.reduce(self.history[-RECENT_WEEKS:])
        for (step, coverage), max_ratio in MAX_WIDTH_RATIOS.items():
            widths = self._compute_width(coverage)[step]
            is_wide = ~is_high & (widths > max_ratio * (levels + self.noise))
            for location in self._select_locations(is_wide):
                yield self._build_anomaly(
                    location,
                    Cause.WIDE_INTERVAL,
                    (1 - coverage) * widths[location],
                    f"{self._describe_interval(location, coverage, step)}, "
                    f"against recent reports of at most {self.format_value(levels[location])}.",
                )

    def _find_narrow_intervals(self) -> Iterator[Anomaly]:
        changes = np.median(np.abs(np.diff(self.history[-RECENT_WEEKS:], axis=0)), axis=0)
        is_narrow = self._compute_width(0.9)[0] < MIN_WIDTH_RATIO * changes - self.target.resolution
        for location in self._select_locations(is_narrow):
            yield self._build_anomaly(
                location,
                Cause.NARROW_INTERVAL,
                changes[location],
                f"{self._describe_interval(location, 0.9)}, "
                f"although reports have moved by {self.format_value(changes[location])} a week.",
            )

    def _describe_interval(self, location: int, coverage: float, step: int = 0) -> str:
        lower, upper = (self.domain.find_nearest_level((1 + sign * coverage) / 2) for sign in (-1, 1))
        bounds = " to ".join(map(self.format_value, self.quantiles[step, location, [lower, upper]]))
        coverage = self.domain.levels[upper] - self.domain.levels[lower]
        return f"the {coverage:.0%} interval for horizon {self.domain.horizons[step]} is {bounds}"

    def _find_low_peaks(self) -> Iterator[Anomaly]:
        if self.forecast.flu_season is None or self.target.name != "flu_admissions":
            return
        season = self.domain.get_round_season(self.view.reference_date)
        weeks = np.array(get_default_peak_weeks(season))
        highest = np.fmax.reduce(self.history[weeks[weeks <= self.newest_week]], initial=0)
        trajectories = self.forecast.flu_season[:, weeks - get_season_weeks(season).start]
        medians = np.median(compute_peak_sizes(trajectories), axis=0)
        for location in self._select_locations(medians < (1 - PEAK_TOLERANCE) * highest - self.noise):
            yield self._build_anomaly(
                location,
                Cause.LOW_PEAK,
                highest[location] - medians[location] + self.flat_errors[location],
                f"the median peak size is {self.format_value(medians[location])}, "
                f"but {self.format_value(highest[location])} was already reported.",
            )


def _is_large_change(ratios: np.ndarray) -> np.ndarray:
    return (ratios > MAX_CHANGE_RATIO) | (ratios < 1 / MAX_CHANGE_RATIO)
