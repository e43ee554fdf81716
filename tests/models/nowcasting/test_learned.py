"""The learned nowcaster, on reporting processes with known revisions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.special import ndtri

from tapestry_models.data.archive import Archive
from tapestry_models.data.domain import Location
from tapestry_models.data.views import build_view
from tapestry_models.notes import collect_notes
from tapestry_models.nowcasting.evaluation import nowcast_table, score_by_age
from tapestry_models.nowcasting.interface import correct_view
from tapestry_models.nowcasting.learned import estimate_nowcast
from tapestry_models.nowcasting.quantile_regression import fit_quantile_regression
from tapestry_models.recipes.reporting import Correction, Nowcaster, Treatment
from tapestry_models.signals import LEVELS
from tapestry_models.synthetic.replays import build_vintage_rows
from tests.small_domains import ALPINE, LAKES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ROUND = 60
CURVE = 1 + 4 / np.cosh(0.2 * (np.arange(ROUND) - 45))[:, None]


def resize_domain(location_count, domain=LAKES):
    return replace(domain, locations=tuple(Location(str(index)) for index in range(location_count)))


def build_archive(reports, domain=None):
    """`reports[age][week, location]` are published in turn; the last one is final."""
    domain = domain or resize_domain(reports[0].shape[1])
    rows = [
        build_vintage_rows(domain.target_names[0], values, age, domain) for age, values in enumerate(reports)
    ]
    return Archive.from_vintages(pd.concat(rows), domain)


def compute_nowcast(reports, domain=None, protocol="realtime"):
    return estimate_nowcast(build_view(build_archive(reports, domain), ROUND, protocol))[0]


def draw_counts(location_count, size=300):
    return np.random.default_rng(0).poisson(CURVE * np.full(location_count, size)).astype(float)


def test_the_regression_recovers_known_conditional_quantiles():
    rng, levels = np.random.default_rng(0), np.array([0.1, 0.5, 0.9])
    design = np.column_stack([np.ones(4000), rng.random(4000)])
    labels = 0.1 + design[:, 1] * rng.normal(0.2, 0.1, 4000)
    coefficients = fit_quantile_regression(design, labels, np.ones(4000), levels, np.zeros((3, 2)))
    np.testing.assert_allclose(
        coefficients, np.column_stack([[0.1] * 3, 0.2 + 0.1 * ndtri(levels)]), atol=0.012
    )


@pytest.mark.parametrize("location_count", [1, 12])
@pytest.mark.parametrize("shares", [(0.8, 1), (0.2, 0.6, 0.9, 1), (1.15, 1)])
def test_constant_reporting_delays_are_corrected_at_every_age(location_count, shares):
    final = draw_counts(location_count)
    nowcast = compute_nowcast([(final * share).round() for share in shares])
    np.testing.assert_allclose(nowcast.median, final[:-5:-1], rtol=0.04)


def test_each_location_follows_its_own_record_on_any_scale():
    final = draw_counts(8) * np.geomspace(0.01, 10, 8)
    nowcast = compute_nowcast([final * np.tile([0.7, 1], 4), final], resize_domain(8, ALPINE))
    np.testing.assert_allclose(nowcast.median[0], final[-1], rtol=0.03)


def test_a_dip_is_corrected_where_dips_were_late_reports():
    final = draw_counts(30)
    is_late = np.random.default_rng(1).random(final.shape) < 0.2
    nowcast = compute_nowcast([np.where(is_late, 0.6 * final, final), final])
    ratios = nowcast.median[0] / final[-1]
    assert ratios[is_late[-1]].mean() > 0.85
    assert np.median(ratios[~is_late[-1]]) == pytest.approx(1, abs=0.02)


def test_intervals_are_calibrated_and_wis_beats_the_report():
    final = draw_counts(40)
    first = final * np.random.default_rng(1).lognormal(
        np.tile([-0.03, -0.25], 20), np.tile([0.015, 0.1], 20), final.shape
    )
    archive = build_archive([first.round(), final])
    scores = score_by_age(nowcast_table(estimate_nowcast, archive, range(ROUND - 8, ROUND))).iloc[0]
    assert 0.85 < scores["coverage_90"] < 0.97 and scores["relative_wis"] < 0.3
    log_sd = estimate_nowcast(build_view(archive, ROUND, "realtime")).log_sd[0, 0]
    assert log_sd[1::2].mean() > 1.5 * log_sd[::2].mean()


def test_without_an_archive_the_median_is_the_report_with_a_default_spread():
    final, domain = draw_counts(3), resize_domain(3)
    rows = build_vintage_rows("flu_visits", final, 0, domain)
    view = build_view(
        Archive.from_vintages(rows.assign(round=rows["round"].max()), domain), ROUND, "realtime"
    )
    with collect_notes() as notes:
        nowcast = estimate_nowcast(view)[0]
    np.testing.assert_array_equal(nowcast.median, final[:-5:-1])
    assert (nowcast.log_sd[0] > 0.04).all() and "default spread" in notes[0]
    assert (compute_nowcast([final]).log_sd[0] < 0.3 * nowcast.log_sd[0]).all()


def test_a_restatement_and_a_replaced_zero_do_not_move_later_reports():
    final, domain = draw_counts(6), resize_domain(6)
    first = final.copy()
    first[: ROUND - 4, 0] *= 1.5
    first[ROUND - 7, 1] = 0
    rows = build_vintage_rows("flu_visits", first, 0, domain)
    restated = build_vintage_rows("flu_visits", final[: ROUND - 4], 0, domain)
    restated["round"] = pd.Timestamp(domain.get_reference_date(ROUND - 3))
    archive = Archive.from_vintages(pd.concat([rows, restated]), domain)
    nowcast = estimate_nowcast(build_view(archive, ROUND, "realtime"))[0]
    np.testing.assert_allclose(nowcast.median, final[:-5:-1], rtol=0.003)


def test_a_parent_grows_by_the_mean_revision_of_its_children():
    domain = replace(
        LAKES, locations=(*(Location(str(index), parent="all") for index in range(40)), Location("all"))
    )
    final = np.full((ROUND, 40), 100.0)
    first = np.where(np.arange(40) < 10, 60, final)
    first[-1, :10] = 80
    reports = [np.column_stack([values, values.sum(axis=1)]) for values in (first, final)]
    median = compute_nowcast(reports, domain).median[0]
    assert median[-1] == pytest.approx(median[:-1].sum(), rel=0.005)


def test_final_inputs_are_not_corrected():
    final = draw_counts(6)
    nowcast = compute_nowcast([0.8 * final, final], protocol="finalized")
    assert (nowcast.quantiles == final[:-5:-1, :, None]).all()


def test_later_releases_and_a_location_without_data_change_no_bit():
    final = draw_counts(7) / 7
    first = final * np.random.default_rng(1).uniform(0.6, 1, final.shape)
    expected = compute_nowcast([first, final], resize_domain(7, ALPINE)).quantiles
    final[-1] *= 3
    extended = [np.insert(values, 2, np.nan, axis=1) for values in (first, final)]
    actual = compute_nowcast(extended, resize_domain(8, ALPINE)).quantiles
    np.testing.assert_array_equal(np.delete(actual, 2, axis=1), expected)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 7), st.floats(0, 0.95), st.sampled_from([ALPINE, LAKES]))
def test_any_reports_give_ordered_non_negative_quantiles_where_there_is_a_value(seed, count, missing, domain):
    rng = np.random.default_rng(seed)
    reports = rng.choice([0, 1, 40, 46, 3e6], (3, ROUND, count))
    reports[:, rng.random((ROUND, count)) < missing] = np.nan
    reports[:, 0] = 1
    view = build_view(build_archive(reports, resize_domain(count, domain)), ROUND, "realtime")
    quantiles, has_value = (
        estimate_nowcast(view)[0].quantiles,
        np.isfinite(view.panel[domain.target_names[0]][:-5:-1]),
    )
    assert np.isnan(quantiles[~has_value]).all()
    assert (np.diff(quantiles[has_value], prepend=0) >= 0).all() and np.isfinite(quantiles[has_value]).all()


def test_a_series_of_zeros_stays_zero_among_delayed_ones():
    final = draw_counts(6) * (np.arange(6) > 0)
    assert (compute_nowcast([(0.8 * final).round(), final]).median[:, 0] == 0).all()


def test_a_correction_applies_the_nowcast_at_its_strength_and_samples_its_noise():
    final = np.full((ROUND, 6), 1000.0)
    first = (final * np.random.default_rng(0).lognormal(-0.2, 0.05, final.shape)).round()
    view, rng = build_view(build_archive([first, final]), ROUND, "realtime"), np.random.default_rng(0)
    nowcast = estimate_nowcast(view)[0]

    def correct_newest_week(noise=0, **settings):
        correction = Correction(nowcaster=Nowcaster(kind="learned", noise=noise), **settings)
        return np.array(
            [result.panel["flu_visits"][-1] for result in correct_view(correction, {}, view, rng)]
        )

    np.testing.assert_allclose(correct_newest_week(), nowcast.median[:1], rtol=1e-5)
    np.testing.assert_allclose(
        correct_newest_week(strength=0.5)[0] ** 2, first[-1] * nowcast.median[0], rtol=1e-3
    )
    quartiles = np.quantile(correct_newest_week(1, noisy_histories=400), [0.25, 0.75], axis=0)
    np.testing.assert_allclose(
        quartiles.T, nowcast.quantiles[0][:, [LEVELS.index(0.25), LEVELS.index(0.75)]], rtol=0.015
    )


def test_a_training_treatment_rejects_the_learned_nowcaster():
    with pytest.raises(ValidationError, match="only real reports"):
        Treatment(correction=Correction(nowcaster=Nowcaster(kind="learned")))
