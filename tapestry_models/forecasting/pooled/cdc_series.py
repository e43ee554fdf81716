"""The series of the domain `cdc`: its targets, and the long history that extends them."""

from dataclasses import replace
from datetime import date
from functools import partial, reduce

import numpy as np

from tapestry_models.data.masking import mask_rate_outliers
from tapestry_models.data.panel import Panel
from tapestry_models.data.rates import ED_VISITS_PER_PERCENT, POPULATION_100K, get_native_units
from tapestry_models.forecasting.pooled.holidays import EMERGENCY_EFFECTS
from tapestry_models.forecasting.pooled.layout import CDC_LAYOUT
from tapestry_models.forecasting.pooled.series import (
    Series,
    TargetSeries,
    estimate_holiday_factors,
    extend_from_guide,
    mask_pandemic,
)
from tapestry_models.notes import add_note
from tapestry_models.signals import ED_SHARES, get_pathogen
from tapestry_models.weeks import get_week_index

CATCHMENT_100K = np.where(CDC_LAYOUT.is_total, 300, 20).astype(np.float32)  # A hospital network's, roughly.
HOSPITAL_NETWORKS = {"flu": "flusurv_rate", "covid": "covidnet_rate", "rsv": "rsvnet_rate"}
# The peak assumed with no history at all: admissions per 100,000, and percent of ED visits.
PRIOR_PEAK = {"flu": (6.0, 5.0), "covid": (6.0, 2.5), "rsv": (3.0, 1.0)}
_VOLUNTARY_WEEKS_2024 = range(get_week_index(date(2024, 5, 4)), get_week_index(date(2024, 11, 9)))
VOLUNTARY_REPORTING_WEEKS = {
    "flu_admissions": _VOLUNTARY_WEEKS_2024,
    "covid_admissions": _VOLUNTARY_WEEKS_2024,
    "rsv_admissions": range(get_week_index(date(2023, 10, 1)), _VOLUNTARY_WEEKS_2024.stop),
}


def build_pathogen_series(panel: Panel, pathogen: str) -> tuple[TargetSeries, TargetSeries]:
    """Return a pathogen's admissions and ED share, each with the other as its companion."""
    network, outpatients = _get_network_rates(panel, pathogen), _compute_outpatient_rates(panel, pathogen)
    targets = f"{pathogen}_admissions", f"{pathogen}_ed"
    (admissions, admission_factors), (visits, visit_factors) = (
        remove_holiday_effects(_compute_target_rates(panel, target), related)
        for target, related in zip(targets, (network, outpatients), strict=True)
    )
    guides = [
        remove_holiday_effects(guide)[0] for guide in (outpatients, network) if np.isfinite(guide).any()
    ]
    locations = np.arange(len(CDC_LAYOUT))
    admission_series = _build_series(pathogen, True, admissions, POPULATION_100K, visits, *guides)
    visit_series = _build_series(pathogen, False, visits, ED_VISITS_PER_PERCENT, admissions, *guides)
    return (
        TargetSeries(
            replace(admission_series, companion=visits),
            locations,
            get_native_units(targets[0]),
            admission_factors,
        ),
        TargetSeries(
            replace(visit_series, companion=admissions),
            locations,
            get_native_units(targets[1]),
            visit_factors,
        ),
    )


def build_long_history(panel: Panel, pathogen: str) -> tuple[Series, Series]:
    """Return the series of the pathogen's hospital network and of its outpatient proxy."""
    network = remove_holiday_effects(_get_network_rates(panel, pathogen))[0]
    outpatients = remove_holiday_effects(_compute_outpatient_rates(panel, pathogen))[0]
    return (
        _build_series(pathogen, True, network, CATCHMENT_100K, network),
        replace(
            _build_series(pathogen, False, outpatients, ED_VISITS_PER_PERCENT, outpatients), is_proxy=True
        ),
    )


def _build_series(
    pathogen: str, is_count: bool, rates: np.ndarray, exposure: np.ndarray, *guides: np.ndarray
) -> Series:
    extended = reduce(partial(extend_from_guide, CDC_LAYOUT), guides, rates)
    return Series(
        pathogen,
        is_count,
        CDC_LAYOUT,
        rates,
        exposure,
        extended,
        prior_peak=PRIOR_PEAK[pathogen][not is_count],
    )


def remove_holiday_effects(rates: np.ndarray, *related_rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `rates` divided by the national holiday factors, and those factors."""
    factors = estimate_holiday_factors(CDC_LAYOUT, (rates, *related_rates), EMERGENCY_EFFECTS)
    return rates / factors[: len(rates)], factors


def _compute_target_rates(panel: Panel, target: str) -> np.ndarray:
    """Return the target's rates. Voluntary reports undercount, so are masked once mandatory ones exist."""
    rates = panel[target] / get_native_units(target)
    voluntary = VOLUNTARY_REPORTING_WEEKS.get(target)
    if voluntary and np.isfinite(rates[voluntary.stop :]).any():
        rates[voluntary.start : voluntary.stop] = np.nan
    return mask_pandemic(rates, get_pathogen(target))


def _get_network_rates(panel: Panel, pathogen: str) -> np.ndarray:
    return _mask_invalid_rates(panel[HOSPITAL_NETWORKS[pathogen]], pathogen, CATCHMENT_100K)


def _compute_outpatient_rates(panel: Panel, pathogen: str) -> np.ndarray:
    """Return ILI × test positivity, scaled to about flu's ED share; NaN for other pathogens."""
    if pathogen != "flu":
        return np.full((panel.weeks, len(POPULATION_100K)), np.nan, np.float32)
    return _mask_invalid_rates(
        0.03 * panel["ili_percent"] * panel["flu_positivity"], pathogen, ED_VISITS_PER_PERCENT
    )


def _mask_invalid_rates(rates: np.ndarray, pathogen: str, exposure: np.ndarray) -> np.ndarray:
    """Return a copy of `rates` with outliers, out-of-range values and pandemic weeks masked."""
    in_range = np.where((rates >= 0) & (rates <= 1e5), rates, np.float32("nan"))
    return mask_pandemic(mask_rate_outliers(in_range, exposure), pathogen)


def note_missing_sources(panel: Panel) -> None:
    if not (panel.has("ili_percent") and panel.has("flu_positivity")):
        add_note("Ingest ILINet and test positivity to give the pooled forecaster flu seasons back to 2010.")
    if not any(panel.has(signal) for signal in HOSPITAL_NETWORKS.values()):
        add_note(
            "Ingest FluSurv-NET, RSV-NET and COVID-NET to give the pooled forecaster more hospital seasons."
        )
    if not any(panel.has(signal) for signal in ED_SHARES):
        add_note("Some rounds had no ED shares, which the pooled forecaster uses to lead admissions.")
