"""Field cases 23 to 27: the default recipe on the real pack."""

from datetime import date
from functools import cache

import numpy as np
import pytest

from tapestry_models.data.archive import Archive
from tapestry_models.forecasting.pooled.forecaster import PooledForecaster
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.hub.anomalies import find_anomalies
from tapestry_models.hub.anomaly_groups import format_warnings, group_anomalies
from tapestry_models.hub.extra_targets import compute_peak_sizes
from tapestry_models.hub.round_forecast import build_round_forecast
from tapestry_models.places import PLACES, POPULATIONS
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.signals import LEVELS, TARGETS
from tapestry_models.weeks import get_season, get_week_index
from tests.loading import load_archive, load_training

pytestmark = pytest.mark.pack
INDEX = {place.abbreviation: index for index, place in enumerate(PLACES)}
FLU, FLU_ED, MEDIAN = 0, TARGETS.index("flu_ed"), LEVELS.index(0.5)


@pytest.fixture(scope="module")
def archive(pack_home):
    return load_archive(pack_home)


@pytest.fixture(scope="module")
def forecast_round(pack_home, archive):
    @cache
    def fit_season(season):
        return PooledForecaster(Pooled()).fit(load_training(pack_home, season), 42)

    def forecast_round(reference, data=archive):
        day = date.fromisoformat(reference)
        fitted = FittedRecipe(Recipe(forecaster=Pooled()), 42, fit_season(get_season(day)))
        view = fitted.build_view(data, get_week_index(day))
        return view, build_round_forecast(fitted, view)

    return forecast_round


def list_warnings(view, forecast):
    return "\n".join(format_warnings(group_anomalies(find_anomalies(view, forecast, TARGETS), view.domain)))


@pytest.mark.parametrize("reference", ["2025-01-04", "2025-02-08", "2025-12-27"])
def test_field_case_23_tails_stay_below_the_bounds_without_a_clip(forecast_round, reference):
    _, forecast = forecast_round(reference)
    limit = 0.001 * np.array(POPULATIONS)
    assert forecast.quantiles[FLU_ED].max() < 0.25
    assert (forecast.quantiles[:3].max(axis=(0, 1, 3)) <= limit).all()
    assert (np.quantile(compute_peak_sizes(forecast.flu_season), 0.99, axis=0) <= limit).all()


def test_field_case_24_growth_is_not_extrapolated_over_a_gap(forecast_round):
    north_dakota = forecast_round("2025-01-04")[1].quantiles[FLU_ED, 1, INDEX["ND"]]
    assert 0.027 / 2 < north_dakota[MEDIAN] < 0.027 * 2 and north_dakota[-1] < 0.15
    assert forecast_round("2026-01-03")[1].quantiles[FLU_ED, :, INDEX["MO"]].max() < 0.25


def test_field_case_25_a_feed_stuck_at_zero_is_masked_and_flagged(forecast_round):
    view, forecast = forecast_round("2026-01-10")
    assert 0.041 / 2 < forecast.quantiles[FLU_ED, 1, INDEX["WY"], MEDIAN] < 0.041 * 2
    assert list_warnings(view, forecast).count("_ed, Wyoming: feed stuck at zero") == 3
    summer = get_week_index(date(2025, 7, 5)) + np.arange(8)
    assert (view.panel["rsv_admissions"][summer, INDEX["VT"]] == 0).any()
    assert np.isfinite(view.panel["rsv_admissions"][summer, INDEX["VT"]]).all()


def test_field_case_26_the_peak_is_not_below_the_reported_high(forecast_round):
    view, forecast = forecast_round("2025-01-25")
    reported_high = np.nanmax(view.panel["flu_admissions"][-9:], axis=0)
    low, median = np.quantile(compute_peak_sizes(forecast.flu_season), [0.025, 0.5], axis=0).round()
    assert reported_high[INDEX["US"]] == 35_972
    assert (median >= reported_high).all() and low[INDEX["US"]] > 0.9 * 35_972


def test_field_case_27_an_old_typo_is_masked_and_flagged(forecast_round, archive):
    rows, california = archive.changes["flu_admissions"], INDEX["CA"]
    cell = (rows.location == california) & (rows.week == get_week_index(date(2025, 12, 20)))
    typo = rows._replace(value=np.where(cell, np.float32(694_000), rows.value))
    view, forecast = forecast_round("2026-01-10", Archive({**archive.changes, "flu_admissions": typo}))
    actual, expected = (
        np.median(compute_peak_sizes(result.flu_season)[:, california])
        for result in (forecast, forecast_round("2026-01-10")[1])
    )
    assert actual == pytest.approx(expected, rel=0.1)
    assert "California: implausible value for 2025-12-20 (reported 694,000)" in list_warnings(view, forecast)


def test_a_real_round_has_under_ten_groups_of_warnings(forecast_round):
    for reference in ("2025-11-22", "2025-12-20", "2025-12-27", "2026-01-31", "2026-04-04"):
        view, forecast = forecast_round(reference)
        groups = group_anomalies(find_anomalies(view, forecast, TARGETS), view.domain)
        assert 0 < sum(not group.is_minor for group in groups) < 10
