from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import ndtri

from tapestry_models.data.panel import Panel
from tapestry_models.data.rates import POPULATION_100K
from tapestry_models.forecasting.pooled.calibration import BIAS_POWER, estimate_dependence, learn_calibration
from tapestry_models.forecasting.pooled.cdc_series import build_pathogen_series
from tapestry_models.forecasting.pooled.gaps import WEEKS_PER_YEAR, fill_from_guide
from tapestry_models.forecasting.pooled.holidays import (
    CENTRE_DAYS,
    EMERGENCY_EFFECTS,
    build_holiday_basis,
    estimate_common_effects,
    estimate_local_effects,
)
from tapestry_models.forecasting.pooled.members import PooledForecast
from tapestry_models.places import US
from tapestry_models.signals import LEVELS
from tapestry_models.weeks import get_season_weeks, get_week_index

NAN = np.nan


def test_gaps_follow_the_guides_changes():
    logs, guide = np.array([[NAN, 5, 4, NAN], [3, 2, 1, -1]])[:, None, :, None]
    np.testing.assert_array_equal(fill_from_guide(logs, guide).ravel(), [6, 5, 4, 2])


def test_known_holiday_effects_are_recovered_during_an_epidemic():
    weeks, basis = np.arange(600), build_holiday_basis(range(600))
    expected = basis[:, :7] @ [0, 0.5, 0.2, -0.1, 0.15, -0.1, 0]
    curve = (1 + 9 * np.exp(-0.5 * ((weeks % WEEKS_PER_YEAR - 25) / 7) ** 2)) * np.exp(expected)
    np.testing.assert_allclose(
        estimate_common_effects([curve[:, None]], basis, EMERGENCY_EFFECTS), expected, atol=0.05
    )


def test_thanksgiving_is_the_week_of_the_fourth_thursday():
    saturdays = [get_week_index(day) for day in (date(2018, 11, 24), date(2019, 11, 30))]
    assert list(np.flatnonzero(build_holiday_basis(range(560))[:, len(CENTRE_DAYS)])[-2:]) == saturdays


def test_the_long_history_outweighs_one_mild_season_in_the_typical_peak():
    start = get_season_weeks("2019-20").start
    weeks = np.arange(start)
    wave = 0.1 + np.exp(-0.5 * ((weeks % WEEKS_PER_YEAR - 30) / 5) ** 2)
    rates = np.outer(wave * np.where(weeks < start - 52, 10, 1), np.ones(len(POPULATION_100K)))
    counts = np.where(weeks[:, None] < start - 52, NAN, rates * POPULATION_100K)
    without_history, with_history = (
        build_pathogen_series(Panel({"flu_admissions": counts, **long_history}, start), "flu")[
            0
        ].series.get_typical_season(np.array([start + 4]))[0, 0, US]
        for long_history in ({}, {"flusurv_rate": rates})
    )
    assert without_history < 3 and 7 < with_history < 11


def test_voluntary_reports_are_used_until_mandatory_ones_follow():
    summer = get_week_index(date(2024, 7, 6))
    for last, used in ((date(2024, 9, 7), True), (date(2024, 12, 7), False)):
        counts = np.full((get_week_index(last), len(POPULATION_100K)), 50, np.float32)
        rates = build_pathogen_series(Panel({"flu_admissions": counts}, len(counts)), "flu")[0].series.rates
        assert np.isfinite(rates[summer]).all() == used


def test_a_holiday_dip_of_one_location_is_recovered_and_carried_into_the_next_year():
    weeks = range(get_season_weeks("2012-13").start, get_season_weeks("2019-20").start)
    expected = build_holiday_basis(weeks)[:, -3:] @ np.array([[-0.6, 0], [-0.2, 0], [-0.3, 0]])
    rates = 100 * np.exp(expected + np.random.default_rng(0).normal(0, 0.02, expected.shape))
    np.testing.assert_allclose(estimate_local_effects(rates[:-40], weeks), expected, atol=0.12)


def test_dependence_is_recovered_from_errors():
    rng, steps = np.random.default_rng(0), np.arange(1, 5)
    shocks = 0.6**0.5 * rng.normal(size=(400, 1, 4)) + 0.4**0.5 * rng.normal(size=(400, 20, 4))
    scores = (0.5 / steps) ** 0.5 * shocks.cumsum(axis=-1) + 0.5**0.5 * rng.normal(size=shocks.shape)
    assert estimate_dependence(scores, np.ones(scores.shape, bool)) == pytest.approx((0.6, 0.5), abs=0.06)


@pytest.mark.parametrize(
    ("weekly_error", "calendar_effect", "expected"),
    [(0, 0.5, (0, 0)), (0.02, 0, (0, 0)), (0.15, 0, (0, 0.1)), (-0.1, 0.4, (0.25, 0))],
)
def test_hindcast_errors_shift_the_weights_or_else_the_bias(weekly_error, calendar_effect, expected):
    shape, accumulation = (8, 50, 4), np.arange(1, 5) ** BIAS_POWER
    offsets = np.broadcast_to(0.2 * ndtri(LEVELS), (*shape, len(LEVELS)))
    hindcasts = PooledForecast(np.zeros(shape), offsets, np.full(shape, calendar_effect) * accumulation)
    inputs = SimpleNamespace(
        staleness=np.zeros(shape[:2]), volatility=np.ones(shape[:2]), level=np.ones(shape[:2])
    )
    outcomes = np.where(np.arange(8)[:, None, None] >= np.arange(4), weekly_error * accumulation, NAN)
    calibration = learn_calibration(hindcasts, inputs, np.broadcast_to(outcomes, shape))
    assert (calibration.weight_shift, calibration.bias) == pytest.approx(expected, abs=0.02)
