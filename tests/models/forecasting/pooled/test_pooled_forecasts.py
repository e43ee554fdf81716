import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.stats import spearmanr

from tapestry_models.data.panel import Panel, Reports
from tapestry_models.data.training import Training
from tapestry_models.data.views import build_view
from tapestry_models.forecasting.pooled.forecaster import PooledForecaster
from tapestry_models.forecasting.rounds import FittedRecipe, compute_quantiles
from tapestry_models.notes import collect_notes
from tapestry_models.places import LOCATIONS, US
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.scoring.wis import compute_wis
from tapestry_models.synthetic.reference_models import forecast_flat

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FLU, FLU_ED = 0, 3
OHIO, MISSOURI = LOCATIONS.index("39"), LOCATIONS.index("29")
WEEK = 24


def compute_median_and_width(draws, target=FLU, location=OHIO):
    low, median, high = np.quantile(draws[:, target, 0, location], [0.05, 0.5, 0.95])
    return median, np.log(high / low)


@pytest.mark.parametrize("peak", [15, 27, 37])
def test_beats_the_flat_baseline_whenever_the_peak_comes(epidemic, draw_samples, peak):
    series = epidemic.build_series(peak)
    archive, pooled_wis, baseline_wis = epidemic.build_archive(series), 0, 0
    for round_ in epidemic.start + peak + np.arange(-9, 9, 2):
        view, truth = build_view(archive, round_, "realtime"), series["flu_admissions"][round_ : round_ + 4]
        pooled_wis += compute_wis(compute_quantiles(draw_samples(view))[FLU], truth).sum()
        baseline_wis += compute_wis(forecast_flat(view)[FLU], truth).sum()
    assert pooled_wis < 0.8 * baseline_wis


def test_late_reports_are_nowcast(epidemic, draw_samples):
    series = epidemic.build_series()
    complete, incomplete = (epidemic.build_view(series, WEEK, share) for share in (1.0, 0.7))
    expected = compute_median_and_width(draw_samples(complete))[0]
    assert compute_median_and_width(draw_samples(incomplete))[0] == pytest.approx(expected, rel=0.08)
    assert compute_median_and_width(draw_samples(incomplete, nowcast=False))[0] < 0.85 * expected


@pytest.mark.parametrize("newest", [[1e6], [0], [np.nan], [np.nan] * 4], ids=str)
def test_an_outlying_or_missing_newest_report_gives_a_similar_but_wider_forecast(
    epidemic, draw_samples, newest
):
    series = epidemic.build_series()
    median, width = compute_median_and_width(draw_samples(epidemic.build_view(series, WEEK)))
    series["flu_admissions"][epidemic.start + WEEK - len(newest) : epidemic.start + WEEK, OHIO] = newest
    new_median, new_width = compute_median_and_width(draw_samples(epidemic.build_view(series, WEEK)))
    assert new_median == pytest.approx(median, rel=0.25)
    assert new_width > width


def test_a_state_outlier_does_not_affect_the_national_forecast(epidemic, draw_samples):
    series = epidemic.build_series()
    median, _ = compute_median_and_width(draw_samples(epidemic.build_view(series, WEEK)), location=US)
    series["flu_admissions"][epidemic.start + WEEK - 1, [OHIO, US]] += 15_000
    assert compute_median_and_width(draw_samples(epidemic.build_view(series, WEEK)), location=US)[
        0
    ] == pytest.approx(median, rel=0.15)


def test_a_location_that_never_reports_follows_its_neighbours_with_wide_intervals(epidemic, draw_samples):
    series = epidemic.build_series()
    median, width = compute_median_and_width(
        draw_samples(epidemic.build_view(series, WEEK)), FLU_ED, MISSOURI
    )
    series["flu_ed"][:, MISSOURI] = np.nan
    new_median, new_width = compute_median_and_width(
        draw_samples(epidemic.build_view(series, WEEK)), FLU_ED, MISSOURI
    )
    assert new_median == pytest.approx(median, rel=0.25)
    assert 1.5 * width < new_width < np.log(6)


def test_a_stale_round_is_wider(epidemic, draw_samples):
    series = epidemic.build_series()
    _, width = compute_median_and_width(draw_samples(epidemic.build_view(series, WEEK)))
    for values in series.values():
        values[epidemic.start + WEEK - 6 :] = np.nan
    assert compute_median_and_width(draw_samples(epidemic.build_view(series, WEEK)))[1] > 1.3 * width


def test_all_zeros_forecast_about_zero(epidemic, draw_samples):
    series = {signal: 0 * values for signal, values in epidemic.build_series().items()}
    draws = draw_samples(epidemic.build_view(series, WEEK), calibrate=True)
    assert np.isfinite(draws[:, [FLU, FLU_ED]]).all()
    assert np.median(draws[:, FLU, :, OHIO]) < 1 and draws[:, FLU, :, OHIO].max() > 0


@settings(max_examples=8)
@given(
    corruptions=st.lists(
        st.tuples(
            st.sampled_from(["flu_admissions", "flu_ed"]),
            st.integers(1, 60),
            st.integers(1, 6),  # Four such corruptions cannot mask a whole window.
            st.sampled_from([OHIO, US, slice(20), slice(None)]),
            st.sampled_from([np.nan, 0, 1e-3, 30, 1e5]),
        ),
        max_size=4,
    )
)
def test_corrupted_inputs_give_finite_non_negative_forecasts(epidemic, draw_samples, corruptions):
    series, round_ = epidemic.build_series(), epidemic.start + WEEK
    for signal, lag, weeks, locations, factor in corruptions:
        series[signal][round_ - lag : round_ - lag + weeks, locations] *= factor
    draws = draw_samples(epidemic.build_view(series, WEEK), samples=20, calibrate=True)[:, [FLU, FLU_ED]]
    assert np.isfinite(draws).all() and (draws >= 0).all()


def test_trajectories_are_correlated_and_preserve_the_marginals(epidemic, state):
    view, recipe = (
        epidemic.build_view(epidemic.build_series(), WEEK),
        Recipe(forecaster=epidemic.spec, samples=300),
    )
    first, second = (FittedRecipe(recipe, seed, state).draw_trajectories(view) for seed in (1, 2))
    assert spearmanr(first[:, FLU, 2, OHIO], first[:, FLU, 3, OHIO]).statistic > 0.3
    assert spearmanr(first[:, FLU, 3, :US].sum(axis=1), first[:, FLU, 3, US]).statistic > 0.9
    assert not np.array_equal(first[:, FLU], second[:, FLU])
    np.testing.assert_array_equal(np.sort(first[:, FLU], axis=0), np.sort(second[:, FLU], axis=0))
    assert np.isfinite(first[:, FLU, :, LOCATIONS.index("72")]).all()


def test_large_errors_widen_later_intervals(epidemic, draw_samples):
    series = epidemic.build_series()
    series["flu_admissions"] *= np.random.default_rng(0).lognormal(0, 0.6, (epidemic.start + 52, 1))
    view = epidemic.build_view(series, WEEK)
    assert (
        compute_median_and_width(draw_samples(view, calibrate=True))[1]
        > 1.15 * compute_median_and_width(draw_samples(view))[1]
    )


def test_a_round_does_not_depend_on_the_rounds_forecast_before_it(epidemic, state):
    archive = epidemic.build_archive(epidemic.build_series(), 0.8)

    def forecast_last_round(weeks):
        forecaster = PooledForecaster(epidemic.spec)
        views = [build_view(archive, epidemic.start + week, "realtime") for week in weeks]
        return [forecaster.predict(state, view, 20, np.random.default_rng(0)) for view in views][-1].quantiles

    np.testing.assert_array_equal(
        forecast_last_round([WEEK]), forecast_last_round([WEEK + 3, WEEK - 2, WEEK])
    )


def test_a_seed_gives_the_same_numeric_state_at_any_thread_count(epidemic):
    states, threads = [], torch.get_num_threads()
    for count in (1, 3):
        torch.set_num_threads(count)
        states.append(PooledForecaster(Pooled(steps=30)).fit(epidemic.build_training(), 5))
    torch.set_num_threads(threads)
    for name, array in states[0].items():
        assert array.dtype.kind in "fi"
        np.testing.assert_array_equal(array, states[1][name])


def test_a_fit_on_simulations_only_forecasts_a_rise_and_notes_missing_sources(epidemic):
    forecaster = PooledForecaster(epidemic.spec)
    state = forecaster.fit(Training(Panel({}, epidemic.start), Reports({}, epidemic.start), ()), 1)
    counts = epidemic.build_series()["flu_admissions"]
    counts[: epidemic.start + 10] = np.nan
    with collect_notes() as notes:
        prediction = forecaster.predict(
            state, epidemic.build_view({"flu_admissions": counts}, 20), 50, np.random.default_rng(0)
        )
    assert np.median(prediction.quantiles[FLU, 1, US]) == pytest.approx(
        counts[epidemic.start + 21, US], rel=0.4
    )
    assert [word for word in ("ILINet", "FluSurv-NET", "ED shares") if word not in " ".join(notes)] == []


def test_a_pool_of_only_trees_is_rejected():
    with pytest.raises(ValidationError, match="no spread"):
        Pooled(members=("trees",))


def test_a_jump_in_a_small_companion_is_not_extrapolated_over_a_gap(epidemic, draw_samples):
    series, round_, north_dakota = epidemic.build_series(), epidemic.start + WEEK, LOCATIONS.index("38")
    expected, _ = compute_median_and_width(
        draw_samples(epidemic.build_view(series, WEEK)), FLU_ED, north_dakota
    )
    series["flu_ed"][round_ - 2 :] = np.nan
    series["flu_admissions"][round_ - 10 : round_, north_dakota] = [1] * 7 + [0, 8, 22]
    assert (
        compute_median_and_width(draw_samples(epidemic.build_view(series, WEEK)), FLU_ED, north_dakota)[0]
        < 2 * expected
    )


def test_a_severe_rise_stays_below_the_ed_limit_without_a_clip(epidemic, draw_samples):
    series = epidemic.build_series()
    series["flu_ed"][epidemic.start :] *= 4
    draws = draw_samples(epidemic.build_view(series, WEEK + 1))[:, FLU_ED]
    assert np.median(draws) > 0.1 and draws.max() < 0.25
