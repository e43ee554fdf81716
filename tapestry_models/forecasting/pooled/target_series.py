"""A domain's targets as series. Outside `cdc`, every scale is estimated from the target's own values."""

from dataclasses import replace

import numpy as np

from tapestry_models.data.domain import Target
from tapestry_models.data.panel import Panel
from tapestry_models.data.statistics import compute_median, estimate_event_exposure
from tapestry_models.forecasting.pooled.cdc_series import build_pathogen_series
from tapestry_models.forecasting.pooled.gaps import WEEKS_PER_YEAR, divide_or_nan, take_weeks
from tapestry_models.forecasting.pooled.holidays import EMERGENCY_EFFECTS, estimate_local_effects
from tapestry_models.forecasting.pooled.layout import build_layout
from tapestry_models.forecasting.pooled.series import (
    Series,
    TargetSeries,
    estimate_holiday_factors,
    extend_from_guide,
    get_year_start,
    mask_pandemic,
)
from tapestry_models.signals import PATHOGENS

SCALE_HALF_LIFE_WEEKS = 52
MAX_MEDIAN_MULTIPLE = 30  # Caps a value's effect on its location's scale.
DEFAULT_PEAK_EVENTS = 100  # Behind a rate that has too few values to estimate its noise.
MAX_PEAK_MULTIPLE, MIN_COMPARED_YEARS = 8, 4
MIN_PEAK_STEPS = 3  # The smallest scale, in steps of the target's resolution.


def build_target_series(panel: Panel) -> dict[str, TargetSeries]:
    """Return the series of each target. Outside `cdc`, a target or location with no value is left out."""
    domain = panel.domain
    if domain.is_cdc:
        admissions, visits = zip(*(build_pathogen_series(panel, name) for name in PATHOGENS), strict=True)
        return dict(zip(domain.target_names, admissions + visits, strict=True))
    targets = [target for target in domain.targets if panel.has(target.name)]
    built = {target.name: _build_series(panel, target) for target in targets}
    for target in targets:
        if companions := [
            other for other in targets if other != target and other.pathogen == target.pathogen
        ]:
            built[target.name] = _add_companion(built[target.name], built[companions[0].name])
    return built


def get_target_pathogen(target: Target) -> str:
    return target.pathogen if target.pathogen in PATHOGENS else "other"


def _build_series(panel: Panel, target: Target) -> TargetSeries:
    pathogen, is_reported = get_target_pathogen(target), np.isfinite(panel[target.name])
    start, locations = (
        get_year_start(int(is_reported.any(axis=1).argmax())),
        np.flatnonzero(is_reported.any(axis=0)),
    )
    values = mask_pandemic(np.maximum(panel[target.name][start:, locations], 0), pathogen, start)
    _mask_outlying_season(values, target.resolution)
    units = np.fmax(_estimate_scales(values), MIN_PEAK_STEPS * target.resolution)
    events = 1 if target.is_count else estimate_event_exposure(panel, target.name)[locations]
    exposure = np.nan_to_num(units * events, nan=DEFAULT_PEAK_EVENTS).astype(np.float32)
    layout = build_layout(panel.domain, locations, exposure)
    prior = EMERGENCY_EFFECTS * (target.unit in ("percent", "proportion"))
    factors = estimate_holiday_factors(layout, [values / units], prior, start)
    weeks = range(start, start + len(factors))
    factors = factors * np.exp(estimate_local_effects(values / factors[: len(values)], weeks))
    rates = values / units / factors[: len(values)]
    extended = extend_from_guide(layout, rates, rates)
    series = Series(pathogen, target.is_count, layout, rates, exposure, extended, start=start)
    return TargetSeries(series, locations, units, factors)


def _mask_outlying_season(values: np.ndarray, resolution: float) -> None:
    """Mask, in place, the values of an earlier year that far exceed the peak of every other year."""
    starts = np.arange(0, len(values), WEEKS_PER_YEAR).astype(int)
    peaks = np.sort(np.nan_to_num(np.fmax.reduceat(values, starts), nan=-1), axis=0)
    if len(peaks) >= MIN_COMPARED_YEARS:
        limit = MAX_PEAK_MULTIPLE * (peaks[-2] + MIN_PEAK_STEPS * resolution)
        earlier = values[: starts[-1]]
        earlier[(earlier > limit) & (peaks[-MIN_COMPARED_YEARS] >= 0)] = np.nan


def _add_companion(target: TargetSeries, other: TargetSeries) -> TargetSeries:
    series = target.series
    _, columns, other_columns = np.intersect1d(target.locations, other.locations, return_indices=True)
    rows = np.arange(len(series.rates)) + series.start - other.series.start
    companion = np.full_like(series.rates, np.nan)
    companion[:, columns] = take_weeks(other.series.rates[:, other_columns], rows)
    return target._replace(series=replace(series, companion=companion))


def _estimate_scales(values: np.ndarray) -> np.ndarray:
    """Fit `values[week, location]` as a scale per location times a common curve whose maximum is 1."""
    values = values[np.isfinite(values).any(axis=1).argmax() :]
    cap = MAX_MEDIAN_MULTIPLE * compute_median(np.where(values > 0, values, np.nan).T)
    is_reported, values = np.isfinite(values), np.nan_to_num(np.where(values > cap, cap, values))
    weights = is_reported * 0.5 ** (np.arange(len(values))[::-1, None] / SCALE_HALF_LIFE_WEEKS)
    scales = divide_or_nan((weights * values).sum(axis=0), weights.sum(axis=0))
    for _ in range(2):
        is_used = is_reported & (scales > 0)
        curve = np.nan_to_num(divide_or_nan(values, scales)).sum(axis=1) / np.maximum(is_used.sum(axis=1), 1)
        curve /= max(curve.max(), 1e-9)
        scales = divide_or_nan((weights * values).sum(axis=0), curve @ weights)
    return scales.astype(np.float32)
