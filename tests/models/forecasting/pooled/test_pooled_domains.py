"""`pooled` outside `cdc`, on synthetic epidemics whose expected values are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapestry_models.data.archive import Archive
from tapestry_models.data.domain import Location, Target
from tapestry_models.data.panel import Reports
from tapestry_models.data.training import Training
from tapestry_models.data.views import build_view
from tapestry_models.forecasting.pooled.episodes import WINDOW_WEEKS
from tapestry_models.forecasting.pooled.forecaster import PooledForecaster
from tapestry_models.forecasting.pooled.gaps import WEEKS_PER_YEAR
from tapestry_models.forecasting.pooled.layout import build_layout
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Baseline, Recipe
from tapestry_models.scoring.wis import compute_wis, is_covered
from tapestry_models.synthetic.replays import build_vintage_rows
from tapestry_models.weeks import get_season_weeks
from tests.small_domains import ALPINE, LAKES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
START = get_season_weeks("2024-25").start
SPEC = Pooled(steps=120, copies=1, members=("network",))
TOWN = replace(
    LAKES,
    locations=(Location("town"),),
    targets=(Target("cases", "count", "norovirus"),),
    horizons=tuple(range(8)),
    group_columns=(),
)


def simulate_counts(peaks, history_weeks, background=0.03):
    """Return Poisson counts `[week, location]` of one wave a year, from `history_weeks` before `START`."""
    weeks = np.arange(START + 52)[:, None]
    expected = np.array(peaks) * (background + 1 / np.cosh(0.35 * (weeks % WEEKS_PER_YEAR - 26)))
    counts = np.random.default_rng(0).poisson(expected).astype(np.float32)
    counts[: START - history_weeks] = np.nan
    return counts


def build_archive(domain, series):
    rows = [build_vintage_rows(signal, values, 0, domain) for signal, values in series.items()]
    return Archive.from_vintages(pd.concat(rows), domain)


def fit_pooled(archive, spec=SPEC):
    training = Training(archive.until(START).panel(START), Reports({}, START, archive.domain), ())
    return PooledForecaster(spec).fit(training, 1)


def predict_round(spec, state, view):
    return FittedRecipe(Recipe(forecaster=spec, samples=200), 0, state).predict_round(view)


def build_alpine_series():
    """Rates whose scales differ a hundredfold, with a summer pause, and a share in one location."""
    rates = simulate_counts([400, 400, 400], 156, background=0.3) * np.float32([0.03, 3, 0.4])
    rates[np.abs(np.arange(len(rates)) % WEEKS_PER_YEAR - 26) > 18, 0] = np.nan
    shares = simulate_counts([500, 500, 500], 156) * np.float32([np.nan, 0.01, np.nan])
    return {"ILI incidence": rates, "flu share": shares}


@pytest.mark.parametrize(
    ("domain", "series"),
    [
        pytest.param(ALPINE, build_alpine_series(), id="scales"),
        pytest.param(TOWN, {"cases": simulate_counts([200], 52)}, id="one location"),
        pytest.param(LAKES, {"flu_visits": simulate_counts([90, 200, 30, 60, 120, 260], 0)}, id="no history"),
        pytest.param(LAKES, {"flu_visits": simulate_counts([3, 6, 1, 2, 4, 8], 104)}, id="small counts"),
    ],
)
def test_beats_the_baseline_and_covers_the_outcomes(domain, series):
    archive, (name, values) = build_archive(domain, series), next(iter(series.items()))
    state, rounds = fit_pooled(archive), START + np.arange(12, 40, 3)
    views = [build_view(archive, round_, "realtime") for round_ in rounds]
    observed = values[rounds[:, None] + np.arange(len(domain.horizons))]
    pooled, baseline = (
        np.array([predict_round(spec, state, view).quantiles[0] for view in views])
        for spec in (SPEC, Baseline())
    )
    pooled_wis, baseline_wis = (
        compute_wis(quantiles, observed, domain.levels).sum(axis=(0, 1)) for quantiles in (pooled, baseline)
    )
    assert (pooled_wis / baseline_wis).mean() < 0.95, name
    assert is_covered(pooled, observed, 90, domain.levels).mean() > 0.8


def test_a_series_of_rare_cases_is_forecast_near_zero_while_the_others_rise():
    counts = simulate_counts([90, 200, 0, 60, 120, 260], 60)
    counts[START - np.array([1, 9, 20, 21, 35, 50]), 2] = 1
    archive = build_archive(LAKES, {"flu_visits": counts})
    prediction = predict_round(SPEC, fit_pooled(archive), build_view(archive, START + 20, "realtime"))
    quantiles = dict(zip(LAKES.levels, prediction.quantiles[0, :, 2].T, strict=True))
    assert (quantiles[0.75] == 0).all() and (quantiles[0.95] <= 2).all() and (quantiles[0.99] >= 1).all()


def test_a_location_without_values_does_not_change_the_forecasts_of_the_others():
    counts, draws = simulate_counts([90, 200, 0, 60, 120, 260], 60), []
    extended = replace(
        LAKES, locations=(Location("new", groups=("18+",), parent="region / 18+"), *LAKES.locations)
    )
    for domain, values in ((LAKES, counts), (extended, np.insert(counts, 0, np.nan, axis=1))):
        archive, spec = build_archive(domain, {"flu_visits": values}), Pooled(steps=20, copies=1)
        view = build_view(archive, START + 20, "realtime")
        draws.append(predict_round(spec, fit_pooled(archive, spec), view).draws)
    assert np.isfinite(draws[0]).all() and np.median(draws[0][..., 2]) < 0.5
    np.testing.assert_array_equal(draws[0], draws[1][..., 1:])


def test_neighbours_are_the_nearest_locations_or_else_the_family():
    locations = (
        Location("west", latitude=0, longitude=0),
        Location("east", latitude=0, longitude=1),
        Location("remote", latitude=0, longitude=170),
        Location("state"),
        Location("city", parent="state"),
        Location("island"),
    )
    layout = build_layout(replace(TOWN, locations=locations), np.arange(6), np.ones(6, np.float32))
    means = layout.average_neighbours(np.float32([[1, 2, 3, 40, 5, 9]]))[0]
    np.testing.assert_allclose(means[[0, 1, 3, 4, 5]], [2, 1, 5, 40, 4], rtol=0.01)


@settings(max_examples=8)
@given(
    week_count=st.sampled_from([1, 2, 3, 5, 30, 120]),
    gap_weeks=st.sampled_from([0, 1, 40]),
    scale=st.sampled_from([0, 0.02, 1, 1e5]),
    horizon_count=st.sampled_from([1, 8]),
)
def test_any_short_or_interrupted_history_gives_ordered_quantiles(
    week_count, gap_weeks, scale, horizon_count
):
    domain = replace(TOWN, locations=ALPINE.locations, horizons=tuple(range(horizon_count)))
    counts, stop = np.round(scale * simulate_counts([30, 5, 0], 200)), START + 20 - gap_weeks
    counts[: stop - week_count] = counts[stop:] = np.nan
    archive, spec = build_archive(domain, {"cases": counts}), SPEC.model_copy(update={"steps": 20})
    prediction = predict_round(spec, fit_pooled(archive, spec), build_view(archive, START + 20, "realtime"))
    assert (np.diff(prediction.quantiles) >= 0).all() and (prediction.quantiles >= 0).all()
    assert prediction.is_fallback.all() if gap_weeks > WINDOW_WEEKS else not prediction.is_fallback.any()
