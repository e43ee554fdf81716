"""The adaptive chain: multiplies each report by the recent median growth of reports of the same age.

It reads only the reports that were archived by the origin.
"""

import numpy as np

from tapestry_models.data.panel import REPORT_AGES, Reports
from tapestry_models.notes import add_note
from tapestry_models.nowcasting.gaps import bridge_gaps, get_offset
from tapestry_models.nowcasting.revisions import pair_reports
from tapestry_models.places import LOCATIONS, STATES, US
from tapestry_models.recipes.reporting import Correction, covers_signal
from tapestry_models.reporting.timing import WEEKS_PER_YEAR
from tapestry_models.signals import ADMISSIONS, TARGETS, unit_of

CHAIN_AGES = 8
ARCHIVE_WEEKS = 104
MIN_PAIRS = 4
MIN_STATES = 3
POOLING_WEEKS = 4


def correct_reports(
    correction: Correction, reports: Reports, histories: np.ndarray, origins: np.ndarray
) -> np.ndarray:
    """Return a corrected copy of `histories[episode, signal, age, location]`, whose targets come first.

    An input without a report, such as a settled stand-in, is kept. Gaps are filled at any strength above 0.
    """
    corrected = histories.copy()
    for index, target in enumerate(TARGETS):
        if not (covers_signal(correction.signals, target) and correction.strength):
            continue
        unit, reported = unit_of(target), reports.histories([target], origins)[:, 0, :CHAIN_AGES]
        for history, report, origin in zip(corrected[:, index, :CHAIN_AGES], reported, origins, strict=True):
            estimate = estimate_settled_values(reports, target, int(origin))
            scaled = estimate
            if correction.strength != 1:
                scaled = (report + unit) * ((estimate + unit) / (report + unit)) ** correction.strength - unit
            scaled = scaled.clip(0, None if target in ADMISSIONS else 1)
            history[:] = np.where(np.isfinite(report), scaled, np.where(np.isnan(history), estimate, history))
    return corrected


def estimate_settled_values(reports: Reports, target: str, origin: int) -> np.ndarray:
    """Return estimates `[age, location]` for the eight newest weeks; NaN if a location never reported."""
    offset, unit = get_offset(target), unit_of(target)
    report = reports.histories([target], np.array([origin]))[0, 0, :CHAIN_AGES]
    estimate = (report + offset) * compute_growth_factors(reports[target], origin, offset, target) - offset
    estimate = np.round(estimate / unit) * unit
    estimate = np.where(np.isnan(report), bridge_gaps(reports, target, origin, np.isnan(report)), estimate)
    return estimate.clip(0, None if target in ADMISSIONS else 1).astype(np.float32)


def compute_growth_factors(archive: np.ndarray, origin: int, offset: float, target: str) -> np.ndarray:
    """Return the product `[age, location]` of the remaining age-to-age factors.

    `archive` is `[week, age, location]`.
    """
    product = np.ones((CHAIN_AGES, len(LOCATIONS)))
    weeks = np.arange(max(origin - CHAIN_AGES - ARCHIVE_WEEKS + 1, 0), min(origin, len(archive)))
    estimated = False
    for step in range(REPORT_AGES - 1):
        known_weeks = weeks[weeks + step + 1 <= origin]
        reported, revised = pair_reports(archive, archive[:, step + 1], known_weeks, step)
        before, after = reported.T + np.float64(offset), revised.T + offset
        paired = (before > 0) & np.isfinite(after)
        if (used := paired.any(axis=0)).any():
            ages = np.arange(min(step + 1, CHAIN_AGES))
            before = np.where(paired, before, np.nan)[:, used]
            weights = _compute_time_weights(
                origin - ages[:, None] - known_weeks[used], origin - known_weeks[used] - step - 1
            )
            product[ages] *= _compute_step_factors(after[:, used] / before, before, weights)
            estimated = True
    if not estimated:
        add_note(
            f"In some rounds {target} has no revised reports yet, so the chain leaves its reports unchanged."
        )
    return product


def _compute_time_weights(lag: np.ndarray, since_report: np.ndarray) -> np.ndarray:
    """Return weights `[age, week]` that favour the same time of year and recent reports."""
    phase = lag - WEEKS_PER_YEAR * np.round(lag / WEEKS_PER_YEAR)
    weights = np.exp(-0.5 * (phase / 8) ** 2) * 2 ** (-lag / 52) + 2 ** (-since_report / 8)
    return weights * ((lag >= 1) & (lag <= ARCHIVE_WEEKS))


def _compute_step_factors(ratios: np.ndarray, sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return one step's factors `[age, location]` from `ratios` and `sizes` `[location, week]`.

    Unpaired weeks are NaN.
    """
    order = np.argsort(ratios, axis=1, kind="stable")
    ratios, sizes = np.take_along_axis(ratios, order, 1), np.take_along_axis(sizes, order, 1)
    weights = weights[:, order] * np.isfinite(ratios)
    cumulative = np.cumsum(weights * np.nan_to_num(sizes), axis=2)
    total, has_enough_pairs = cumulative[..., -1], np.count_nonzero(weights, axis=2) >= MIN_PAIRS
    padded = np.pad(np.nan_to_num(ratios, nan=np.inf), ((0, 0), (0, 1)), constant_values=np.inf)

    def find_quantile(exposure: np.ndarray) -> np.ndarray:
        """Return the smallest ratio at which the cumulative exposure reaches `exposure`."""
        return padded[np.arange(len(ratios)), np.count_nonzero(cumulative < exposure[..., None], axis=2)]

    local_factors = np.where(has_enough_pairs, find_quantile(total / 2), np.nan)
    pooled_factors = np.array([[_compute_pooled_factor(factors)] for factors in local_factors[:, STATES]])
    # Adding one weighted ratio to a median equals clipping it between two quantiles of the others.
    pooled_exposure = POOLING_WEEKS * total / np.where(has_enough_pairs, weights.sum(axis=2), 1)
    lower_bound = np.where(total > pooled_exposure, find_quantile((total - pooled_exposure) / 2), -np.inf)
    factors = np.where(
        has_enough_pairs,
        np.clip(pooled_factors, lower_bound, find_quantile((total + pooled_exposure) / 2)),
        pooled_factors,
    )
    factors[:, US] = np.where(has_enough_pairs[:, US], local_factors[:, US], 1)
    return factors


def _compute_pooled_factor(local_factors: np.ndarray) -> float:
    finite_factors = np.sort(local_factors[np.isfinite(local_factors)])
    return (
        (finite_factors[len(finite_factors) // 2] + finite_factors[(len(finite_factors) - 1) // 2]) / 2
        if len(finite_factors) >= MIN_STATES
        else 1.0
    )
