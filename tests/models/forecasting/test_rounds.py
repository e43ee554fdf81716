from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.data.archive import Archive
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.views import build_view, count_stand_ins
from tapestry_models.errors import LeakError
from tapestry_models.forecasting.rounds import FittedRecipe, compute_quantiles, forecast_rounds
from tapestry_models.notes import collect_notes
from tapestry_models.places import LOCATIONS
from tapestry_models.recipes.recipe import Baseline, Recipe
from tapestry_models.signals import LEVELS, QUANTILE_COLUMNS
from tapestry_models.weeks import get_week_index, week_date

ROUND = get_week_index(date(2026, 1, 17))
OHIO = LOCATIONS.index("39")


def build_archive(*rows, signal="flu_admissions"):
    """Build an archive from (location, week, round, value) rows, with indices relative to `ROUND`."""
    records = [
        (
            signal,
            location,
            week_date(ROUND + week),
            week_date(ROUND + round_offset),
            CDC_DEADLINES.get_deadline(week_date(ROUND + round_offset)),
            value,
        )
        for location, week, round_offset, value in rows
    ]
    table = pd.DataFrame(records, columns=["signal", "location", "week_end", "round", "released", "value"])
    return Archive.from_vintages(
        table.astype({"week_end": "datetime64[ns]", "round": "datetime64[ns]", "value": float})
    )


def forecast_baseline(archive):
    table = forecast_rounds(
        FittedRecipe(Recipe(forecaster=Baseline(), samples=200), 42, {}), archive, [ROUND]
    )
    return table.set_index(["signal", "location", "horizon"]).sort_index()[list(QUANTILE_COLUMNS)]


def test_field_case_09_a_backtest_does_not_see_the_future():
    known = [("39", -2, -1, 20), ("39", -1, 0, 30)]
    forecast = forecast_baseline(build_archive(*known, ("39", 0, 1, 500)))
    assert forecast.loc[("flu_admissions", "39"), "q0.5"].tolist() == [30] * 4
    assert forecast.equals(forecast_baseline(build_archive(*known, ("39", 0, 1, 3))))


@pytest.mark.parametrize(
    ("protocol", "inputs", "stand_ins"),
    [
        ("realtime", [20, np.nan], 0),
        ("strict", [20, np.nan], 0),
        ("scheduled", [20, 35], 1),
        ("finalized", [25, 35], 1),
    ],
)
def test_each_protocol_has_its_inputs(protocol, inputs, stand_ins):
    view = build_view(
        build_archive(("39", -2, -1, 20), ("39", -2, 1, 25), ("39", -1, 1, 35)), ROUND, protocol
    )
    np.testing.assert_array_equal(view.panel["flu_admissions"][-2:, OHIO], inputs)
    assert count_stand_ins(view)[0] == stand_ins


def test_reports_stand_until_replaced_or_withdrawn_and_end_at_the_deadline():
    archive = build_archive(
        ("39", -5, -4, 40), ("39", -5, -2, 46), ("39", -5, -1, None), ("39", -5, 0, 43), ("39", -5, 1, 9)
    )
    view = build_view(archive, ROUND, "realtime")
    np.testing.assert_array_equal(
        view.reports["flu_admissions"][-5, :6, OHIO], [40, 40, 46, np.nan, 43, np.nan]
    )
    assert view.earlier(ROUND - 2).panel["flu_admissions"][-3, OHIO] == 46
    with pytest.raises(LeakError, match="later than"):
        view.earlier(ROUND + 1)


def test_a_location_without_data_borrows_the_national_share():
    forecast = forecast_baseline(build_archive(("US", -2, -1, 0.02), ("US", -1, 0, 0.03), signal="flu_ed"))
    assert forecast.loc[("flu_ed", "29", 0), "q0.5"] == pytest.approx(0.03)


def test_a_stale_series_gets_wider_intervals():
    series = [("39", week, week + 1, 500 + 20 * (week % 3)) for week in range(-30, 0)]
    widths = [
        np.ptp(forecast_baseline(build_archive(*rows)).loc[("flu_admissions", "39", 0)])
        for rows in (series, series[:-6])
    ]
    assert widths[1] > 1.5 * widths[0]


@given(st.lists(st.sampled_from([None, 0, 1, 40, 1e9]), min_size=1, max_size=8))
def test_any_gaps_zeros_and_outliers_give_valid_quantiles(values):
    quantiles = forecast_baseline(
        build_archive(*[("50", -age - 1, 0, value) for age, value in enumerate(values)])
    )
    assert np.isfinite(quantiles).all(axis=None)
    assert (np.diff(quantiles) >= 0).all()
    assert 0 <= quantiles.min(axis=None) <= quantiles.loc[("flu_admissions", "50")].max(axis=None) < 648_493


def test_quantiles_interpolate_linearly_and_admissions_round_half_up():
    draws = np.random.default_rng(0).gamma(2, 20, (150, 6, 4, 53)).astype(np.float32)
    draws[:, 0, 0, 0] = 2.5
    quantiles, expected = (
        compute_quantiles(draws),
        np.moveaxis(np.quantile(draws.astype(float), LEVELS, axis=0), 0, -1),
    )
    np.testing.assert_allclose(quantiles[3:], expected[3:])
    np.testing.assert_allclose(quantiles[:3], expected[:3], atol=0.5)
    assert (quantiles[0, 0, 0] == 3).all()


def test_one_note_lists_the_baseline_fallbacks():
    class PartialForecaster:
        def predict(self, state, view, samples, rng):
            draws = np.ones((samples, 6, 4, 53))
            draws[0, 0, 2, OHIO] = np.nan
            draws[:, 5] = np.nan if view.round == ROUND else 1
            return draws

    fitted = FittedRecipe(Recipe(forecaster=Baseline(), samples=8), 42, {})
    fitted.forecaster = PartialForecaster()
    with collect_notes() as notes:
        forecast_rounds(fitted, build_archive(("39", -1, 0, 30)), [ROUND, ROUND + 1])
    assert notes == ["The baseline replaces missing forecasts of flu_admissions (OH), rsv_ed (50%)."]
