import numpy as np
import pandas as pd
import pytest

from tapestry_models.places import LOCATIONS, SCORED
from tapestry_models.scoring.bootstrap import RESAMPLES, resample_scores, summarize_change
from tapestry_models.scoring.comparison import ComparisonGrid, Configuration
from tapestry_models.scoring.summary import summarize_scores
from tapestry_models.scoring.tasks import SCORE_COLUMNS

ROUNDS = pd.date_range("2025-11-22", periods=28, freq="7D")


def build_task_scores(seed, signals=("flu_admissions", "rsv_ed"), locations=LOCATIONS[SCORED]):
    names = ["signal", "reference_date", "location", "horizon"]
    table = pd.MultiIndex.from_product([signals, ROUNDS, locations, [0, 1]], names=names).to_frame(False)
    values = np.random.default_rng(seed).gamma(2, size=(len(SCORE_COLUMNS), len(table)))
    return table.assign(**dict(zip(SCORE_COLUMNS, values, strict=True)))


def compute_paired_change(treated, control):
    return summarize_change(np.divide(treated, control))


def test_the_observed_score_is_the_official_composite_when_a_signal_starts_late():
    scores = build_task_scores(0).query("signal == 'flu_admissions' or reference_date > '2026-05-01'")
    resampled = resample_scores(scores)
    assert resampled[0] == pytest.approx(summarize_scores(scores)["relative_wis"].iloc[-1], rel=1e-12)
    assert np.isfinite(resampled).all()


def test_pairing_finds_a_small_gain_exactly_under_large_shared_noise():
    controls = [build_task_scores(seed) for seed in range(3)]
    treated = [resample_scores(control.assign(wis=control["wis"] * 0.99)) for control in controls]
    change = compute_paired_change(treated, [resample_scores(control) for control in controls])
    assert change == pytest.approx((-0.01, -0.01, -0.01, 3))


def test_a_gain_that_comes_from_one_round_is_not_significant():
    control = build_task_scores(0).assign(wis=1.0)
    treated = control.assign(wis=np.where(control["reference_date"] == ROUNDS[9], 0.0, 1.01))
    change = compute_paired_change([resample_scores(treated)], [resample_scores(control)])
    assert change.change == pytest.approx(1.01 * 27 / 28 - 1)
    assert change.low < change.change < 0 < change.high


def test_seeds_that_disagree_widen_the_interval():
    ones = np.ones(1 + RESAMPLES)
    change = compute_paired_change([0.8 * ones, 0.9 * ones, 1.1 * ones], [ones] * 3)
    assert change.low < -0.15 and change.high > 0 and change.seeds_better == 2


def build_grid():
    seed_factors = {1: 0.7, 2: 1.3}
    return {
        Configuration(model, treatment, "realtime"): {
            seed: np.full(1 + RESAMPLES, skill * effect * factor) for seed, factor in seed_factors.items()
        }
        for model, skill in {"a": 1.0, "b": 1.2}.items()
        for treatment, effect in {"none": 1.0, "good": 0.9, "bad": 1.05}.items()
    }


def test_main_effects_recover_known_factors():
    effects = {effect.level: effect for effect in ComparisonGrid(build_grid(), [1, 2]).compute_main_effects()}
    changes = {level: effect.change.change for level, effect in effects.items()}
    assert changes == pytest.approx({"b": 0.2, "good": -0.1, "bad": 0.05})
    assert (effects["b"].pairs, effects["good"].pairs) == (3, 2)


def test_cell_with_a_missing_seed_is_neither_ranked_nor_a_control():
    scores = build_grid()
    del scores[Configuration("b", "none", "realtime")][2]
    grid = ComparisonGrid(scores, [1, 2])
    ranking = {ranked.cell[:2]: ranked for ranked in grid.rank_configurations()}
    assert list(ranking) == [("a", "good"), ("a", "none"), ("a", "bad"), ("b", "good"), ("b", "bad")]
    assert ranking["a", "good"].change.change == pytest.approx(-0.1)
    assert ranking["b", "good"].change is None
    assert {effect.level: effect.pairs for effect in grid.compute_main_effects()} == {
        "b": 2,
        "good": 1,
        "bad": 1,
    }
