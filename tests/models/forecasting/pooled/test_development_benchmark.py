from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tapestry_models.data.panel import Panel
from tapestry_models.data.rates import POPULATION_100K
from tapestry_models.data.views import build_view
from tapestry_models.forecasting.pooled.gaps import WEEKS_PER_YEAR
from tapestry_models.places import US
from tapestry_models.signals import LEVELS
from tapestry_models.synthetic.reference_models import (
    forecast_autoregression,
    forecast_damped_trend,
    forecast_flat,
)
from tapestry_models.synthetic.replays import build_replay, build_replay_training
from tapestry_models.synthetic.skill import (
    classify_shape,
    detect_slow_rises,
    score_replay,
    select_nested,
    summarize_skill,
)
from tapestry_models.weeks import get_season_weeks

SEASON = "2015-16"
START = get_season_weeks(SEASON).start


@pytest.fixture(scope="module")
def history():
    """Flu that peaks 31 weeks into every season."""
    weeks = np.arange(START + 104)
    wave = np.outer(
        1 + 29 / np.cosh(0.4 * (weeks % WEEKS_PER_YEAR - 31)), np.ones(len(POPULATION_100K))
    ).astype(np.float32)
    return Panel({"ili_percent": np.full_like(wave, 6), "flu_positivity": wave}, len(weeks))


@pytest.mark.parametrize("shift", [-4, 0, 8])
def test_a_shift_moves_the_peak(history, shift):
    counts = build_replay(history, SEASON, shift).truth["flu_admissions"][START : START + 52, US]
    assert counts.argmax() == 31 + shift


def test_neither_the_fit_nor_a_round_sees_the_future(history):
    assert build_replay_training(history, SEASON).panel["ili_percent"].shape[0] == START
    replay = build_replay(history, SEASON, 0)
    view, settled = (
        build_view(replay.archive, START + 30, "realtime"),
        replay.truth["flu_admissions"][: START + 30],
    )
    assert np.isnan(view.panel["flu_positivity"][START:]).all()
    assert view.panel["flu_admissions"][-1, US] < settled[-1, US]
    np.testing.assert_array_equal(view.panel["flu_admissions"][:-3], settled[:-3])


def test_an_oracle_scores_zero_and_the_baseline_one(history):
    replay = build_replay(history, SEASON, 0)

    def forecast_truth(view):
        truth = replay.truth["flu_admissions"][view.round : view.round + 4]
        return np.broadcast_to(truth[..., None], (6, *truth.shape, len(LEVELS)))

    tasks = score_replay(
        replay, {"flat": forecast_flat, "oracle": forecast_truth, "trend": forecast_damped_trend}
    )
    assert summarize_skill(tasks, ["timing"], "oracle").to_dict("index") == {
        "late": {"replays": 1, "relative_wis": 0, "coverage_90": 1}
    }
    assert list(summarize_skill(tasks, ["phase"], "flat")["relative_wis"]) == [1, 1, 1]
    assert summarize_skill(tasks, ["phase"], "trend").loc["fall", "relative_wis"] < 1


def test_the_autoregression_beats_the_flat_baseline_on_a_smooth_wave(history):
    methods = {"flat": forecast_flat, "autoregression": forecast_autoregression}
    replay = build_replay(history, SEASON, 0)
    tasks = score_replay(replace(replay, rounds=range(START + 34, START + 46)), methods)
    assert summarize_skill(tasks, ["signal"], "autoregression")["relative_wis"].item() < 1


def test_nested_selection_ignores_the_rows_of_the_scored_season():
    scores = pd.DataFrame(
        {"a": [0.1, 0.1, 0.9], "b": [0.8, 0.8, 0.8]}, pd.Index(["x", "x", "y"], name="season")
    )
    assert list(select_nested(scores, "season")) == ["b", "b", "a"]


@pytest.mark.parametrize(("growth", "expected"), [(0, False), (0.1, True), (0.4, False)])
def test_a_slow_rise_is_neither_flat_nor_fast(growth, expected):
    counts = np.outer(np.exp(growth * np.arange(12)), POPULATION_100K)
    assert detect_slow_rises(Panel({"flu_admissions": counts}, 12), np.array([6]))[0, 0] == expected


@pytest.mark.parametrize(
    ("rates", "shape"), [([0, 5, 9, 4, 0], "single"), ([0, 9, 4, 8, 0], "double"), ([0, 2, 1, 2, 0], "mild")]
)
def test_classify_shape(rates, shape):
    assert classify_shape(np.array(rates) * POPULATION_100K[US]) == shape
