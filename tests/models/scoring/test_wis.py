import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.errors import TapestryError
from tapestry_models.scoring import wis as module
from tapestry_models.scoring.categories import compute_log_score, compute_ranked_probability_score
from tapestry_models.scoring.wis import compute_log_wis, compute_wis, compute_wis_components, is_covered
from tapestry_models.signals import LEVELS

FIVE = (0.1, 0.25, 0.5, 0.75, 0.9)
QUANTILES, OBSERVED = [[-1, 0, 1, 2, 3], [-2, 1, 2, 2, 4], [-2, 0, 3, 3, 4]], [1, -15, 22]
values = st.floats(0, 1e6)


def test_known_answers():
    assert compute_wis(QUANTILES, OBSERVED, FIVE) == pytest.approx([0.36, 15.34, 19.14])


def test_components_match_known_answers():
    components = compute_wis_components(QUANTILES, OBSERVED, FIVE)
    assert components.dispersion == pytest.approx([0.36, 0.34, 0.54])
    assert components.overprediction == pytest.approx([0, 15, 0])
    assert components.underprediction == pytest.approx([0, 0, 18.6])


def test_the_compiled_path_gives_the_known_answers_and_keeps_nan(monkeypatch):
    monkeypatch.setattr(module, "MIN_COMPILED_TASKS", 0)
    scores = compute_wis([*QUANTILES, [0, 0, np.nan, 1, 1]], [*OBSERVED, 1], FIVE)
    assert scores == pytest.approx([0.36, 15.34, 19.14, np.nan], nan_ok=True)


@given(st.lists(values, min_size=23, max_size=23).map(sorted), values)
def test_wis_and_components_match_the_interval_form(quantiles, y):
    width = over = under = 0
    for level, lower, upper in zip(LEVELS[:11], quantiles, quantiles[::-1], strict=False):
        width, over, under = (
            width + level * (upper - lower),
            over + max(lower - y, 0),
            under + max(y - upper, 0),
        )
    median_error = quantiles[11] - y
    expected = np.array([width, over + max(median_error, 0) / 2, under + max(-median_error, 0) / 2]) / 11.5
    assert np.array(compute_wis_components(quantiles, y)) == pytest.approx(expected, abs=1e-6)
    assert compute_wis(quantiles, y) == pytest.approx(expected.sum(), abs=1e-6)


def test_field_case_20_log_of_zero():
    assert compute_log_wis([[0, 1, 3]], [0], (0.25, 0.5, 0.75)) == pytest.approx([0.462098], abs=1e-6)
    for invalid in (-1, -2, np.nan):
        with pytest.raises(TapestryError, match="not finite for 1 task"):
            compute_log_wis([[invalid, 1, 3], [0, 1, 3]], [0, 0], (0.25, 0.5, 0.75))


def test_intervals_include_their_bounds():
    quantiles, observed = np.array([LEVELS] * 4), np.array([0.04, 0.05, 0.75, 0.76])
    assert is_covered(quantiles, observed, 50).tolist() == [False, False, True, False]
    assert is_covered(quantiles, observed, 90).tolist() == [False, True, True, True]


def test_category_scores():
    probabilities, outcomes = np.array([[0.2, 0.5, 0.3], [1, 0, 0]]), np.array([1, 2])
    assert compute_ranked_probability_score(probabilities, outcomes) == pytest.approx([0.2**2 + 0.3**2, 2])
    assert compute_log_score(probabilities, outcomes) == pytest.approx([np.log(2), 10])
