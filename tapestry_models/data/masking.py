"""Detect invalid target reports, outliers and feeds stuck at zero, so that forecasters treat them as missing.

Every function reads only the arrays that it is given, so a mask depends on nothing released later.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tapestry_models.data.domain import UNIT_MAXIMA, Target
from tapestry_models.data.hierarchy import MIN_PEER_COUNT, Hierarchy
from tapestry_models.data.panel import Panel, Reports
from tapestry_models.data.statistics import compute_median, estimate_event_exposure, shift_weeks
from tapestry_models.places import STATES

MAX_ADMISSIONS_PER_PERSON, MAX_ED_SHARE = 0.02, 0.5  # In `cdc`: far above the record of any pathogen.

OUTLIER_RATIO = 4  # Against the adjacent weeks, after removing the peers' common growth.
TOTAL_OUTLIER_RATIO = 2  # A parent of most peers, such as the US, follows their common growth closely.
MIN_TOTAL_CHILDREN = 26  # The reporting children that `TOTAL_OUTLIER_RATIO` requires.
NOISE_EVENTS = 5  # Added to the smaller side of a ratio, so that counting noise is no outlier.
NOISE_RATE = 0.05  # In `cdc`, replaces it where larger, as admissions per 100,000 or percent of visits.
MAX_OUTLIER_WEEKS = 3  # A longer run is a change of level.
STUCK_EVENTS = 15  # Zeros are invalid once their expected events above `TRUE_ZERO_EVENTS` add up to this.
TRUE_ZERO_EVENTS = 3  # Below this expectation, Poisson noise gives a zero in over 5% of weeks.
COARSE_STEP_UNITS = (
    10  # Some releases round to this multiple of the resolution: shares to a tenth of a percent.
)
MAX_TOTAL_ERROR = 0.05  # The share of a parent's value that masked children may distort.


class MaskReason(IntEnum):
    VALID = 0
    OUTLIER = 1
    STUCK_AT_ZERO = 2
    DISTORTED_TOTAL = 3
    MANUAL = 4  # Only in the view that a round is reviewed with.


type Masks = Mapping[str, np.ndarray]  # A `MaskReason` per `[week, location]`, by target.


class _Scales(NamedTuple):
    """One target's arrays `[location]`. All but `exposure` are in events."""

    exposure: np.ndarray  # Events per unit.
    size: np.ndarray  # Proportional to the usual level.
    noise: np.ndarray
    maximum: np.ndarray


def detect_invalid_reports(panel: Panel) -> Masks:
    """Return the mask of each target in `panel` that has an invalid value.

    The targets of one unit are treated as one feed.
    """
    masks: dict[str, np.ndarray] = {}
    reported = [target for target in panel.domain.targets if panel.has(target.name)]
    for unit in dict.fromkeys(target.unit for target in reported):
        targets = [target for target in reported if target.unit == unit]
        values = np.stack([panel[target.name] for target in targets])
        is_reported = np.isfinite(values).any(axis=0)
        first_week = int(is_reported.any(axis=1).argmax())
        reasons = np.zeros(values.shape, np.int8)
        reasons[:, first_week:] = _classify_reports(
            values[:, first_week:].astype(float),
            targets[0],
            [_estimate_scales(panel, target, first_week) for target in targets],
            Hierarchy(panel.domain, is_reported.any(axis=0)),
        )
        masks |= {target.name: mask for target, mask in zip(targets, reasons, strict=True) if mask.any()}
    return masks


def mask_panel(panel: Panel, masks: Masks) -> Panel:
    """Return `panel` with NaN in each masked cell."""
    return panel.replace({target: _mask_cells(panel[target], mask) for target, mask in masks.items()})


def mask_reports(reports: Reports, panel: Panel, masks: Masks) -> Reports:
    """Return `reports` without masked weeks, or the zeros and high outliers that `panel` has corrected."""
    series = {}
    for target in panel.domain.target_names:
        if panel.has(target):
            exposure = estimate_event_exposure(panel, target)
            invalid = detect_corrected_reports(reports[target] * exposure, panel[target][:, None] * exposure)
            if target in masks:
                invalid |= masks[target][:, None] > 0
            series[target] = _mask_cells(reports[target], invalid)
    return Reports({**reports.series, **series}, reports.weeks, reports.domain)


def detect_corrected_reports(early: np.ndarray, latest: np.ndarray) -> np.ndarray:
    """Detect the zeros and high outliers among `early` events that `latest` events have replaced."""
    return ((early == 0) & (latest >= STUCK_EVENTS)) | (early > OUTLIER_RATIO * (latest + NOISE_EVENTS))


def mask_rate_outliers(
    rates: np.ndarray, exposure: np.ndarray, peers: np.ndarray | slice = STATES
) -> np.ndarray:
    """Return auxiliary `rates[week, location]` without outliers. `exposure` is events per unit.

    `peers` indexes the locations whose common growth is removed first.
    """
    outliers, _ = _detect_outliers(rates * exposure, peers, NOISE_RATE * exposure, OUTLIER_RATIO)
    return _mask_cells(rates, outliers)


def _mask_cells(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask, np.float32("nan"), values)


def _estimate_scales(panel: Panel, target: Target, first_week: int) -> _Scales:
    exposure = estimate_event_exposure(panel, target.name)
    if not panel.domain.is_cdc:
        values = panel[target.name][first_week:]
        level = compute_median(np.where(values > 0, values, np.nan).T)
        return _Scales(
            exposure, level * exposure, np.zeros_like(exposure), UNIT_MAXIMA[target.unit] * exposure
        )
    if target.is_count:
        people = panel.domain.populations
        return _Scales(exposure, people, NOISE_RATE * people / 100_000, MAX_ADMISSIONS_PER_PERSON * people)
    return _Scales(exposure, exposure, NOISE_RATE * exposure / 100, MAX_ED_SHARE * exposure)


def _classify_reports(
    values: np.ndarray, target: Target, scales: list[_Scales], hierarchy: Hierarchy
) -> np.ndarray:
    """Return mask reasons for `values[target, week, location]`, which all have the unit of `target`."""
    exposure, size, noise, maximum = np.stack(scales, axis=1)[:, :, None]
    peers, parents = hierarchy.peers, hierarchy.parents
    events = values * exposure
    out_of_range = (values < 0) | (events > maximum)
    events[out_of_range] = np.nan
    reasons = np.where(out_of_range, MaskReason.OUTLIER, MaskReason.VALID)
    peer_estimates = np.stack([_estimate_from_peers(*pair, peers) for pair in zip(events, size, strict=True)])
    rounding = _detect_rounding_step(values, target) * exposure
    stuck = _detect_stuck_zeros(events, peer_estimates, rounding)
    has_no_positive_peer = ~(events[..., peers] > 0).any(axis=-1, keepdims=True)
    stuck |= (events == 0) & has_no_positive_peer & stuck[..., parents].any(axis=-1, keepdims=True)
    reasons[stuck], events[stuck] = MaskReason.STUCK_AT_ZERO, np.nan
    for index, series in enumerate(events):
        child_counts = hierarchy.sum_children(np.isfinite(series))
        is_total = (child_counts >= MIN_TOTAL_CHILDREN) & (child_counts > len(peers) / 2)
        ratio = np.full(series.shape, OUTLIER_RATIO, np.int8)
        ratio[:, parents] = np.where(is_total, TOTAL_OUTLIER_RATIO, OUTLIER_RATIO)
        outliers, estimate = _detect_outliers(
            series, peers, np.maximum(noise[index], rounding[index]), ratio, peer_estimates[index]
        )
        reasons[index, outliers] = MaskReason.OUTLIER
        estimate = np.where(np.isnan(estimate), peer_estimates[index], estimate) / exposure[index]
        is_above_noise = np.abs(values[index] - estimate) * exposure[index] > noise[index]
        while (  # One pass per level of the hierarchy.
            distorted := is_above_noise
            & _detect_distorted_totals(values[index], estimate, reasons[index] > 0, target, hierarchy)
        ).any():
            reasons[index, distorted] = MaskReason.DISTORTED_TOTAL
    return reasons


def _estimate_from_peers(events: np.ndarray, size: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """Return events `[week, location]` at the median peer's rate, times each location's median ratio."""
    expected = compute_median((events / size)[:, peers], MIN_PEER_COUNT)[:, None] * size
    usable = (events > 0) & (expected >= TRUE_ZERO_EVENTS)
    ratios = np.divide(events, expected, out=np.full_like(events, np.nan), where=usable)
    return expected * compute_median(ratios.T)


def _detect_rounding_step(values: np.ndarray, target: Target) -> np.ndarray:
    """Return `[target, week, 1]`: the coarse step if most positive `values` are its multiples, or 0."""
    if target.is_count:
        return np.zeros((*values.shape[:2], 1))
    step = COARSE_STEP_UNITS * target.resolution
    steps = values / step
    is_multiple = (values > 0) & (np.abs(steps - steps.round()) < 1e-3)
    return step * (2 * is_multiple.sum(axis=-1) > (values > 0).sum(axis=-1))[..., None]


def _detect_stuck_zeros(events: np.ndarray, peer_estimates: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """Detect runs of zeros in `events[target, week, location]` that peers or preceding reports contradict.

    Where all of a location's targets are zero at once, their expectations add up. A run's first weeks stay
    valid for as long as a true zero was likely. `rounding` is the events in one step of the published values.
    """
    zero, positive = events == 0, events > 0
    weeks = np.arange(events.shape[1])[:, None]
    last_positive = np.maximum.accumulate(np.where(positive, weeks, 0), axis=1)
    # The smaller of two reports, so that a high outlier does not invalidate the zeros after it.
    level = np.fmin(events, shift_weeks(events.swapaxes(0, 1), 1).swapaxes(0, 1))
    preceding = np.take_along_axis(level, last_positive, axis=1) * (weeks - last_positive <= 2)
    all_zero = zero & ~positive.any(axis=0)
    # A fraction of the peers' estimate, because a location's season may lead or lag theirs.
    expected = np.fmax(peer_estimates * np.where(all_zero, 0.5, 0.25), preceding)
    expected = np.where(zero, np.fmax(expected - 2 * rounding, 0), 0)
    expected = np.where(all_zero, expected.sum(axis=0), expected)
    evidence = np.maximum(expected - TRUE_ZERO_EVENTS, 0)
    stuck = np.zeros_like(zero)
    for target, location in np.argwhere(evidence.sum(axis=1) >= STUCK_EVENTS):
        run_ids, weekly_evidence = last_positive[target, :, location], evidence[target, :, location]
        for run_id in np.flatnonzero(np.bincount(run_ids, weekly_evidence) >= STUCK_EVENTS):
            run_weeks = np.flatnonzero((run_ids == run_id) & zero[target, :, location])
            stuck[target, run_weeks, location] = weekly_evidence[run_weeks].cumsum() > 0
    return stuck


def _compute_common_trend(events: np.ndarray, peers: np.ndarray | slice) -> np.ndarray:
    """Return the cumulative median growth of `peers`, `[week, 1]`, ignoring jumps of a whole release."""
    logs = np.log(events[:, peers] + 1)
    growth = np.nan_to_num(compute_median(logs - shift_weeks(logs, 1), MIN_PEER_COUNT))
    return np.exp(np.where(np.abs(growth) > np.log(OUTLIER_RATIO), 0, growth).cumsum())[:, None]


def _detect_outliers(
    events: np.ndarray,
    peers: np.ndarray | slice,
    noise: np.ndarray,
    ratio: float | np.ndarray,
    peer_estimate: np.ndarray | float = np.nan,
) -> tuple[np.ndarray, np.ndarray]:
    """Detect short runs in `events[week, location]` that are `ratio` times above or below both sides.

    Also returns an estimate of each week from the weeks before it. A jump toward `peer_estimate` is a feed's
    recovery, not an outlier.
    """
    trend = _compute_common_trend(events, peers)
    tolerance = np.maximum(noise, NOISE_EVENTS) / trend
    outliers = np.zeros(events.shape, bool)
    for length in range(1, MAX_OUTLIER_WEEKS + 1):
        detrended = np.where(outliers, np.nan, events) / trend
        before, after = _get_adjacent_reports(detrended, 1), _get_adjacent_reports(detrended, -1)
        adjacent = np.concatenate([before, [shift_weeks(side, 1 - length) for side in after]])
        run = np.stack([shift_weeks(detrended, -offset) for offset in range(length)])
        high = run.min(axis=0) > ratio * (np.fmax.reduce(adjacent) + tolerance)
        low = np.fmin.reduce(adjacent) > ratio * (run.max(axis=0) + tolerance)
        starts = (high & ~(events < 1.5 * peer_estimate)) | (low & ~(1.5 * events > peer_estimate))
        for offset in range(length):
            outliers |= np.roll(starts, offset, axis=0)
    return outliers, _get_adjacent_reports(np.where(outliers, np.nan, events) / trend, 1)[0] * trend


def _get_adjacent_reports(values: np.ndarray, direction: int) -> np.ndarray:
    """Return the two nearest reports `[2, week, location]` up to four weeks before (1) or after (-1)."""
    nearest, second = np.full((2, *values.shape), np.nan, values.dtype)
    for lag in range(4, 0, -1):
        shifted = shift_weeks(values, direction * lag)
        reported = ~np.isnan(shifted)
        np.copyto(second, nearest, where=reported)
        np.copyto(nearest, shifted, where=reported)
    return np.stack([nearest, second])


def _detect_distorted_totals(
    values: np.ndarray, estimates: np.ndarray, masked: np.ndarray, target: Target, hierarchy: Hierarchy
) -> np.ndarray:
    """Detect parents' values that include the errors of masked children. All arrays are `[week, location]`.

    A parent is the sum of its children's counts, or else their mean weighted by population.
    """
    parents, shares = hierarchy.parents, hierarchy.shares
    weights = 1.0 if target.is_count else shares
    error = hierarchy.sum_children(np.where(masked, np.nan_to_num(values - estimates), 0), weights)
    corrected = np.where(masked, estimates, values)
    coverage = hierarchy.sum_children(np.isfinite(corrected), shares)
    from_children = hierarchy.sum_children(np.nan_to_num(corrected), weights) / np.maximum(coverage, 0.5)
    excess = values[:, parents] - np.where(coverage > 0.5, from_children, estimates[:, parents])
    distorted = np.zeros_like(masked)
    distorted[:, parents] = (np.abs(excess - error) < np.abs(excess)) & (
        np.abs(error) > MAX_TOTAL_ERROR * values[:, parents]
    )
    return distorted & ~masked
