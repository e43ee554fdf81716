"""Breakdowns, phases and intervals, against answers known beforehand."""

import numpy as np
import pandas as pd
import pytest

from tapestry_models.data.cdc import CDC
from tapestry_models.scoring.bootstrap import resample_ratios, resample_relative_wis, summarize_changes
from tapestry_models.scoring.breakdowns import BREAKDOWNS, compare_breakdowns
from tapestry_models.scoring.intervals import add_intervals
from tapestry_models.scoring.phases import classify_phases
from tapestry_models.scoring.summary import summarize_scores
from tests.models.scoring.test_comparison import build_task_scores
from tests.small_domains import LAKES

SEASON = build_task_scores(0, ("flu_admissions", "covid_admissions"), ("06", "39", "US"))
LATER = SEASON.assign(
    reference_date=SEASON["reference_date"] + pd.DateOffset(weeks=52), wis=SEASON["log_wis"]
)
TASKS = pd.concat([SEASON.assign(season="2025-26"), LATER.assign(season="2026-27")], ignore_index=True)
TASKS["phase"] = classify_phases(TASKS, CDC)


def compare_with_tasks(scores):
    return compare_breakdowns(TASKS, {"a": [scores], "b": [TASKS]}, [("a", "b")], BREAKDOWNS, CDC)


def test_identical_models_do_not_differ():
    rows = compare_with_tasks(TASKS)
    assert set(rows["by"]) == {"overall", *BREAKDOWNS} and set(rows["scale"]) == {"natural", "log"}
    assert (rows["change"] == 0).all() and (rows[["low", "high"]].dropna() == 0).all(axis=None)


@pytest.mark.parametrize(
    ("by", "group"), [("season", "2026-27"), ("horizon", 1), ("phase", "rising"), ("location", "39")]
)
def test_a_planted_difference_appears_in_its_group_alone(by, group):
    factor = np.where(TASKS[by] == group, 0.8, 1)
    rows = compare_with_tasks(TASKS.assign(wis=TASKS["wis"] * factor, log_wis=TASKS["log_wis"] * factor))
    split, overall = rows[rows["by"] == by].dropna(subset="low"), rows[rows["by"] == "overall"]
    expected = np.where(split[by] == group, -0.2, 0)
    assert expected.any() and not expected.all()
    for column in ("change", "low", "high"):
        assert split[column].to_numpy() == pytest.approx(expected)
    assert (overall["low"] < overall["change"]).all() and (overall["change"] < overall["high"]).all()


@pytest.mark.parametrize("by", [[], ["horizon"], ["location"], ["season"]])
def test_each_group_has_the_score_of_its_shared_tasks(by):
    shared = TASKS.sample(frac=0.7, random_state=0)
    rows = compare_with_tasks(shared).query(f"by == '{by[0] if by else 'overall'}'")
    expected = summarize_scores(shared, by).set_index([*by, "signal"])
    for scale, column in (("natural", "relative_wis"), ("log", "log_relative_wis")):
        actual = rows[rows["scale"] == scale].set_index([*by, "signal"])["control_relative_wis"]
        assert actual[expected[column].dropna().index].tolist() == pytest.approx(
            expected[column].dropna().tolist()
        )


@pytest.mark.parametrize(
    ("round_count", "overlap", "bounds"),
    [(28, 1, (0.94, 0.99)), (52, 1, (0.93, 0.98)), (28, 4, (0.86, 0.95))],
)
def test_coverage_when_the_models_are_equally_good(round_count, overlap, bounds):
    """Log scores are moving sums of `overlap` rounds' noise, in 1,000 independent trials."""
    noise = np.random.default_rng(0).normal(0, 0.3 / overlap**0.5, (2, round_count + overlap - 1, 1000))
    scores = np.exp(np.lib.stride_tricks.sliding_window_view(noise, overlap, axis=1).sum(axis=-1))
    first, second = (resample_ratios(wis, np.ones_like(wis)) for wis in scores)
    coverage = np.mean([row.low <= 0 <= row.high for row in summarize_changes((first / second)[None])])
    assert bounds[0] <= coverage <= bounds[1]


def test_the_interval_of_many_noisy_locations_holds_the_estimate():
    """Resampling inflates a mean of ratios by more than its standard error."""
    wis, reference = np.random.default_rng(0).gamma(0.2, size=(2, 28, 1000))
    (change,) = summarize_changes(resample_relative_wis(wis, reference, LAKES)[None, :, None])
    assert change.low < change.change < change.high


@pytest.mark.parametrize("by", [[], ["horizon", "location"], ["reference_date"]])
def test_a_constant_ratio_has_an_interval_of_that_ratio(by):
    scores = SEASON.assign(model="a", wis=SEASON["ensemble_wis"] * 2, log_wis=SEASON["ensemble_log_wis"] * 3)
    rows = add_intervals(summarize_scores(scores, ["model", *by]), scores, SEASON, by, CDC)
    for column in ("relative_wis", "log_relative_wis"):
        expected = rows[column] * (np.nan if by == ["reference_date"] else 1)
        assert rows[f"{column}_low"].tolist() == pytest.approx(expected.tolist(), nan_ok=True)
        assert rows[f"{column}_high"].tolist() == pytest.approx(expected.tolist(), nan_ok=True)


def test_phases_follow_the_smoothed_truth_of_the_target_week():
    wave = [0, 0, 0, 30, 60, 90, 120, 90, 60, 30, 0, 0]  # Smoothed: 0 0 10 30 60 90 100 90 60 30 10 0.
    expected = ["low"] * 3 + ["rising"] * 2 + ["peak"] * 3 + ["falling"] * 2 + ["low"] * 2
    weeks, horizons = pd.date_range("2025-11-22", periods=12, freq="7D"), np.arange(12) % 4
    tasks = pd.DataFrame({"signal": "flu_visits", "location": "a", "horizon": horizons, "observed": wave})
    tasks["reference_date"] = weeks - pd.to_timedelta(7 * horizons, unit="D")
    tasks = pd.concat([tasks, tasks.assign(location="b", observed=0)])
    assert classify_phases(tasks, LAKES).tolist() == expected + ["low"] * 12
