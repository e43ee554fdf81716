"""Paired comparisons, against answers known beforehand and against the summary of the shared tasks."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.scoring.bootstrap import resample_scores, summarize_change
from tapestry_models.scoring.pairs import PairedScores
from tests.small_domains import ALPINE

ROUNDS = pd.date_range("2025-01-08", periods=12, freq="7D")
AXES = {
    "signal": ALPINE.target_names,
    "reference_date": ROUNDS,
    "location": ALPINE.location_keys,
    "horizon": ALPINE.horizons,
}
TASKS = pd.MultiIndex.from_product(AXES.values(), names=AXES).to_frame(index=False).assign(ensemble_wis=2.0)


def compare_tables(first, second):
    return PairedScores(TASKS, {"first": first, "second": second}, ALPINE).compare_models("first", "second")


def test_only_shared_tasks_count_so_skipping_hard_ones_gains_nothing():
    complete = TASKS.assign(wis=2.0 ** TASKS["horizon"])
    partial = complete.query("horizon == 1 and signal == 'flu share'").assign(wis=3.0)
    signal, composite = compare_tables([complete], [partial])
    assert signal[:4] == ("flu share", 36, 1, 1.5) and composite[:4] == ("all", 36, 1, 1.5)
    assert signal.change[:3] == pytest.approx([-1 / 3] * 3)
    assert compare_tables([partial], [complete.query("horizon == 2")]) == []


def test_seeds_widen_the_interval_and_few_rounds_give_none():
    seeds, control = [TASKS.assign(wis=1.0), TASKS.assign(wis=3.0)], TASKS.assign(wis=2.0)
    assert compare_tables(seeds, [control])[-1].change == pytest.approx((0, -0.5, 0.5, 1))
    change = compare_tables(seeds, [control[control["reference_date"] < ROUNDS[7]]])[-1].change
    assert change.change == 0 and np.isnan(change.low) and np.isnan(change.high)


@given(st.integers(0, 2**32))
def test_the_composite_equals_the_bootstrap_of_the_shared_tasks(seed):
    rng = np.random.default_rng(seed)
    first, second = (
        TASKS.assign(wis=rng.gamma(2, size=len(TASKS))).sample(frac=0.8, random_state=rng) for _ in "ab"
    )
    shared = first.index.intersection(second.index)
    ratios = resample_scores(first.loc[shared], ALPINE) / resample_scores(second.loc[shared], ALPINE)
    composite = compare_tables([first], [second])[-1]
    assert composite.task_count == len(shared)
    assert composite.change == pytest.approx(summarize_change(ratios[None]))
