"""The expected weighted medians and means are those of R's matrixStats 0.63, as hubEnsembles calls it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import norm

from tapestry_models.data.panel import Panel
from tapestry_models.forecasting.combination import combine_quantiles
from tapestry_models.forecasting.ensemble import weigh_by_skill
from tapestry_models.forecasting.trajectories import draw_from_quantiles
from tapestry_models.signals import LEVELS
from tests.small_domains import LAKES

METHODS = ("linear_pool", "mean", "median")
THREE_LEVELS = (0.1, 0.5, 0.9)
FOUR_MEMBERS = [[10, 40, 60], [30, 40, 70], [15, 45, 75], [20, 50, 80]]


def combine(members, weights, method, levels=THREE_LEVELS):
    return combine_quantiles(np.array(members, float)[:, None], np.array(weights)[:, None], method, levels)[0]


@pytest.mark.parametrize(
    ("method", "weights", "expected"),
    [
        ("mean", [1, 1, 1, 1], [18.75, 43.75, 71.25]),
        ("median", [1, 1, 1, 1], [17.5, 42.5, 72.5]),
        ("mean", [0.1, 0.2, 0.3, 0.4], [19.5, 45.5, 74.5]),
        ("median", [0.1, 0.2, 0.3, 0.4], [20, 45, 75]),
    ],
)
def test_means_and_medians_match_hub_ensembles(method, weights, expected):
    np.testing.assert_allclose(combine(FOUR_MEMBERS, weights, method), expected)


@pytest.mark.parametrize(
    ("values", "weights", "expected"),
    [
        ([1, 5, 9], [0.5, 0.3, 0.2], 3),
        ([1, 5, 9, 12], [0.1, 0.4, 0.3, 0.2], 7),
        ([1, 2, 9], [0.5, 0, 0.5], 5),
    ],
)
def test_a_weighted_median_averages_two_values_that_split_the_weight(values, weights, expected):
    assert combine(np.repeat(values, 3).reshape(-1, 3), weights, "median").tolist() == [expected] * 3


def test_the_linear_pool_of_normal_members_is_their_mixture():
    means, deviations, weights = (
        np.array([[97.0], [100], [103]]),
        np.array([[1.0], [2], [1]]),
        [0.25, 0.5, 0.25],
    )
    pooled = combine(norm.ppf(LEVELS, means, deviations), weights, "linear_pool", LEVELS)
    np.testing.assert_allclose(weights @ norm.cdf(pooled, means, deviations), LEVELS, atol=1e-7)


def test_the_linear_pool_keeps_point_masses():
    pooled = combine([[0, 0, 0], [7, 7, 7]], [0.6, 0.4], "linear_pool")
    assert pooled.tolist() == [0, 0, 7]


@pytest.mark.parametrize("method", METHODS)
def test_each_task_combines_the_members_that_forecast_it(method):
    missing = [np.nan] * 3
    members = np.array([[[1, 2, 3], missing, missing], [[1, 2, 3], [4.5, 5, 6], missing]])
    combined = combine_quantiles(members, np.array([[0.9], [0.1]]), method, THREE_LEVELS)
    np.testing.assert_allclose(combined, [[1, 2, 3], [4.5, 5, 6], missing])


@given(
    arrays(float, (3, 3), elements=st.integers(0, 30)),
    arrays(float, 3, elements=st.integers(1, 5)),
    st.sampled_from(METHODS),
)
def test_a_combination_is_ordered_and_between_its_members(values, weights, method):
    members = np.sort(values)
    combined = combine(members, weights, method)
    assert (np.diff(combined) >= 0).all()
    assert (members.min(axis=0) - 1e-9 <= combined).all() and (combined <= members.max(axis=0) + 1e-9).all()
    np.testing.assert_allclose(combine(members[::-1], weights[::-1], method), combined, atol=1e-6)


def test_learned_weights_follow_relative_wis_and_the_amount_of_evidence():
    scores = np.ones((6, 3, 1, 2)) * [1, 1000]
    scores[:, 1] *= 2
    scores[:, 2] = np.nan
    weights = weigh_by_skill(scores)
    assert weights[0] / weights[1] == pytest.approx(2**3, rel=1e-4)  # The exponent is 4 * 6 / (6 + 2).
    assert weights[2] ** 2 == pytest.approx(weights[0] * weights[1])  # With no record, a member is average.
    assert weigh_by_skill(scores[:0]).tolist() == [1, 1, 1]


def test_trajectories_have_the_given_marginals_and_are_correlated():
    medians = np.array([100, 200, 300, 400, 400, 600])[:, None]
    quantiles = np.broadcast_to(medians * (1 + 0.1 * norm.ppf(LEVELS)), (*LAKES.draw_shape, len(LEVELS)))
    panel = Panel({"flu_visits": np.tile(medians.T, (8, 1))}, 8, LAKES)
    draws = draw_from_quantiles(quantiles, panel, 1000, np.random.default_rng(0))
    np.testing.assert_allclose(np.moveaxis(np.quantile(draws, LEVELS, axis=0), 0, -1), quantiles, rtol=0.005)
    assert np.corrcoef(draws[:, 0, 2, 0], draws[:, 0, 3, 0])[0, 1] == pytest.approx(0.75**0.5, abs=0.05)
    assert np.corrcoef(draws[:, 0, 0, 0], draws[:, 0, 0, 3])[0, 1] == pytest.approx(0.35, abs=0.1)
    assert np.corrcoef(draws[:, 0, 0, 0] + draws[:, 0, 0, 2], draws[:, 0, 0, 4])[0, 1] > 0.99
