"""Masks, exclusions and adjustments, on synthetic data with known answers."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.data.archive import Archive
from tapestry_models.data.cdc import CDC
from tapestry_models.data.hubs import FLUSIGHT, PEAK_SIZE, PEAK_WEEK, RATE_CHANGE
from tapestry_models.data.views import build_view
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.rounds import FittedRecipe, RoundPrediction, compute_quantiles
from tapestry_models.hub.adjustments import adjust_prediction
from tapestry_models.hub.anomalies import find_anomalies
from tapestry_models.hub.decided_round import DecidedRound
from tapestry_models.hub.decisions import Adjustment, Exclusion, Mask, select_decisions
from tapestry_models.hub.manual_masks import build_review_view, find_revised_values, mask_archive
from tapestry_models.hub.rules import build_default_rules
from tapestry_models.hub.tables import build_submission_rows
from tapestry_models.recipes.recipe import Baseline, Recipe
from tapestry_models.synthetic.replays import build_vintage_rows
from tests.review_inputs import build_flat_forecast
from tests.small_domains import LAKES

REFERENCE = date(2025, 12, 6)
ROUND, DEADLINE = LAKES.get_round_index(REFERENCE), LAKES.deadlines.get_deadline(REFERENCE)
NEWEST_WEEK, HOUR = REFERENCE - timedelta(weeks=1), timedelta(hours=1)
ATHENS, REGION = (LAKES.location_indices[f"{code} / 0-17"] for code in ("athens", "region"))
MEDIAN, LOW, HIGH = map(LAKES.levels.index, (0.5, 0.05, 0.95))


class UniformForecaster:
    """Draws evenly within 10% of `factor` times the last report."""

    def __init__(self, factor):
        self.factor = factor

    def predict(self, state, view, samples, rng):
        last = [pd.DataFrame(view.panel[name]).ffill().iloc[-1] for name in view.domain.target_names]
        shares = np.linspace(0.9, 1.1, samples)[:, None, None, None]
        return np.repeat(self.factor * shares * np.array(last)[:, None], 4, axis=2)


def build_archive(newest=1000.0, revised=None):
    """Every child reports 1000, except Athens's children in the newest week."""
    values = np.full((ROUND, 6), np.nan)
    values[-20:] = [1000] * 4 + [2000] * 2
    values[-1, ATHENS] = newest
    tables = [build_vintage_rows("flu_visits", values, 0, LAKES)]
    if revised is not None:
        values[-1, ATHENS] = revised
        tables.append(build_vintage_rows("flu_visits", values, 1, LAKES))
    return Archive.from_vintages(pd.concat(tables), LAKES)


def create_decision(kind, **fields):
    scope = {"first_round": REFERENCE, "last_round": REFERENCE}
    if kind is Mask:
        scope = {"first_week": NEWEST_WEEK, "last_week": NEWEST_WEEK}
    series = {"signals": ["flu_visits"], "locations": ["athens / 0-17"]}
    return kind(**{"id": 1, "made_at": DEADLINE - HOUR, "reason": "Test", **scope, **series, **fields})


def create_value_mask(value=1500):
    return create_decision(Mask, values=[{"location": "athens / 0-17", "week": NEWEST_WEEK, "value": value}])


def decide_round(*decisions, archive=None):
    archive = archive or build_archive()

    def load_model(name):
        forecaster = UniformForecaster({"flat": 1, "double": 2, "absent": np.nan}[name])
        recipe = Recipe(forecaster=Baseline(), samples=201)
        return FittedRecipe(recipe, 1, {}, create_predictor=lambda: forecaster), archive

    domain, view = archive.domain, build_view(archive, ROUND, "realtime")
    decided = DecidedRound(load_model, "flat", view, domain.target_names, domain.is_forecast, decisions)
    return decided.build_forecast(None)[1], decided


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"scale": 1.5}, [1365, 1500, 1635]),
        ({"widen": 2}, [828, 1000, 1180]),
        ({"recipe": "double"}, [1820, 2000, 2180]),
        ({"recipe": "double", "scale": 0.5, "widen": 3}, [754, 1000, 1270]),
    ],
)
def test_an_adjustment_changes_its_series_and_their_parent_only(fields, expected):
    original, _ = decide_round()
    forecast, decided = decide_round(create_decision(Adjustment, **fields))
    assert forecast.quantiles[0, 1:, ATHENS][:, [LOW, MEDIAN, HIGH]].tolist() == [expected] * 4
    assert forecast.quantiles[0, 1, REGION, MEDIAN] == expected[1] + 1000
    samples = forecast.trajectories[:, 0, 1:]
    assert np.abs(samples[..., REGION] - samples[..., ATHENS] - samples[..., 2]).max() <= 1
    assert np.median(samples[..., ATHENS]) == pytest.approx(expected[1], abs=5)
    is_changed = (forecast.quantiles != original.quantiles)[0, 1:].any(axis=(0, 2))
    assert np.flatnonzero(is_changed).tolist() == [ATHENS, REGION]
    without = decided.compute_counterfactuals()[1][0]
    np.testing.assert_array_equal(without[:, is_changed], original.quantiles[0, 1:][:, is_changed])
    assert np.isnan(without[:, ~is_changed]).all()


def test_widening_moves_no_positive_trajectory_to_zero():
    forecast, _ = decide_round(create_decision(Adjustment, widen=20))
    assert forecast.trajectories[:, 0, 1:, ATHENS].min() == round(1000 * 0.9**20)


def test_an_adjustment_leaves_unrelated_parents_that_are_not_sums_unchanged():
    view = build_view(build_archive(), ROUND, "realtime")
    draws = np.full((10, *LAKES.draw_shape), 10, np.float32)
    prediction = RoundPrediction(compute_quantiles(draws, LAKES), draws[0] < 0, lambda: draws)
    adjusted = adjust_prediction(prediction, [create_decision(Adjustment, scale=2)], view, None)
    assert adjusted.quantiles[0, 0, :, MEDIAN].tolist() == [20, 10, 10, 10, 30, 10]
    np.testing.assert_array_equal(adjusted.draws[:, 1:], draws[:, 1:])


def test_a_parent_is_adjusted_through_its_children():
    forecast, _ = decide_round(create_decision(Adjustment, locations=["region / 0-17"], scale=2))
    assert forecast.quantiles[0, 1, :, MEDIAN].tolist() == [2000, 1000, 2000, 1000, 4000, 2000]


def test_taking_a_recipe_that_lacks_the_series_is_an_error():
    with pytest.raises(TapestryError, match="forecasts none of these series"):
        decide_round(create_decision(Adjustment, recipe="absent"))


def test_flusights_extra_targets_follow_adjustments_and_exclusions():
    values = np.full((ROUND, 53), np.nan)
    values[-20:] = 1000
    archive = Archive.from_vintages(build_vintage_rows("flu_admissions", values, 0))
    forecast, _ = decide_round(
        create_decision(Adjustment, signals=["flu_admissions"], locations=["01"], scale=20),
        create_decision(Exclusion, signals=[PEAK_WEEK], locations=["01"]),
        create_decision(Exclusion, signals=[], locations=["02"]),
        archive=archive,
    )
    rows = build_submission_rows(FLUSIGHT, forecast, build_default_rules(FLUSIGHT, REFERENCE))
    alabama = rows[rows["location"] == "01"].set_index(["target", "output_type_id"])["value"].sort_index()
    assert alabama[RATE_CHANGE, "large_increase"].astype(float).min() > 0.99
    assert float(alabama[PEAK_SIZE, "0.01"].item()) >= 18_000
    # The forecaster has no data for ED visits, so they would all be the baseline's.
    assert set(alabama.index.get_level_values("target")) == {"wk inc flu hosp", RATE_CHANGE, PEAK_SIZE}
    assert set(CDC.location_keys) - set(rows["location"]) == {"02"}
    assert PEAK_WEEK in set(rows["target"])


def test_a_mask_changes_the_forecast_and_its_effect_is_measured():
    forecast, decided = decide_round(create_value_mask(), archive=build_archive(1500))
    assert forecast.quantiles[0, 1, ATHENS, MEDIAN] == 1000
    assert decided.compute_counterfactuals()[1][0, 0, ATHENS, MEDIAN] == 1500


@pytest.mark.parametrize(
    ("mask", "revised", "expected"),
    [
        (create_value_mask(), 1500, np.nan),
        (create_value_mask(), 990, 990),
        (create_decision(Mask), 990, np.nan),
    ],
    ids=["repeated", "corrected", "any value"],
)
def test_a_mask_lasts_until_its_value_is_revised(mask, revised, expected):
    archive = build_archive(1500, revised)
    published = build_view(archive, ROUND + 1, "realtime")
    view = build_view(mask_archive(archive, [mask], published), ROUND + 1, "realtime")
    np.testing.assert_array_equal(view.panel["flu_visits"][-3:-1, :2], [[1000, 1000], [expected, 1000]])
    assert np.isnan(view.reports["flu_visits"][-2, 0, ATHENS])
    assert [value for _, value in find_revised_values(mask, published)] == [990] * (expected == 990)
    assert archive.panel(ROUND)["flu_visits"][-1, ATHENS] == revised


def list_warnings(masks, archive, round_):
    published = build_view(archive, round_, "realtime")
    view = build_review_view(
        build_view(mask_archive(archive, masks, published), round_, "realtime"), published
    )
    anomalies = find_anomalies(view, build_flat_forecast(LAKES, 1000), ["flu_visits"], masks)
    return [anomaly for anomaly in anomalies if anomaly.location == ATHENS]


def test_a_masked_report_stays_visible_and_is_not_reported_as_missing():
    archive, mask = build_archive(1500), create_value_mask()
    view, _ = decide_round(mask, archive=archive)[1].build_forecast(None)
    assert np.isnan(view.panel["flu_visits"][-1, ATHENS])
    assert view.archive.panel(ROUND)["flu_visits"][-1, ATHENS] == 1500
    assert list_warnings([mask], archive, ROUND) == []


def test_a_revised_masked_report_is_flagged_on_its_series_until_it_is_masked_again():
    archive, masks = build_archive(1500, 1490), [create_value_mask()]
    (warning,) = list_warnings(masks, archive, ROUND + 1)
    assert warning.text == "mask 1 no longer covers 2025-11-29, which was revised from 1,500 to 1,490."
    assert warning.weeks == range(ROUND - 1, ROUND) and 1 < warning.severity < np.inf
    assert list_warnings([*masks, create_value_mask(1490)], archive, ROUND + 1) == []
    assert list_warnings(masks, archive, ROUND + 4) == []


@given(st.integers(-500, 500), st.none() | st.integers(1, 500), st.integers(-3, 3))
def test_nothing_done_after_a_deadline_changes_that_rounds_masks(made_hours, lifetime_hours, round_offset):
    made_at, reference = DEADLINE + made_hours * HOUR, REFERENCE + timedelta(weeks=round_offset)
    revoked_at, deadline = (
        lifetime_hours and made_at + lifetime_hours * HOUR,
        LAKES.deadlines.get_deadline(reference),
    )
    mask = create_decision(Mask, made_at=made_at, revoked_at=revoked_at)
    was_in_force = made_at <= deadline and not (revoked_at and revoked_at <= deadline)
    expected = (create_decision(Mask, made_at=made_at),) if was_in_force else ()
    assert select_decisions([mask], LAKES, reference) == expected


def test_an_exclusion_applies_to_its_rounds_and_keeps_the_omitted_forecast():
    exclusion = create_decision(Exclusion, last_round=REFERENCE + timedelta(weeks=1))
    references = [REFERENCE + timedelta(weeks=offset) for offset in (-1, 0, 1, 2)]
    assert [len(select_decisions([exclusion], LAKES, day)) for day in references] == [0, 1, 1, 0]
    archive = replace(build_archive(), domain=replace(LAKES, sums_children=False))
    forecast, decided = decide_round(exclusion, archive=archive)
    assert np.flatnonzero(~forecast.is_submitted[0]).tolist() == [ATHENS]
    medians = decided.compute_counterfactuals()[1][0, 0, :, MEDIAN]
    np.testing.assert_array_equal(medians, [1000] + [np.nan] * 5)
