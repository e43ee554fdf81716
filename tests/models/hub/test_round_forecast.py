"""Horizon -1 and the season's end, on synthetic data with known answers."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tapestry_models.data.archive import Archive
from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.data.views import build_view
from tapestry_models.forecasting.network.forecaster import NetworkForecaster
from tapestry_models.forecasting.recipe_nowcasts import compute_recipe_nowcast
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.hub.extra_targets import (
    CATEGORIES,
    classify_rate_change,
    compute_peak_week_probabilities,
)
from tapestry_models.hub.hub_columns import to_hub_columns
from tapestry_models.hub.round_forecast import build_round_forecast
from tapestry_models.hub.rules import build_default_rules
from tapestry_models.hub.season_end import draw_season_trajectories
from tapestry_models.hub.season_rules import get_season_rules
from tapestry_models.hub.tables import build_submission_rows
from tapestry_models.hub.validation import find_violations
from tapestry_models.notes import collect_notes
from tapestry_models.nowcasting.distribution import Nowcast
from tapestry_models.nowcasting.settled import draw_newest_week, draw_settled_values
from tapestry_models.places import LOCATIONS, POPULATIONS, US
from tapestry_models.recipes.network import Network
from tapestry_models.recipes.recipe import Baseline, Recipe
from tapestry_models.recipes.reporting import Correction, Nowcaster
from tapestry_models.reporting.transport import FLOOR_SHARE
from tapestry_models.signals import LEVELS
from tapestry_models.weeks import get_season_weeks, get_week_index, week_date

ROUND = get_week_index(date(2025, 12, 6))
SIGNAL = "flu_admissions"
BASELINE = FittedRecipe(Recipe(forecaster=Baseline(), samples=200), 1, {})


def build_revised_view(final, first=None, round_=ROUND):
    """Build a view whose weeks are first reported as `first[week, location]`, and as `final` a week later."""
    weeks = pd.to_datetime([week_date(week) for week in range(round_ - len(final), round_)])
    cells = pd.MultiIndex.from_product([weeks, LOCATIONS], names=["week_end", "location"]).to_frame(
        index=False
    )
    releases = [
        cells.assign(value=values.ravel(), round=cells["week_end"] + pd.Timedelta(weeks=delay))
        for delay, values in ((1, final if first is None else first), (2, final))
    ]
    rows = pd.concat(releases, ignore_index=True).assign(signal=SIGNAL, released=lambda rows: rows["round"])
    return build_view(Archive.from_vintages(rows), round_, "realtime")


def build_submission(hub, forecast, rules):
    rows = build_submission_rows(hub, forecast, rules)
    return to_hub_columns(rows, forecast.domain, forecast.reference_date, rules)


def compute_default_nowcast(view):
    return compute_recipe_nowcast(BASELINE.recipe, {}, None, view)[0]


def draw_default_newest_week(view, next_week, rng):
    return draw_newest_week(view, SIGNAL, compute_default_nowcast(view), next_week, rng)


def build_ridge_recipe(factor):
    """Return a recipe whose ridge nowcaster multiplies the newest report, plus its floor, by `factor`."""
    correction = Correction(nowcaster=Nowcaster(kind="ridge", features="age"))
    state = {f"{SIGNAL}.by_age": np.log([[factor, 1, 1, 1]]), f"{SIGNAL}.by_location": np.zeros(53)}
    return FittedRecipe(Recipe(forecaster=Baseline(), correction=correction, samples=200), 1, {}, state)


def test_each_recipe_submits_its_own_nowcast_as_horizon_minus_one():
    final = np.full((60, 53), 1000.0)
    view, floor = build_revised_view(final, 0.8 * final), FLOOR_SHARE * 1000
    correction = Correction(nowcaster=Nowcaster(kind="chain"))
    chain = FittedRecipe(Recipe(forecaster=Baseline(), correction=correction, samples=200), 1, {}, {})
    cases = [(BASELINE, 1000), (chain, 1000)]
    cases += [(build_ridge_recipe(factor), (800 + floor) * factor - floor) for factor in (1.5, 0.9)]
    for fitted, expected in cases:
        forecast = build_round_forecast(fitted, view)
        assert forecast.quantiles[0, 0, :, LEVELS.index(0.5)] == pytest.approx(expected, rel=0.01)
        newest_week = forecast.flu_season[:, view.origin - get_season_weeks("2025-26").start]
        assert np.median(newest_week, axis=0) == pytest.approx(max(expected, 800), rel=0.01)


def test_the_learned_nowcast_supplies_cells_that_a_reconstruction_lacks(monkeypatch):
    final, reconstruction = np.full((60, 53), 1000.0), np.full((6, 4, 53), 1234.0)
    reconstruction[..., -1] = np.nan
    monkeypatch.setattr(NetworkForecaster, "reconstruct", lambda self, state, view: state["values"])
    recipe = Recipe(forecaster=Network(reconstruction=0.5))
    nowcast = compute_recipe_nowcast(
        recipe, {"values": reconstruction}, None, build_revised_view(final, 0.8 * final)
    )
    assert nowcast.median[0, 0, -2:] == pytest.approx([1234, 1000], abs=2)


def test_an_imputed_week_is_centred_on_the_nowcast_with_the_spread_of_the_interpolation():
    final, rng = np.full((60, 53), 100.0), np.random.default_rng(0)
    final[-1, 0] = np.nan
    next_week = np.tile(np.linspace(50, 150, 101)[:, None], 53)
    view = build_revised_view(final)
    nowcast = compute_default_nowcast(view)
    assert draw_newest_week(view, SIGNAL, nowcast, next_week, rng)[[0, 50, 100], 0] == pytest.approx(
        [75, 100, 125]
    )
    draws = draw_newest_week(view, SIGNAL, nowcast.recentre(np.full((4, 53), 130.0)), next_week, rng)
    assert np.quantile(draws[:, 0], [0, 0.5]) == pytest.approx([(115 - 25 + 3) * 133 / 118 - 3, 130])


def test_a_mostly_incomplete_first_report_is_corrected():
    final = np.full((60, 53), 1000.0)
    draws = draw_default_newest_week(
        build_revised_view(final, 0.3 * final), np.full((5, 53), 1200.0), np.random.default_rng(0)
    )
    assert draws == pytest.approx(1000, rel=0.01)


def test_horizon_minus_one_learns_each_locations_revision():
    final = np.full((60, 53), 1000.0)
    first = final.copy()
    first[:, 3] = 700
    draws = draw_default_newest_week(
        build_revised_view(final, first), np.zeros((500, 53)), np.random.default_rng(0)
    )
    medians = np.median(draws, axis=0)
    assert np.delete(medians, 3) == pytest.approx(1000, rel=0.02)
    assert medians[3] == pytest.approx(1000, rel=0.03)
    assert np.quantile(draws[:, US], 0.98) < 1100  # No state's revision is copied to the nation.


def test_horizon_minus_one_has_a_default_width_until_the_archive_shows_no_revisions():
    def compute_interval_width(weeks):
        view = build_revised_view(np.full((weeks, 53), 1000.0))
        draws = draw_default_newest_week(view, np.zeros((2000, 53)), np.random.default_rng(0))
        return np.log(np.quantile(draws, 0.95) / np.quantile(draws, 0.05))

    assert compute_interval_width(1) > 0.15 and compute_interval_width(60) < 0.02


def test_a_week_once_reported_as_zero_does_not_inflate_later_ones():
    final = np.full((60, 53), 1000.0)
    first = final.copy()
    first[-6] = 0
    draws = draw_default_newest_week(
        build_revised_view(final, first), np.zeros((500, 53)), np.random.default_rng(0)
    )
    assert np.quantile(draws, 0.999) < 1300


def test_a_restated_total_does_not_lower_later_reports():
    final = np.full((60, 53), 1000.0)
    view = build_revised_view(final)
    rows = view.archive.changes[SIGNAL]
    restated = rows.select((rows.location == US) & (rows.round == rows.week + 1) & (rows.week < ROUND - 2))
    rows.value[(rows.location == US) & (rows.week < ROUND - 2)] = 1200
    restated = restated._replace(round=np.full(len(restated.round), ROUND))
    archive = Archive({SIGNAL: type(rows)(*map(np.concatenate, zip(rows, restated, strict=True)))})
    view = build_view(archive, ROUND, "realtime")
    draws = draw_settled_values(
        view, SIGNAL, compute_default_nowcast(view), 4, 2000, np.random.default_rng(0)
    )
    low, median = np.quantile(draws[..., US], [0.025, 0.5], axis=0)
    assert median.min() >= 999 and low.min() > 880


def test_horizon_minus_one_is_correlated_with_horizon_zero():
    rng = np.random.default_rng(0)
    next_week = rng.normal(1000, 100, (2000, 53))
    view = build_revised_view(rng.uniform(900, 1100, (60, 53)), np.full((60, 53), 900.0))
    draws = draw_default_newest_week(view, next_week, rng)
    assert np.corrcoef(draws[:, 0], next_week[:, 0])[0, 1] > 0.2


def test_an_unreported_week_lies_between_the_last_report_and_the_trajectory():
    final = np.full((60, 53), 100.0)
    final[-2:, 0], final[:, 1] = np.nan, np.nan
    draws = draw_default_newest_week(
        build_revised_view(final), np.full((5, 53), 400.0), np.random.default_rng(0)
    )
    assert draws[0, :2] == pytest.approx([300, 400]) and draws[:, 2] == pytest.approx(100, rel=0.2)


def test_trajectories_follow_earlier_seasons_to_their_peak():
    seasons = [get_season_weeks(name) for name in ("2022-23", "2023-24", "2024-25", "2025-26")]
    curve = np.concatenate([1000 * np.exp(-(((np.arange(len(weeks)) - 28) / 6) ** 2)) for weeks in seasons])
    final, known = np.tile(curve[:, None], 53), ROUND - seasons[0].start
    forecast = np.tile(final[known - 1 : known + 4], (50, 1, 1))
    view = build_revised_view(final[:known])
    paths = draw_season_trajectories(view, compute_default_nowcast(view), forecast, np.random.default_rng(0))
    assert paths.shape == (50, 53, 53)
    assert np.median(paths[:, :22], axis=0) == pytest.approx(final[-53:][:22], rel=0.01, abs=0.5)
    assert np.median(paths.argmax(axis=1)) == 28
    assert np.median(paths.max(axis=1)) == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize(
    ("change", "horizon", "population", "category"),
    [
        *((14, 0, 5e6, "stable"), (15, 0, 5e6, "increase"), (84, 0, 5e6, "increase")),
        *((85, 0, 5e6, "large_increase"), (-85, 0, 5e6, "large_decrease"), (-85, 1, 5e6, "decrease")),
        *((49, 3, 5e6, "stable"), (9, 0, 5e5, "stable"), (10, 0, 5e5, "large_increase")),
    ],
)
def test_rate_change_thresholds(change, horizon, population, category):
    assert (
        CATEGORIES[classify_rate_change(np.array(change), horizon, population, get_season_rules("2025-26"))]
        == category
    )


def test_tied_weeks_share_the_peak_and_every_week_has_positive_probability():
    probabilities = compute_peak_week_probabilities(
        np.array([[5, 5, np.nan, 1], [9, 2, np.nan, 1]])[..., None]
    )
    assert probabilities[0] == pytest.approx(0.99 * np.array([0.75, 0.25, 0, 0]) + 0.0025)


@settings(max_examples=4, phases=[Phase.generate])
@given(st.integers(0, 2**32), st.sampled_from([-18, 0, 30, 34]), st.sampled_from([3, 80]), st.floats(0, 0.9))
def test_any_gaps_zeros_and_outliers_give_a_valid_submission(seed, shift, weeks, missing):
    rng = np.random.default_rng(seed)
    first, final = rng.choice([0, 3, 80, 5e7], (2, weeks, 53), p=[0.4, 0.3, 0.29, 0.01])
    final[rng.random(final.shape) < missing], first[:, -1], final[:, -1] = np.nan, np.nan, np.nan
    view = build_revised_view(final, first, ROUND + shift)
    rules = build_default_rules(FLUSIGHT, view.reference_date)
    table = build_submission(FLUSIGHT, build_round_forecast(BASELINE, view), rules)
    populations = dict(zip(LOCATIONS, POPULATIONS, strict=True))
    assert find_violations(table, str(view.reference_date), rules, populations) == []
    assert table.groupby("target", observed=True)["location"].nunique().tolist() == [52] * 5


def test_horizons_and_locations_that_a_hub_stops_listing_are_left_out():
    view = build_revised_view(np.full((20, 53), 100.0))
    rules = build_default_rules(FLUSIGHT, view.reference_date)
    for name, dropped in (("horizon", "-1"), ("location", "72")):
        rules.model_tasks[0].task_ids[name].optional.remove(dropped)
    with collect_notes() as notes:
        table = build_submission(FLUSIGHT, build_round_forecast(BASELINE, view), rules)
    assert find_violations(table, str(view.reference_date), rules, {}) == []
    assert (table["target"] == "wk inc flu hosp").sum() == 4 * 52 * (23 + 100)
    assert any("1,311 of the 6,095 quantile rows of wk inc flu hosp" in text for text in notes)


def test_revisions_can_reorder_past_weeks_that_are_nearly_tied():
    rng = np.random.default_rng(0)
    view = build_revised_view(np.full((60, 53), 1000.0))
    spread = Nowcast(np.tile(np.linspace(950, 1050, 23), (4, 53, 1)), np.ones((1, 53)))
    draws = draw_settled_values(view, SIGNAL, spread, 8, 2000, rng)[:, [5, 7], 0]
    assert np.quantile(draws, [0.05, 0.5, 0.95]) == pytest.approx([959, 1000, 1041], abs=3)
    assert 0.2 < (draws[:, 0] > draws[:, 1]).mean() < 0.3  # Half of 1 - 0.7 ** 2.


def test_winters_without_an_epidemic_do_not_lower_the_expected_peak():
    seasons = [get_season_weeks(name) for name in ("2022-23", "2023-24", "2024-25", "2025-26")]
    curves = [np.exp(-(((np.arange(len(weeks)) - 28) / 6) ** 2)) for weeks in seasons]
    final = np.tile(
        np.concatenate(list(map(np.multiply, curves, (10, 10, 1000, 1000), strict=True)))[:, None], 53
    )
    round_ = seasons[-1].start + 10
    known = round_ - seasons[0].start
    view, forecast = (
        build_revised_view(final[:known], round_=round_),
        np.tile(final[known - 1 : known + 4], (50, 1, 1)),
    )
    paths = draw_season_trajectories(view, compute_default_nowcast(view), forecast, np.random.default_rng(0))
    assert np.median(paths.max(axis=1)) == pytest.approx(1000, rel=0.15)
