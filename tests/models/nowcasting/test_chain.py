from dataclasses import replace

import numpy as np
import pytest

from tapestry_models.data.panel import Reports
from tapestry_models.data.views import build_view
from tapestry_models.notes import collect_notes
from tapestry_models.nowcasting.chain import compute_growth_factors, estimate_settled_values
from tapestry_models.nowcasting.interface import correct_view
from tapestry_models.places import LOCATIONS, US
from tapestry_models.recipes.reporting import Correction, Nowcaster
from tests.models.reporting.builders import build_archive

FLU, ORIGIN = "flu_admissions", 120
CHAIN = Correction(nowcaster=Nowcaster(kind="chain"))


def build_triangle(*by_age):
    """Build identical reports for every week and location, repeating the last value at later ages."""
    ages = np.pad(np.float32(by_age), (0, 13 - len(by_age)), "edge")
    return np.tile(ages[:, None], (ORIGIN + 20, 1, len(LOCATIONS)))


def estimate_at_origin(series, target=FLU):
    return estimate_settled_values(Reports(series, ORIGIN + 20), target, ORIGIN)


def correct_flu(view, correction=CHAIN):
    return correct_view(correction, {}, view, np.random.default_rng(0))[0].panel[FLU]


def compute_reference_factors(reports, age, step):
    """Compute one step's admissions factors with explicit loops, as a reference."""

    def compute_weighted_median(pairs):
        half, running = sum(exposure for _, exposure in pairs) / 2, 0
        return next(ratio for ratio, exposure in sorted(pairs) if (running := running + exposure) >= half)

    pairs, weights = [[] for _ in LOCATIONS], [0] * len(LOCATIONS)
    for lag in range(1, 105):
        week = ORIGIN - age - lag
        since, phase = ORIGIN - week - step - 1, min(abs(lag - year * 52.1786) for year in range(3))
        weight = np.exp(-0.5 * (phase / 8) ** 2) * 2 ** (-lag / 52) + 2 ** (-since / 8)
        for location, (before, after) in enumerate(reports[week, step : step + 2].T.tolist()):
            if since >= 0 and before + after >= 0:
                pairs[location].append(((after + 1) / (before + 1), weight * (before + 1)))
                weights[location] += weight
    shared = np.median(
        [compute_weighted_median(location_pairs) for location_pairs in pairs[:US] if len(location_pairs) >= 4]
    )
    factors = [
        compute_weighted_median(
            [*location_pairs, (shared, 4 * sum(exposure for _, exposure in location_pairs) / weight)]
        )
        if len(location_pairs) >= 4
        else shared
        for location_pairs, weight in zip(pairs, weights, strict=True)
    ]
    factors[US] = compute_weighted_median(pairs[US])
    return factors


def test_factors_match_reference_implementation():
    rng = np.random.default_rng(0)
    reports = rng.poisson(np.cumsum(build_triangle(60, 9, 3, 1), axis=1) * rng.uniform(0.2, 3, 53)).astype(
        "f"
    )
    reports[rng.random(reports.shape) < np.linspace(0.95, 0, len(LOCATIONS))] = np.nan
    factors = compute_growth_factors(reports, ORIGIN, 1.0, FLU)
    for age in (0, 3, 7):
        expected = np.prod([compute_reference_factors(reports, age, step) for step in range(age, 12)], axis=0)
        np.testing.assert_allclose(factors[age], expected, rtol=1e-9)


@pytest.mark.parametrize(("target", "unit"), [(FLU, 1), ("flu_ed", 0.0001)])
def test_chain_recovers_a_known_delay(target, unit):
    reports = build_triangle(700, 900, 960, 1000) * np.float32(unit)
    np.testing.assert_allclose(estimate_at_origin({target: reports}, target), 1000 * unit, rtol=1e-6)


def test_half_strength_halves_the_log_correction():
    view = build_view(build_archive({FLU: build_triangle(399, 899)}), ORIGIN + 1, "realtime")
    np.testing.assert_allclose(
        correct_flu(view, CHAIN.model_copy(update={"strength": 0.5}))[-1], 599, rtol=1e-6
    )


def test_final_values_and_later_reports_leave_the_chain_unchanged():
    reports = build_triangle(700, 900, 1000)
    week, age = np.indices(reports.shape[:2])
    later = np.where((week + age > ORIGIN)[..., None], 5 * reports, reports)
    np.testing.assert_array_equal(estimate_at_origin({FLU: reports}), estimate_at_origin({FLU: later}))
    views = [build_view(build_archive({FLU: values}), ORIGIN + 1, "finalized") for values in (reports, later)]
    assert (views[0].panel[FLU][-8:] != views[1].panel[FLU][-8:]).all()
    np.testing.assert_array_equal(correct_flu(views[0])[-8:], correct_flu(views[1])[-8:])
    changed_at_origin = np.where((week + age >= ORIGIN)[..., None], 5 * reports, reports)
    assert (estimate_at_origin({FLU: reports}) != estimate_at_origin({FLU: changed_at_origin})).all()


def test_a_gap_is_bridged_but_a_stand_in_is_kept():
    reports = build_triangle(100)
    reports[ORIGIN, 0, :2] = reports[:, :, 2] = np.nan
    view = build_view(build_archive({FLU: reports}), ORIGIN + 1, "realtime")
    values = view.panel[FLU].copy()
    values[-1, 1] = 77
    newest = correct_flu(replace(view, panel=view.panel.replace({FLU: values})))[-1]
    np.testing.assert_array_equal(newest[:4], [100, 77, np.nan, 100])


def build_growing_reports(rate, gap=0):
    """Build unrevised reports where value + 1 grows at log `rate`, to 1,000 in the last reported week."""
    reports = build_triangle(1000) * np.exp(rate * (np.arange(ORIGIN + 20) - ORIGIN + gap))[:, None, None] - 1
    reports[ORIGIN - gap + 1 :] = np.nan
    return reports.clip(0).astype("f")


@pytest.mark.parametrize(
    ("trend", "proxy", "growth"),
    [
        (0.1, None, 0.4 * (1 - np.exp(-0.5))),
        (0.9, None, 1.4 * (1 - np.exp(-0.5))),
        (0.1, -0.2, -0.4),
        (0, 1, 0.7),
    ],
)
def test_a_two_week_gap_follows_the_proxy_or_else_the_damped_national_trend(trend, proxy, growth):
    series = {FLU: build_growing_reports(trend, gap=2)}
    if proxy:
        series["flu_outpatient_claims"] = build_growing_reports(proxy) + 1
    with collect_notes() as notes:
        np.testing.assert_allclose(estimate_at_origin(series)[0], 1000 * np.exp(growth) - 1, rtol=1e-5)
    assert any("without flu_outpatient_claims" in note for note in notes) == (proxy is None)


def test_rsv_falls_back_on_last_years_growth_of_its_proxy():
    proxy = (build_growing_reports(0.05) + 1) / 1e5
    proxy[ORIGIN - 5 :] = np.nan
    bridged = estimate_at_origin(
        {"rsv_admissions": build_growing_reports(0, gap=2), "rsv_ed": proxy}, "rsv_admissions"
    )
    np.testing.assert_allclose(bridged[0], 1000 * np.exp(0.1) - 1, rtol=1e-5)


def test_a_long_gap_takes_the_median_of_the_last_104_values():
    reports = build_growing_reports(0.01, gap=13)
    np.testing.assert_allclose(
        estimate_at_origin({FLU: reports})[0], np.median(reports[4:108, 0, 0]), rtol=1e-6
    )


def test_no_revisions_leave_reports_unchanged_with_a_note():
    reports = build_triangle(50)
    reports[:ORIGIN] = np.nan
    with collect_notes() as notes:
        assert (estimate_at_origin({FLU: reports})[0] == 50).all()
    assert "no revised reports" in notes[0]


def test_field_case_11_downward_revision():
    reports = build_triangle(40, 46, 43)
    reports[ORIGIN - 1, :, 0] = 0
    view = build_view(build_archive({FLU: reports}), ORIGIN + 1, "realtime")
    assert view.panel[FLU][-3:, 1].tolist() == [43, 46, 40]
    assert correct_flu(view)[-3:, 1].tolist() == [43, 43, 43]
    assert correct_flu(view)[-2, 0] == 43  # A zero between 43 and 40 is masked, then interpolated.
    assert correct_flu(build_view(view.archive, ORIGIN + 1, "scheduled"))[-2, 0] == 0
