"""The adaptive chain's estimates for weeks without a report."""

import numpy as np

from tapestry_models.data.panel import REPORT_AGES, Reports
from tapestry_models.notes import add_note
from tapestry_models.places import US
from tapestry_models.signals import ADMISSIONS, get_pathogen

PROXIES = {"flu": "flu_outpatient_claims", "covid": "covid_outpatient_claims", "rsv": "rsv_ed"}
MAX_GAP_WEEKS = 12
MAX_WEEKLY_GROWTH = 0.35
MEDIAN_VALUES = 104
DAMPING_WEEKS = 4


def get_offset(target: str) -> float:
    """Return the offset that is added to values of `target` before taking ratios."""
    return 1.0 if target in ADMISSIONS else 0.0


def bridge_gaps(reports: Reports, target: str, origin: int, missing: np.ndarray) -> np.ndarray:
    """Return estimates `[age, location]` for `missing` cells; NaN elsewhere or without an earlier report."""
    estimates = np.full(missing.shape, np.nan)
    visible, offset = _get_latest_reports(reports, target, origin), get_offset(target)
    proxy = _get_latest_reports(reports, PROXIES[get_pathogen(target)], origin)[:, US]
    latest = np.maximum.accumulate(np.where(np.isfinite(visible), np.arange(origin + 1)[:, None], -1))
    for age in np.flatnonzero(missing.any(axis=1)).tolist():
        week = origin - age
        for last in np.unique(latest[week][missing[age] & (latest[week] >= 0)]):
            locations = np.flatnonzero(missing[age] & (latest[week] == last))
            if week - last > MAX_GAP_WEEKS:
                estimates[age, locations] = [
                    _compute_recent_median(visible[:week, location]) for location in locations
                ]
            else:
                growth = _estimate_log_growth(target, proxy, visible[:, US] + offset, last, week)
                estimates[age, locations] = (visible[last, locations] + offset) * np.exp(growth) - offset
    return estimates


def _get_latest_reports(reports: Reports, signal: str, origin: int) -> np.ndarray:
    """Return each week's latest report `[week, location]` as of `origin`."""
    weeks = np.arange(origin + 1)
    return reports[signal][weeks, np.minimum(origin - weeks, REPORT_AGES - 1)]


def _estimate_log_growth(target: str, proxy: np.ndarray, national: np.ndarray, last: int, week: int) -> float:
    """Estimate log growth from `last` to `week`.

    Uses the proxy, else its growth a year earlier (RSV only), else the damped national trend.
    """
    gap = week - last
    if np.isnan(proxy).all():
        add_note(f"The chain bridges gaps without {PROXIES[get_pathogen(target)]}, which the data lacks.")
    growth = (
        _compute_log_ratio(proxy[week - 1 : week + 1], proxy[last - 1 : last + 1])
        if proxy[week] > 0
        else None
    )
    if growth is None and get_pathogen(target) == "rsv":
        growth = _compute_log_ratio(proxy[week - 53 : week - 50], proxy[last - 53 : last - 50])
    if growth is None:
        growth = (
            _compute_log_slope(national[last - 2 : last + 1])
            * DAMPING_WEEKS
            * -np.expm1(-gap / DAMPING_WEEKS)
        )
    return float(np.clip(growth, -MAX_WEEKLY_GROWTH * gap, MAX_WEEKLY_GROWTH * gap))


def _compute_log_ratio(later: np.ndarray, earlier: np.ndarray) -> float | None:
    """Return the log ratio of the two means, or None unless both arrays have a positive value."""
    if not ((later > 0).any() and (earlier > 0).any()):
        return None
    return float(np.log(np.nanmean(later) / np.nanmean(earlier)))


def _compute_log_slope(values: np.ndarray) -> float:
    """Return the least-squares log slope of up to three weekly values, which uses only the endpoints."""
    weeks = np.flatnonzero(values > 0)
    if len(weeks) < 2:
        return 0.0
    slope = np.log(values[weeks[-1]] / values[weeks[0]]) / (weeks[-1] - weeks[0])
    return float(np.clip(slope, -MAX_WEEKLY_GROWTH, MAX_WEEKLY_GROWTH))


def _compute_recent_median(series: np.ndarray) -> float:
    return float(np.median(series[np.isfinite(series)][-MEDIAN_VALUES:]))
