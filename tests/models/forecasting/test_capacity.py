"""Saturation toward an epidemic's capacity, and the clip at the hubs' bounds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.data.archive import Archive
from tapestry_models.forecasting.capacity import estimate_capacity, saturate
from tapestry_models.forecasting.rounds import FittedRecipe, forecast_rounds
from tapestry_models.hub.round_forecast import build_round_forecast
from tapestry_models.places import POPULATIONS
from tapestry_models.recipes.recipe import Baseline, Recipe
from tapestry_models.signals import TARGETS
from tapestry_models.weeks import get_season_weeks


@given(st.floats(0, 10), st.floats(0.1, 10), st.integers(1, 4))
def test_saturation_keeps_order_and_low_values_and_stays_below_the_limit(start, headroom, sharpness):
    values = np.linspace(-5, 50, 200)
    saturated = saturate(values, np.array(start), np.array(start + headroom), sharpness)
    assert (np.diff(saturated) > 0).all() and saturated.max() < start + headroom
    np.testing.assert_array_equal(saturated[values <= start], values[values <= start])


@pytest.mark.parametrize(
    ("typical_peak", "current_level", "expected"),
    [(0.01, 0.001, 0.06), (0.01, 0.03, 0.15), (0.1, 0.1, 0.25), (0.1, 0.4, 0.5)],
)
def test_capacity_follows_history_and_yields_to_reports(typical_peak, current_level, expected):
    capacity = estimate_capacity("covid_ed", np.array(typical_peak), np.array(current_level))
    assert capacity == pytest.approx(expected)


def test_any_forecaster_is_clipped_at_flusights_bounds():
    class UnboundedForecaster:
        def predict(self, state, view, samples, rng):
            return np.full((samples, 6, 4, 53), 1e9)

    fitted = FittedRecipe(Recipe(forecaster=Baseline(), samples=8), 42, {})
    fitted.forecaster, round_ = UnboundedForecaster(), get_season_weeks("2025-26").start + 22
    maxima = forecast_rounds(fitted, Archive({}), [round_]).groupby(["signal", "location"])["q0.99"].max()
    assert maxima["flu_ed"].max() == 0.25 and maxima["covid_ed"].max() == 1
    assert maxima["flu_admissions", "39"] == 59_416
    forecast = build_round_forecast(fitted, fitted.build_view(Archive({}), round_))
    assert forecast.quantiles[TARGETS.index("flu_ed")].max() == 0.25
    assert (np.nanmax(forecast.flu_season, axis=(0, 1)) <= 0.005 * np.array(POPULATIONS)).all()
