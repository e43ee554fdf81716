"""Masks in domains with no populations, few locations, groups and very different scales."""

from dataclasses import replace

import numpy as np
import pytest

from tapestry_models.data.domain import Location
from tapestry_models.data.masking import MaskReason, detect_invalid_reports
from tapestry_models.data.panel import Panel
from tapestry_models.data.statistics import estimate_event_exposure
from tests.small_domains import ALPINE, LAKES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
WEEK_COUNT = 130
CURVE = 0.05 + 1 / np.cosh(0.3 * (np.arange(WEEK_COUNT) % 52 - 26))[:, None]
PEAK_WEEK = 78


def draw_counts(peaks):
    return np.random.default_rng(0).poisson(CURVE * peaks).astype(float)


def build_panel(values, domain=ALPINE):
    if len(domain.locations) != values.shape[1]:
        domain = replace(domain, locations=tuple(Location(str(index)) for index in range(values.shape[1])))
    return Panel({domain.target_names[0]: values.astype(np.float32)}, WEEK_COUNT, domain)


def get_masked_cells(values, domain=ALPINE):
    masks = detect_invalid_reports(build_panel(values, domain)).values()
    return {tuple(cell): mask[*cell] for mask in masks for cell in np.argwhere(mask).tolist()}


def test_exposure_is_recovered_from_the_noise_of_a_rate():
    exposures = np.array([0.02, 1, 20])
    estimates = estimate_event_exposure(build_panel(draw_counts([100] * 3) / exposures), "ILI incidence")
    np.testing.assert_allclose(estimates, exposures, rtol=0.45)


@pytest.mark.parametrize("location_count", [1, 3, 12])
@pytest.mark.parametrize(("factor", "reason"), [(0, MaskReason.STUCK_AT_ZERO), (10, MaskReason.OUTLIER)])
@pytest.mark.parametrize("location", [0, -1])
def test_only_the_typo_is_masked_on_any_scale(location_count, factor, reason, location):
    rates = draw_counts([300] * location_count) * np.geomspace(0.1, 30, location_count)
    rates[PEAK_WEEK, location] *= factor
    assert get_masked_cells(rates) == {(PEAK_WEEK, location % location_count): reason}


@pytest.mark.parametrize("scale", [1, 37.5])
@pytest.mark.parametrize("domain", [ALPINE, LAKES])
def test_true_zeros_of_small_counts_are_kept(domain, scale):
    counts = draw_counts([0, 0.3, 1, 3, 10, 20, 40, 500])
    assert get_masked_cells(counts * scale, domain) == {}


@pytest.mark.parametrize("factor", [0.01, 100])
@pytest.mark.parametrize("week_count", [4, 60])
def test_a_lasting_change_of_scale_is_kept(factor, week_count):
    rates = draw_counts([300] * 8)
    rates[-week_count:, 2] *= factor
    assert get_masked_cells(rates) == {}


def test_a_typo_masks_the_parent_of_its_own_group():
    counts = draw_counts([50, 400, 400, 400, 0, 0])
    counts[PEAK_WEEK, 0] *= 10
    counts[:, 4:] = counts[:, :2] + counts[:, 2:4]
    expected = {(PEAK_WEEK, 0): MaskReason.OUTLIER, (PEAK_WEEK, 4): MaskReason.DISTORTED_TOTAL}
    assert get_masked_cells(counts, LAKES) == expected


def test_a_location_without_data_changes_no_mask():
    rates = draw_counts([300] * 5)
    rates[PEAK_WEEK, 1] *= 10
    extended = np.insert(rates, 5, np.nan, axis=1)
    assert get_masked_cells(extended) == get_masked_cells(rates) == {(PEAK_WEEK, 1): MaskReason.OUTLIER}
