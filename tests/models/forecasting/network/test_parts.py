"""Losses, weights, normalizers and features, checked against known values."""

from datetime import date

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.forecasting.network import statistics
from tapestry_models.forecasting.network.inputs import apply_release_schedule, compute_calendar_features
from tapestry_models.forecasting.network.loader import draw_cells
from tapestry_models.forecasting.network.loss import compute_cell_weights, compute_fair_crps
from tapestry_models.forecasting.network.normalizers import compute_loss_scales, fit_normalizers
from tapestry_models.places import LOCATIONS, POPULATIONS, US
from tapestry_models.weeks import get_week_index


def build_window(*newest_first):
    values = torch.tensor([*newest_first, *[np.nan] * (12 - len(newest_first))], dtype=torch.float32)
    return values.nan_to_num(0), values.isfinite().float()


@pytest.mark.parametrize(
    ("members", "label", "expected"), [([1, 3], 2, 0), ([1, 3], 5, 2), ([0, 1, 5], 2, 1 / 3), ([4, 4], 1, 3)]
)
def test_fair_crps_known_values(members, label, expected):
    assert compute_fair_crps(torch.tensor(members).float(), torch.tensor(label)) == pytest.approx(
        expected, abs=1e-6
    )


@given(st.lists(st.integers(-20, 20), min_size=2, max_size=40), st.integers(-30, 30))
def test_fair_crps_is_the_sum_over_pairs_for_any_number_of_members(members, label):
    count = len(members)
    error = sum(abs(member - label) for member in members) / count
    spread = sum(abs(one - other) for one in members for other in members) / (2 * count * (count - 1))
    score = compute_fair_crps(torch.tensor(members).float(), torch.tensor(label))
    assert score == pytest.approx(error - spread, abs=1e-4)


def test_two_members_are_unbiased_for_the_normal_crps():
    members = torch.randn(200_000, 2, generator=torch.Generator().manual_seed(0))
    exact = (np.sqrt(2) - 1) / np.sqrt(np.pi)
    assert compute_fair_crps(members, torch.zeros(len(members))).mean() == pytest.approx(exact, abs=0.004)


def test_cell_sampling_is_unbiased():
    weight, loss = torch.tensor([0, 0.5, 0, 0.1, 0.2, 0]), torch.tensor([99, 1, 99, 5, 3, 99])
    uniform = torch.rand(20_000, 3, generator=torch.Generator().manual_seed(0))
    cell, share = draw_cells(weight.repeat(len(uniform), 1), uniform)
    assert (loss[cell] * share).sum(1).mean() == pytest.approx(1.6, abs=0.01)


def test_cell_weights_follow_locations_targets_and_seasons():
    labelled = np.zeros((3, 6, 1, 52), bool)
    labelled[:2, 0, 0, 0] = True  # Season 0: two dates of one state, one of another, and the US.
    labelled[0, 0, 0, [1, US]] = True
    labelled[0, 3, 0, 0] = True  # An ED share, in one state only.
    labelled[2, 1, 0, US] = True  # Season 1: a single cell.
    weights = compute_cell_weights(labelled, np.array([[0], [0], [1]]))[:, :, 0]
    assert weights[0, 0, [0, 1, US]] == pytest.approx(np.array([0.2, 0.4, 0.2]) * 2 / 3 / 2)
    assert (weights[0, 3, 0], weights[2, 1, US], weights.sum()) == pytest.approx((1 / 6, 1 / 2, 1))


def test_normalizers_are_local_and_pooled_where_a_location_has_no_data():
    weekly = np.full((2, 6, 52), np.nan, np.float32)
    weekly[:, 0, 0] = 16 * POPULATIONS[0] / 100_000
    weekly[:, 0, 1] = 0
    weekly[:, 3, 0] = 1 / (1 + np.exp([3, 5]))
    weekly[:, 3, 1] = 1 / (1 + np.exp(6))
    covariates = np.full((2, 1, 12, 52), np.nan, np.float32)
    covariates[:, 0, 0, :2] = [[1, 7], [5, 7]]
    centre, spread = fit_normalizers(weekly, covariates)
    assert spread[0, :3] == pytest.approx([2, 0.001, 2])
    assert centre[3, :3] == pytest.approx([-4, -6, -5])
    assert spread[3, :3] == pytest.approx([1, 0.1, np.sqrt(1.5)])
    assert (*centre[6, :2], *spread[6, :2]) == (3, 7, 2, 1)
    assert np.isnan(centre[6, 2]) and np.isnan(centre[2]).all()


def test_short_series_loss_scale_shrinks_toward_pooled_scale():
    weekly = np.zeros((26, 6, 52), np.float32)
    weekly[:, 0] = 100
    weekly[:, 0, 0] = [10] * 13 + [np.nan] * 13
    scales = compute_loss_scales(weekly)
    assert (*scales[0, :2], scales[1, 0], scales[3, 0]) == pytest.approx((55, 100, 1, 0.001))


def test_calendar_counts_from_the_seasons_christmas():
    assert compute_calendar_features(get_week_index(date(2026, 1, 3)))[2] == 9 / 182
    assert compute_calendar_features(get_week_index(date(2025, 7, 5)))[2] == -173 / 182


def test_schedule_masks_delayed_weeks_and_vermont_inpatient_claims():
    hidden = np.isnan(
        apply_release_schedule(np.ones((1, 3, 12, 53)), ["flu_ed", "ili_percent", "flu_inpatient_claims"])
    )
    assert hidden.sum(axis=(0, 2, 3)).tolist() == [0, 52, 12]
    assert hidden[0, 1, 0].all() and hidden[0, 2, :, LOCATIONS.index("50")].all()


def test_dynamics_and_summary_known_values():
    assert statistics.compute_dynamics(*build_window(7, 4, 3)).tolist() == [3, 2, 1, 1, 0]
    assert statistics.compute_dynamics(*build_window(np.nan, 4, 3)).tolist() == pytest.approx(
        [0, 0, 0, 0, 1 / 12]
    )
    assert statistics.compute_dynamics(*build_window()).tolist() == [0, 0, 0, 0, 1]
    summary = statistics.compute_summary(*build_window(np.nan, 6, np.nan, 2))
    assert summary.tolist() == pytest.approx([6, 6, 2, 2, 2 / 12, 1 / 12])


def test_smoothing_uses_trailing_weeks_and_fills_gaps():
    values, mask = statistics.smooth_values(*build_window(np.nan, 6, 2, 1))
    assert values[:5].tolist() == [4, 3, 1.5, 1, 0] and mask[:5].tolist() == [1, 1, 1, 1, 0]


@given(st.lists(st.none() | st.floats(-3, 3), min_size=12, max_size=12))
def test_signal_features_equal_polynomial_fits(given_values):
    series = np.array(given_values, float)
    features = statistics.compute_multiscale(*build_window(*series)).view(3, 6)
    for weeks, found in zip(statistics.SCALES, features.tolist(), strict=True):
        ages = np.flatnonzero(np.isfinite(series[:weeks]))
        count = len(ages)
        mean, slope, bend = (np.polyfit(-ages, series[ages], n)[0] if count > n else 0 for n in range(3))
        assert found == pytest.approx(
            [mean, slope, 2 * bend, count / weeks, int(count > 1), int(count > 2)], abs=0.01
        )
