"""Planted anomalies, their groups and their ranking."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.data.cdc import CDC
from tapestry_models.hub.anomalies import Cause, find_anomalies
from tapestry_models.hub.anomaly_groups import format_warnings, group_anomalies
from tests.review_inputs import ROUND, build_array_view, build_flat_forecast, build_history, resize_domain
from tests.small_domains import ALPINE, LAKES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
COUNTIES = resize_domain(LAKES, 12)


def find_planted(domain, forecast=None, **series):
    view = build_array_view(domain, **series)
    return find_anomalies(view, forecast or build_flat_forecast(domain), list(series))


def test_only_anomalous_reports_are_flagged():
    counts = build_history(COUNTIES)
    counts[-1, 0], counts[-1, 1], counts[-3:, 2], counts[-4:, 3], counts[:, 4] = 300, 0, np.nan, 111, np.nan
    forecast = build_flat_forecast(COUNTIES)
    forecast.quantiles[:, :, 0] *= 3
    assert list(map(str, find_planted(COUNTIES, forecast, flu_visits=counts))) == [
        "flu_visits, L1: feed stuck at zero for 2026-01-03 (reported 0), masked as missing.",
        "flu_visits, L2: it has not reported since 2025-12-13.",
        "flu_visits, L4: it has never reported, so the forecast is imputed.",
        "flu_visits, L3: the last 4 weeks all report 111.",
        "flu_visits, L0: the newest report went from 110 to 300, unlike other locations (typically -8%).",
    ]


@pytest.mark.parametrize(
    ("transform", "cause", "text"),
    [
        (lambda values: values * 2.5, Cause.FORECAST_JUMP, "is 2.5%, against a newest report of 1%"),
        (lambda values: np.append(values[:-1], 0.82), Cause.WIDE_INTERVAL, "82%, against a record of 1.2%"),
        (lambda values: np.repeat([0, 0.01, 0.04], [8, 7, 8]), Cause.WIDE_INTERVAL, "is 0% to 4%"),
        (lambda values: values * 0 + 0.01, Cause.NARROW_INTERVAL, "90% interval for horizon 0 is 1% to 1%"),
    ],
)
def test_implausible_forecasts_are_flagged_in_percent(transform, cause, text):
    forecast, index = build_flat_forecast(CDC, 0.01), CDC.target_names.index("flu_ed")
    forecast.quantiles[index, 0, 5] = transform(forecast.quantiles[index, 0, 5])
    (group,) = group_anomalies(find_planted(CDC, forecast, flu_ed=build_history(CDC, 0.01)), CDC)
    (anomaly,) = group.anomalies
    assert (anomaly.location, anomaly.cause, group.is_minor) == (5, cause, False) and text in anomaly.text


def test_a_last_horizon_that_spans_a_past_peak_is_flagged_out_of_season():
    counts, forecast = build_history(COUNTIES), build_flat_forecast(COUNTIES)
    counts[:20] *= 30
    forecast.quantiles[0, -1, 2, -2:] = 3000
    (anomaly,) = find_planted(COUNTIES, forecast, flu_visits=counts)
    assert str(anomaly).startswith("flu_visits, L2: the 95% interval for horizon 3 is 52.5 to 3,000")


def test_growth_extrapolated_over_a_gap_is_flagged():
    counts, forecast = build_history(COUNTIES), build_flat_forecast(COUNTIES)
    counts[-2:, 0] = np.nan
    forecast.quantiles[:, :, 0] *= 3
    (group,) = group_anomalies(find_planted(COUNTIES, forecast, flu_visits=counts), COUNTIES)
    assert group.title == "L0: forecast far from the reports, no recent report"


def test_a_peak_below_a_report_and_a_wrong_total_are_flagged_and_the_us_costs_most():
    counts, forecast = build_history(CDC), build_flat_forecast(CDC)
    total = CDC.location_indices["US"]
    counts[:, total] *= 60
    forecast.quantiles[:, :, total] *= 60
    forecast.flu_season[..., 0] = 80
    first, second = group_anomalies(find_planted(CDC, forecast, flu_admissions=counts), CDC)
    assert first.anomalies[0].text == "the newest report is 6,000, but its parts add up to 5,100."
    assert second.anomalies[0].text == "the median peak size is 80, but 120 was already reported."


def test_the_cost_is_the_series_weight_times_its_displacement_over_a_flat_forecasts_error():
    counts, forecast = build_history(COUNTIES), build_flat_forecast(COUNTIES)
    forecast.quantiles[:, :, 0] += 150
    (group,) = group_anomalies(find_planted(COUNTIES, forecast, flu_visits=counts), COUNTIES)
    flat_error = np.mean([40 / 3, 40 / 3, 0, 40 / 3])  # The sawtooth's mean change over 1 to 4 weeks.
    assert group.cost == pytest.approx(150 / flat_error / 12, rel=0.01)


def test_groups_are_by_shared_cause_then_by_place_and_old_masks_are_minor():
    counts = build_history(COUNTIES)
    counts[-2:, :5], counts[-1, 6], counts[20, 7] = np.nan, np.nan, 9000
    groups = group_anomalies(find_planted(COUNTIES, flu_visits=counts), COUNTIES)
    assert [(group.title, group.is_minor) for group in groups] == [
        ("No recent report in 5 locations", False),
        ("L6: no recent report", False),
        ("Reports masked in earlier rounds", True),
    ]
    assert len(format_warnings(groups)) == 4 and "has 2 more under" in format_warnings(groups)[2]


def test_a_places_age_groups_share_a_group_and_late_data_comes_first():
    counts = build_history(LAKES)
    counts[:, 4:] *= 2
    forecast = build_flat_forecast(LAKES)
    forecast.quantiles[:, :, 4:] *= 2
    counts[-3:, :2], counts[-1] = np.nan, np.nan
    groups = group_anomalies(find_planted(LAKES, forecast, flu_visits=counts), LAKES)
    assert [group.title for group in groups] == ["Missing or late data", "athens: no recent report"]
    assert [anomaly.weeks for anomaly in groups[1].anomalies] == [range(ROUND - 3, ROUND)] * 2


@given(st.integers(0, 2**32), st.sampled_from([1, 3, 12]), st.floats(0, 1))
def test_every_anomaly_is_in_one_group_of_ranked_cost(seed, location_count, missing_share):
    domain, rng = resize_domain(ALPINE, location_count), np.random.default_rng(seed)
    rates = rng.choice([0, 0.3, 80, 5e4], build_history(domain).shape)
    rates[rng.random(rates.shape) < missing_share] = np.nan
    anomalies = find_planted(domain, **{"ILI incidence": rates})
    groups = group_anomalies(anomalies, domain)
    assert sorted(str(anomaly) for group in groups for anomaly in group.anomalies) == sorted(
        map(str, anomalies)
    )
    costs = [group.cost for group in groups if not group.is_minor]
    assert costs == sorted(costs, reverse=True) and all(group.cost >= 0 for group in groups)
    assert not any("nan" in anomaly.text for anomaly in anomalies)
