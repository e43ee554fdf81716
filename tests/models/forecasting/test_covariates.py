"""Covariates on a synthetic epidemic, whose base forecast extrapolates a damped trend."""

from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import ndtri

from tapestry_models.data.archive import Archive
from tapestry_models.data.domain import Location, Target
from tapestry_models.data.panel import Reports
from tapestry_models.data.statistics import shift_weeks
from tapestry_models.data.training import Training
from tapestry_models.data.views import build_view
from tapestry_models.forecasting.covariates.update import apply_covariates
from tapestry_models.forecasting.covariates.windows import average_relatives, build_reported_windows
from tapestry_models.forecasting.pooled.forecaster import PooledForecaster
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.notes import collect_notes
from tapestry_models.recipes.fits import list_fits
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.scoring.wis import compute_wis, is_covered
from tapestry_models.synthetic.replays import build_vintage_rows
from tests.small_domains import LAKES

WEEK_COUNT, HISTORY_START = 820, 670
ROUNDS = range(780, 812, 4)
DOMAIN = replace(
    LAKES,
    locations=(*(Location(f"county {index}", parent="state") for index in range(9)), Location("state")),
    targets=(Target("visits", "count", "flu"), Target("other_visits", "count", "rsv")),
    group_columns=(),
)
WEEKS, LOCATIONS = np.arange(WEEK_COUNT)[:, None], np.arange(10)


def draw_normal(seed):
    return np.random.default_rng(seed).standard_normal((WEEK_COUNT, 10))


def simulate_counts(seed):
    """Logs are an autoregression of order 2, whose shocks are partly common to the counties."""
    shocks = 0.08 * draw_normal(seed) + 0.1 * draw_normal(seed + 1)[:, :1]
    counts = np.round(100 * (LOCATIONS + 1) * np.exp(lfilter([1], [1, -1.5, 0.56], shocks, axis=0)))
    counts[:, -1] = counts[:, :-1].sum(axis=1)
    return np.where(WEEKS >= HISTORY_START, counts, np.nan)


TRUTH = {"visits": simulate_counts(0), "other_visits": simulate_counts(2)}
TARGET_ROWS = [build_vintage_rows(name, values, 0, DOMAIN) for name, values in TRUTH.items()]


def build_lead(weeks=2, noise_sd=0.1, seed=10):
    return shift_weeks(TRUTH["visits"], -weeks) * np.exp(noise_sd * draw_normal(seed))


def build_archive(*releases, domain=DOMAIN, target_rows=TARGET_ROWS):
    """Each release is a covariate's name, its values, and the age at which they are published."""
    rows = [build_vintage_rows(*release, DOMAIN) for release in releases]
    return Archive.from_vintages(pd.concat([*target_rows, *rows]), domain)


def forecast_trend(view):
    logs = np.log([view.panel[name][-2:] for name in TRUTH])
    steps = np.arange(1, 5)[:, None]
    medians = logs[:, 1:] + (logs[:, 1:] - logs[:, :1]) * (1 - 0.55**steps) * 1.1
    return np.exp(medians[..., None] + 0.13 * steps[..., None] ** 1.05 * ndtri(DOMAIN.levels))


def compute_wis_ratios(archive, forecast, base_forecast=forecast_trend, rounds=ROUNDS):
    """Return the WIS `[target]` of `forecast` relative to that of `base_forecast`, and its 90% coverage."""
    views = [build_view(archive, round_, "realtime") for round_ in rounds]
    outcomes = np.array([[values[round_ : round_ + 4] for values in TRUTH.values()] for round_ in rounds])
    updated, base = (np.array([function(view) for view in views]) for function in (forecast, base_forecast))
    assert (np.diff(updated) >= 0).all()
    updated_wis, base_wis = (compute_wis(each, outcomes).sum(axis=(0, 2)) for each in (updated, base))
    return (updated_wis / base_wis).mean(axis=-1), is_covered(updated, outcomes, 90).mean()


def score_releases(*releases, rounds=ROUNDS):
    def forecast(view):
        return apply_covariates(forecast_trend(view), view, list(dict.fromkeys(each[0] for each in releases)))

    return compute_wis_ratios(build_archive(*releases), forecast, rounds=rounds)


@pytest.mark.parametrize(
    ("values", "age", "max_ratio"),
    [
        pytest.param(build_lead(noise_sd=0), 0, 0.6, id="exact"),
        pytest.param(build_lead(noise_sd=0.2), 0, 0.8, id="noisy"),
        pytest.param(build_lead(1), 0, 0.9, id="one week"),
        pytest.param(build_lead(4), 0, 0.5, id="four weeks"),
        pytest.param(np.log(build_lead()) * (LOCATIONS - 6.5) + 40 * LOCATIONS, 0, 0.8, id="any log scale"),
        pytest.param(-1e6 * build_lead() + 5e8, 0, 0.8, id="negative"),
        pytest.param(build_lead(3), 1, 0.8, id="late"),
        pytest.param(np.where(draw_normal(11) < 1, build_lead(), np.nan), 0, 0.8, id="gaps"),
        pytest.param(np.where(LOCATIONS % 2, build_lead(), np.nan), 0, 0.9, id="some locations"),
        pytest.param(np.where(LOCATIONS == 9, build_lead(3, 0.02), np.nan), 0, 0.9, id="parent only"),
        pytest.param(np.where(WEEKS > 735, build_lead(), np.nan), 0, 0.8, id="one season"),
        pytest.param(np.where(draw_normal(11) < 2.2, 1, 1000) * build_lead(), 0, 0.9, id="typos"),
    ],
)
def test_lead_improves_only_its_target(values, age, max_ratio):
    (led, other), coverage = score_releases(("search", values, age))
    assert led < max_ratio
    assert other == pytest.approx(1, abs=0.01)
    assert coverage > 0.8


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(draw_normal(12), id="noise"),
        pytest.param(draw_normal(12).cumsum(axis=0), id="random walk"),
        pytest.param(draw_normal(12).cumsum(axis=0)[:, :1] + 0 * LOCATIONS, id="common random walk"),
        pytest.param(build_lead(0), id="coincident"),
        pytest.param(np.where(WEEKS < 778, build_lead(), build_lead()[778]), id="stuck"),
        pytest.param(np.where(WEEKS < 778, 1, 1000) * build_lead(), id="changed unit"),
    ],
)
def test_covariate_without_information_costs_at_most_one_percent(values):
    assert (score_releases(("search", values, 0))[0] < 1.01).all()


def test_two_leads_beat_either_despite_a_short_noise_covariate():
    first, second = (("first", build_lead(3, 0.3), 0), ("second", build_lead(3, 0.3, seed=13), 0))
    noise = ("noise", np.where(WEEKS > 745, draw_normal(14), np.nan), 0)
    assert score_releases(first, second, noise)[0][0] < min(
        score_releases(each)[0][0] for each in (first, second)
    )


def test_history_without_holidays_extrapolates_into_them():
    first_round = DOMAIN.get_round_index(date(2024, 11, 23))
    release = ("search", np.where(first_round - 38 < WEEKS, build_lead(), np.nan), 0)
    assert score_releases(release, rounds=range(first_round, first_round + 8))[0][0] < 0.9


def test_incomplete_first_reports_are_not_read_as_a_decline():
    (led, _), coverage = score_releases(("search", 0.5 * build_lead(), 0), ("search", build_lead(), 1))
    assert led < 0.8
    assert coverage > 0.8


@pytest.mark.parametrize(("protocol", "expected"), [("realtime", [1, 2, 2]), ("finalized", [2, 2, 2])])
def test_past_windows_hold_the_kind_of_report_that_the_round_has(protocol, expected):
    ones = np.ones((WEEK_COUNT, 10))
    view = build_view(build_archive(("search", ones, 0), ("search", 2 * ones, 1)), ROUNDS[0], protocol)
    assert (build_reported_windows(view, "search")[:, :3, 0] == expected).all()


def test_late_target_gains_from_a_coincident_covariate():
    late_rows = [build_vintage_rows(name, values, 1, DOMAIN) for name, values in TRUTH.items()]
    archive = build_archive(("search", build_lead(0, 0.02), 0), target_rows=late_rows)

    def forecast_late(view):
        return forecast_trend(view.replace_series({name: view.panel[name][:-1] for name in TRUTH}))

    ratios, _ = compute_wis_ratios(
        archive, lambda view: apply_covariates(forecast_late(view), view, ["search"]), forecast_late
    )
    assert ratios[0] < 0.9


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.where(WEEKS > 790, build_lead(), np.nan), "it had no data by the deadline"),
        (np.where(WEEKS < 776, build_lead(), np.nan), "it was over 3 weeks late"),
        (np.where(WEEKS < 775, build_lead(), build_lead()[775]), "it was over 3 weeks late, or stuck"),
        (np.where(WEEKS > 765, build_lead(), np.nan), "it was constant, or shared under about 32 weeks"),
        (np.full((WEEK_COUNT, 10), 0.1), "it was constant"),
        (draw_normal(12), "it did not improve"),
    ],
)
def test_unused_covariate_changes_nothing_and_is_named(values, reason):
    view = build_view(build_archive(("search", values, 0)), ROUNDS[0], "realtime")
    with collect_notes() as notes:
        updated = apply_covariates(forecast_trend(view), view, ["search"])
    np.testing.assert_array_equal(updated, forecast_trend(view))
    (note,) = notes
    assert note.startswith(f"The covariate search is unused in at least one round: {reason}")


def test_note_names_stale_targets_as_the_cause():
    late_rows = [build_vintage_rows(name, values, 5, DOMAIN) for name, values in TRUTH.items()]
    view = build_view(
        build_archive(("search", build_lead(), 0), target_rows=late_rows), ROUNDS[0], "realtime"
    )
    with collect_notes() as notes:
        apply_covariates(forecast_trend(view), view, ["search"])
    assert notes == [
        "The covariate search is unused in at least one round: every target was over 3 weeks late."
    ]


def test_location_without_data_changes_nothing_and_used_covariate_has_no_note():
    forecasts = []
    for domain in (DOMAIN, replace(DOMAIN, locations=(Location("new", parent="state"), *DOMAIN.locations))):
        view = build_view(build_archive(("search", build_lead(), 0), domain=domain), ROUNDS[0], "realtime")
        with collect_notes() as notes:
            forecasts.append(apply_covariates(forecast_trend(view), view, ["search"])[:, :, -10:])
        assert notes == []
    np.testing.assert_array_equal(*forecasts)


def test_relatives_are_the_parent_and_siblings_or_else_all_others():
    nan = np.nan
    # The children of location 4 are 0 and 2, and those of location 5 are 1 and 3.
    values = np.array([[1, 2, 3, nan, 8, nan], [nan, nan, nan, nan, 8, nan]], np.float32)
    np.testing.assert_array_equal(
        average_relatives(values, LAKES), [[5.5, 4, 4.5, 2, 2, 3.5], [8, 8, 8, 8, nan, 8]]
    )


def test_pooled_uses_covariates_with_the_fit_that_has_none():
    plain, with_search = (
        Recipe(forecaster=Pooled(steps=40, covariates=names), samples=64) for names in ((), ("search",))
    )
    assert list_fits(plain) == list_fits(with_search)
    archive = build_archive(("search", build_lead(), 0))
    training = Training(archive.panel(ROUNDS[0]), Reports({}, ROUNDS[0], DOMAIN), ())
    state = PooledForecaster(plain.forecaster).fit(training, 0)

    def forecast(recipe, view):
        return FittedRecipe(recipe, 0, state).predict_round(view).quantiles

    (led, other), _ = compute_wis_ratios(
        archive, partial(forecast, with_search), partial(forecast, plain), ROUNDS[::2]
    )
    assert led < 0.8
    assert other == pytest.approx(1, abs=0.01)
