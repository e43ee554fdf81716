import numpy as np
import pandas as pd
import pytest

from tapestry_assets.store import queries
from tapestry_models.data.hubs import RATE_CHANGE
from tapestry_models.hub.extra_target_scores import SIGNAL_NAMES, score_extra_targets
from tapestry_models.hub.extra_targets import (
    CATEGORIES,
    compute_rate_change_probabilities,
    get_default_peak_weeks,
)
from tapestry_models.hub.season_rules import get_season_rules
from tapestry_models.places import LOCATIONS
from tapestry_models.weeks import week_date


@pytest.mark.parametrize(("reference", "expected"), [("2024-01-13", [0, 0]), ("2025-01-11", [1, 10])])
def test_field_case_29_rate_change_is_scored_by_its_seasons_thresholds(reference, expected):
    weeks = pd.date_range(end=reference, periods=2, freq="7D")
    truth = pd.DataFrame(
        {"signal": "flu_admissions", "location": "48", "week_end": weeks, "value": [2093, 1964]}
    )
    task = {"target": RATE_CHANGE, "reference_date": weeks[1], "location": "48", "horizon": 0}
    rows = pd.DataFrame(task | {"output_type_id": CATEGORIES, "value": [0, 0, 1, 0, 0]})
    assert score_extra_targets(rows, truth).loc[0, ["rps", "log_score"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("season", "expected"), [("2023-24", "stable"), ("2024-25", "decrease")])
def test_rate_change_is_forecast_by_its_seasons_thresholds(season, expected):
    admissions = np.broadcast_to(np.array([2093, 1964])[None, :, None], (1, 2, len(LOCATIONS)))
    probabilities = compute_rate_change_probabilities(admissions, get_season_rules(season))
    assert CATEGORIES[probabilities[0, LOCATIONS.index("48")].argmax()] == expected


@pytest.mark.parametrize(
    ("season", "expected"),
    [
        ("2024-25", ("2024-11-23", "2025-05-31", 28)),
        ("2025-26", ("2025-11-22", "2026-05-23", 27)),
        ("2026-27", ("2026-10-10", "2027-05-29", 34)),
        ("2027-28", ("2027-10-09", "2028-05-27", 34)),
    ],
)
def test_peak_weeks_by_season(season, expected):
    days = [str(week_date(week)) for week in get_default_peak_weeks(season)]
    assert (days[0], days[-1], len(days)) == expected


@pytest.mark.pack
def test_the_ensembles_extra_targets_have_the_known_scores(pack, pack_home):
    targets = {signal.removeprefix("flu_"): target for target, signal in SIGNAL_NAMES.items()}
    rows = pd.read_parquet(pack / "extra-targets/ensemble.parquet")
    rows = rows.assign(target=rows["target"].map(targets), horizon=rows["horizon"].replace(-9, np.nan))
    groups = score_extra_targets(rows, queries.query_truth(pack_home)).groupby(["season", "signal"])
    columns = {"rate_change": "rps", "peak_week": "log_score", "peak_size": "log_wis"}
    for expected in pd.read_csv(pack / "extra-targets/known-scores.csv").itertuples():
        scores = groups.get_group((expected.season, f"flu_{expected.target}"))[columns[expected.target]]
        assert (len(scores), scores.mean()) == (expected.tasks, pytest.approx(expected.score, abs=5e-5)), (
            expected
        )
