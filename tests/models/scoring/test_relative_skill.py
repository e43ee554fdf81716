import numpy as np
import pandas as pd
import pytest

from tapestry_models.errors import TapestryError
from tapestry_models.notes import collect_notes
from tapestry_models.scoring.bootstrap import resample_scores
from tapestry_models.scoring.ranking import rank_models
from tapestry_models.scoring.skill import compute_pairwise_skill
from tapestry_models.scoring.summary import summarize_scores
from tapestry_models.scoring.tasks import build_scored_tasks, score_tasks
from tapestry_models.signals import QUANTILE_COLUMNS

ROUND = pd.Timestamp("2026-01-10")
WEEKS = pd.date_range("2025-07-26", "2026-08-29", freq="7D")
TRUTH = (
    pd.MultiIndex.from_product(
        [["flu_admissions", "flu_ed"], ["01", "02", "US", "72"], WEEKS],
        names=["signal", "location", "week_end"],
    )
    .to_frame(index=False)
    .assign(value=0.0)
)


def build_point_forecast(value, location="01", horizon=0, signal="flu_admissions", reference=ROUND):
    """Against a truth of 0, a point forecast's WIS is its value."""
    keys = {
        "signal": signal,
        "reference_date": pd.Timestamp(reference),
        "location": location,
        "horizon": horizon,
    }
    return keys | dict.fromkeys(QUANTILE_COLUMNS, value)


def build_tasks(*ensemble):
    return build_scored_tasks(pd.DataFrame(ensemble), TRUTH, "2025-26")


def test_only_valid_in_season_tasks_with_truth_count():
    tasks = build_tasks(
        build_point_forecast(1),
        build_point_forecast(1, reference="2026-08-01"),
        build_point_forecast(1, "72"),
        build_point_forecast(1, "04"),
        build_point_forecast(1, horizon=-1),
        build_point_forecast(1, reference="2025-08-02"),
        build_point_forecast(1, horizon=1, reference="2026-08-01"),
        build_point_forecast(2, signal="flu_ed"),
        build_point_forecast(1, "02") | {"q0.5": 0},
    )
    assert tasks["reference_date"].astype(str).tolist() == ["2026-01-10", "2026-08-01"]


def test_the_weights_of_locations_and_signals():
    tasks = build_tasks(
        build_point_forecast(10),
        build_point_forecast(30, horizon=1),
        build_point_forecast(1, "02"),
        build_point_forecast(100, "US"),
        build_point_forecast(0.1, signal="flu_ed"),
    )
    forecasts = [
        build_point_forecast(5),
        build_point_forecast(5, horizon=1),
        build_point_forecast(1, "02"),
        build_point_forecast(200, "US"),
        build_point_forecast(0.3, signal="flu_ed"),
    ]
    rows = summarize_scores(score_tasks(pd.DataFrame(forecasts), tasks)).set_index("signal")
    assert rows["tasks"].to_dict() == {"flu_admissions": 4, "flu_ed": 1, "all": 5}
    assert rows["relative_wis"].tolist() == pytest.approx(
        [0.8 * (0.25 + 1) / 2 + 0.2 * 2, 3, (0.9 + 1.5) / 1.5]
    )
    log_ratio = np.log(6 * 6 * 2) / np.log(11 * 31 * 2)
    assert rows["log_relative_wis"].tolist() == pytest.approx([log_ratio, np.nan, log_ratio], nan_ok=True)


def test_a_location_with_a_perfect_ensemble_is_left_out_of_summary_and_bootstrap():
    tasks = build_tasks(
        build_point_forecast(0),
        build_point_forecast(2, "02"),
        build_point_forecast(1, "US"),
        build_point_forecast(0, signal="flu_ed"),
    )
    forecasts = [
        build_point_forecast(9),
        build_point_forecast(1, "02"),
        build_point_forecast(2, "US"),
        build_point_forecast(0.5, signal="flu_ed"),
    ]
    scores, expected = score_tasks(pd.DataFrame(forecasts), tasks), 0.8 * 0.5 + 0.2 * 2
    with collect_notes() as notes:
        rows = summarize_scores(scores)
    assert rows["relative_wis"].tolist() == pytest.approx([expected, np.nan, expected], nan_ok=True)
    assert resample_scores(scores)[0] == pytest.approx(expected)
    assert len(notes) == 1 and "leaves out" in notes[0]


def test_missing_and_repeated_tasks_are_named():
    tasks = build_tasks(build_point_forecast(1), build_point_forecast(1, "02"))
    with pytest.raises(TapestryError, match=r"no complete forecast for 1 task.*location 02, horizon 0"):
        score_tasks(pd.DataFrame([build_point_forecast(1)]), tasks)
    with pytest.raises(TapestryError, match="more than one forecast"):
        score_tasks(pd.DataFrame([build_point_forecast(1), build_point_forecast(2)]), tasks, complete=False)


def test_pairwise_skill_on_the_worked_example():
    skill = compute_pairwise_skill(np.array([[4, 2, 3], [8, 4, 6], [12, 12, np.nan]]))
    assert skill == pytest.approx([1.211414, 0.793701, 1.040042], abs=1e-6)
    assert skill / skill[0] == pytest.approx([1, 0.655185, 0.858536], abs=1e-6)


def test_pairs_without_overlap_are_skipped():
    skill = compute_pairwise_skill(np.array([[4, 1, np.nan], [4, np.nan, 16]]))
    assert skill == pytest.approx([1, 0.5, 2])


def rank_forecasts(tasks, baseline, by=(), **models):
    def score_model(model, rows):
        return score_tasks(pd.DataFrame(rows), tasks, complete=False).assign(model=model)

    scores = pd.concat(score_model(*item) for item in models.items())
    rows = rank_models(scores, score_model("FluSight-baseline", baseline), tasks, by)
    return rows[rows["signal"] != "all"]


def test_field_case_18_missing_horizons_lower_mean_wis_but_not_pairwise_skill():
    def build_horizons(*values):
        return [build_point_forecast(value, horizon=horizon) for horizon, value in enumerate(values)]

    tasks = build_tasks(*build_horizons(1, 1, 1, 1))
    rows = rank_forecasts(
        tasks, build_horizons(2, 4, 8, 16), A=build_horizons(1, 2, 4, 8), B=build_horizons(1.5, 3)
    )
    assert rows["wis"].tolist() == pytest.approx([3.75, 2.25])
    assert rows["pairwise_wis"].tolist() == pytest.approx([0.5, 0.75])
    assert rows["task_share"].tolist() == [1, 0.5]
    assert rows["qualifies"].tolist() == [True, False]


def test_field_case_19_baseline_absent_from_a_group():
    tasks = build_tasks(build_point_forecast(1), build_point_forecast(1, "02")).replace(
        {"location": {"02": "72"}}
    )
    with collect_notes() as notes:
        rows = rank_forecasts(
            tasks,
            [build_point_forecast(4)],
            ["location"],
            A=[build_point_forecast(1), build_point_forecast(5, "72")],
            B=[build_point_forecast(2), build_point_forecast(7, "72")],
        )
    assert rows["wis"].tolist() == pytest.approx([1, 5, 2, 7])
    assert rows["pairwise_wis"].tolist() == pytest.approx([0.25, np.nan, 0.5, np.nan], nan_ok=True)
    assert len(notes) == 1 and "location 72" in notes[0]


def test_field_case_32_a_zero_wis_does_not_distort_other_models():
    tasks, baseline = (
        build_tasks(build_point_forecast(1), build_point_forecast(1, "02")),
        [build_point_forecast(4), build_point_forecast(4, "02")],
    )
    with collect_notes() as notes:
        rows = rank_forecasts(
            tasks,
            baseline,
            A=[build_point_forecast(0)],
            B=[build_point_forecast(8)],
            C=[build_point_forecast(2, "02")],
        )
    # The baseline's ratios are 1, 1/2 and 2, so its skill is 1.
    assert rows["pairwise_wis"].tolist() == pytest.approx([np.nan, 2**0.5, 0.5**0.5], nan_ok=True)
    assert len(notes) == 1 and "summed WIS is 0" in notes[0]


def test_a_baseline_with_zero_wis_gives_nulls_and_a_note():
    with collect_notes() as notes:
        rows = rank_forecasts(
            build_tasks(build_point_forecast(1)),
            [build_point_forecast(0)],
            A=[build_point_forecast(1)],
            B=[build_point_forecast(2)],
        )
    assert rows["pairwise_wis"].isna().all() and "its skill is null" in notes[1]
