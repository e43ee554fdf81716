"""Masks of injected typos and stuck feeds in a synthetic two-season epidemic."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapestry_models.data.archive import Archive
from tapestry_models.data.cdc import CDC
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.folds import get_fold
from tapestry_models.data.masking import MaskReason, detect_invalid_reports, mask_rate_outliers
from tapestry_models.data.panel import Panel
from tapestry_models.data.training import build_training
from tapestry_models.data.views import build_view
from tapestry_models.forecasting.rounds import FittedRecipe, compute_quantiles
from tapestry_models.hub.anomalies import find_anomalies
from tapestry_models.hub.round_forecast import build_round_forecast
from tapestry_models.places import LOCATIONS, STATES, US
from tapestry_models.recipes.recipe import Baseline, Recipe
from tapestry_models.signals import ADMISSIONS, ED_SHARES, LEVELS, TARGETS
from tapestry_models.synthetic.replays import build_vintage_rows
from tapestry_models.weeks import get_season_weeks, week_date

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CALIFORNIA, OHIO, WYOMING = (LOCATIONS.index(code) for code in ("06", "39", "56"))
FIRST_WEEK = get_season_weeks("2022-23").start
ROUND = FIRST_WEEK + 52 + 27  # At the second season's peak.
BASELINE = FittedRecipe(Recipe(forecaster=Baseline(), samples=200), 1, {})
MEDIAN = LEVELS.index(0.5)
NAN = np.nan
POPULATION = CDC.populations


def build_series(summer_rate=0.5):
    rng = np.random.default_rng(0)
    rate = summer_rate + 10 / np.cosh(0.35 * ((np.arange(ROUND) - FIRST_WEEK) % 52 - 26))[:, None]
    series = {}
    for target in TARGETS:
        size = POPULATION * (1e-5 if target in ADMISSIONS else 3.5e-5)
        counts = rng.poisson(rate * size).astype(float)
        counts[:, US] = counts[:, STATES].sum(axis=1)
        counts[:FIRST_WEEK] = NAN
        values = counts if target in ADMISSIONS else (counts / (0.007 * POPULATION)).round(4)
        series[target] = values.astype(np.float32)
    return series


def list_masked_cells(series):
    masks = detect_invalid_reports(Panel(series, ROUND))
    return {(target, *cell) for target, mask in masks.items() for cell in np.argwhere(mask).tolist()}


def build_rows(series):
    rows = pd.concat(build_vintage_rows(target, values, 0) for target, values in series.items())
    return rows.assign(released=rows["released"].dt.tz_localize("UTC"))


def build_masked_view(series, protocol="realtime"):
    return build_view(Archive.from_vintages(build_rows(series)), ROUND, protocol)


@pytest.mark.parametrize("summer_rate", [0.1, 0.01])
def test_valid_reports_and_true_summer_zeros_are_not_masked(summer_rate):
    series = build_series(summer_rate)
    assert all((series[target][:, WYOMING] == 0).any() for target in ADMISSIONS)
    assert list_masked_cells(series) == set()


@settings(max_examples=60)
@given(
    target=st.sampled_from(TARGETS),
    age=st.integers(0, 76),
    week_count=st.integers(1, 3),
    locations=st.sampled_from([[CALIFORNIA], [US], [CALIFORNIA, US]]),
    factor=st.sampled_from([0, 0.001, 0.1, 10, 1000]),
)
def test_a_typo_of_any_age_and_size_is_masked_and_nothing_else(target, age, week_count, locations, factor):
    series, weeks = build_series(summer_rate=1.5), range(ROUND - age - week_count, ROUND - age)
    series[target][np.ix_(weeks, locations)] *= factor
    expected = {(target, week, location) for week in weeks for location in locations}
    assert list_masked_cells(series) == expected


@pytest.mark.parametrize("factor", [0, 10])
def test_the_us_is_masked_where_it_sums_a_masked_state(factor):
    series = build_series()
    counts = series["flu_admissions"]
    counts[-3, CALIFORNIA] *= factor
    counts[-3, US] = counts[-3, STATES].sum()
    assert list_masked_cells(series) == {("flu_admissions", ROUND - 3, index) for index in (CALIFORNIA, US)}


@pytest.mark.parametrize("targets", [ED_SHARES, ADMISSIONS, ["rsv_ed"], ["covid_admissions"]], ids=str)
@pytest.mark.parametrize("location", [WYOMING, CALIFORNIA, US, slice(None)], ids=str)
@pytest.mark.parametrize("week_count", [1, 5, 40])
def test_a_feed_stuck_at_zero_is_masked(targets, location, week_count):
    series = build_series()
    for target in targets:
        series[target][-week_count:, location] = 0
    masks = detect_invalid_reports(Panel(series, ROUND))
    assert list(masks) == list(targets)
    for mask in masks.values():
        assert (mask[-min(week_count, 5) :, location] == MaskReason.STUCK_AT_ZERO).all()
        assert not mask[:-week_count].any()


def test_a_recovered_feed_is_valid_at_once():
    series = build_series()
    series["flu_admissions"][-9:-1, OHIO] *= 0.05
    assert list_masked_cells(series) == set()


def test_zeros_from_coarse_rounding_are_not_masked():
    series = {target: values.round(3) for target, values in build_series(0.08).items() if target in ED_SHARES}
    assert (series["flu_ed"][:, CALIFORNIA] == 0).any()
    assert list_masked_cells(series) == set()


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ([2, 3, 90], [2, 3, NAN]),
        ([2, 2, 90, 3], [2, 2, NAN, 3]),
        ([8, 9, 0], [8, 9, NAN]),
        ([2, 2, NAN, 90], [2, 2, NAN, NAN]),
        ([2, 2, 2, 2, 90, 95, 90, 95], [2, 2, 2, 2, 90, 95, 90, 95]),
        ([1, 3, 9, 27, 81], [1, 3, 9, 27, 81]),
        ([0, 0, 0.15], [0, 0, 0.15]),
    ],
)
def test_a_jump_is_valid_only_if_it_is_small_or_lasts(rates, expected):
    masked = mask_rate_outliers(np.array(rates, float)[:, None], np.array([100]), slice(None))
    np.testing.assert_array_equal(masked[:, 0], expected)


def test_inputs_and_labels_are_masked_and_the_archive_keeps_the_published_value():
    series, week = build_series(), FIRST_WEEK + 25
    series["flu_admissions"][week, OHIO] = 20_000
    view = build_masked_view(series)
    rows = build_rows({"flu_admissions": series["flu_admissions"][: FIRST_WEEK + 52]})
    training = build_training(rows, rows, get_fold("2023-24"), True, CDC_DEADLINES)
    for data in (view, training):
        assert np.isnan(data.panel["flu_admissions"][week, OHIO])
        assert np.isnan(data.reports["flu_admissions"][week, :, OHIO]).all()
    assert view.archive.panel(ROUND)["flu_admissions"][week, OHIO] == 20_000
    assert build_masked_view(series, "scheduled").panel["flu_admissions"][week, OHIO] == 20_000


def test_the_baseline_follows_the_nation_where_a_feed_has_long_been_stuck():
    series = build_series()
    expected = series["flu_ed"][-1, US]
    series["flu_ed"][-20:, WYOMING] = 0
    quantiles = compute_quantiles(BASELINE.draw_trajectories(build_masked_view(series)))[
        TARGETS.index("flu_ed"), 0
    ]
    assert quantiles[WYOMING, MEDIAN] == pytest.approx(expected, rel=0.01)
    assert np.ptp(quantiles[WYOMING]) > np.ptp(quantiles[US])


def test_masked_values_are_flagged_and_reach_neither_the_nowcast_nor_the_peak():
    series = {"flu_admissions": build_series()["flu_admissions"]}
    counts = series["flu_admissions"]
    last_valid = counts[-1, OHIO]
    counts[[FIRST_WEEK + 25, -4], CALIFORNIA], counts[-1, OHIO], counts[-3:, WYOMING] = 90_000, 7, 0
    view = build_masked_view(series)
    forecast = build_round_forecast(BASELINE, view)
    assert forecast.quantiles[0, 0, OHIO, MEDIAN] == pytest.approx(last_valid, rel=0.2)
    assert np.nanmax(forecast.flu_season[..., CALIFORNIA]) < 40_000
    assert [str(anomaly) for anomaly in find_anomalies(view, forecast, ["flu_admissions"])] == [
        *(
            f"flu_admissions, California: implausible value for {week_date(week)} (reported 90,000), "
            "masked as missing."
            for week in (FIRST_WEEK + 25, ROUND - 4)
        ),
        f"flu_admissions, Ohio: implausible value for {week_date(ROUND - 1)} (reported 7), "
        "masked as missing.",
        f"flu_admissions, Wyoming: feed stuck at zero for {week_date(ROUND - 3)} to {week_date(ROUND - 1)} "
        "(reported 0), masked as missing.",
    ]
