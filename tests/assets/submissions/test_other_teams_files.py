"""Scoring and validating files that Tapestry did not write."""

import json

import numpy as np
import pandas as pd
import pytest

from tapestry_assets import api
from tapestry_assets.store import queries
from tapestry_assets.submissions import scoring
from tapestry_assets.submissions.hub_config import HubConfig, read_clone_config
from tapestry_assets.submissions.metadata_checks import find_metadata_violations
from tapestry_assets.submissions.model_files import read_forecasts
from tapestry_assets.submissions.validate import find_file_violations
from tapestry_models.data.hubs import FLUSIGHT, PEAK_SIZE, PEAK_WEEK, RATE_CHANGE
from tapestry_models.errors import TapestryError
from tapestry_models.hub.extra_targets import CATEGORIES
from tapestry_models.hub.rules import TasksConfig, build_default_rules
from tapestry_models.signals import LEVELS

TASK = {"reference_date": "2026-01-10", "horizon": 0, "target_end_date": "2026-01-10", "location": "06"}
CLEAN = pd.DataFrame(
    TASK | {"target": "wk inc flu hosp", "output_type": "quantile", "output_type_id": LEVELS, "value": 1234.5}
)
CONFIG = HubConfig(
    TasksConfig(rounds=[build_default_rules(FLUSIGHT, pd.Timestamp("2026-01-10").date())]), None, {}
)
NAME = "2026-01-10-Team-model.csv"


def save_csv(directory, table=CLEAN, name=NAME, **options):
    table.to_csv(directory / name, index=False, **options)
    return directory / name


def test_field_case_12_near_equal_levels_score_as_one(world, tmp_path):
    stepped = [0.01, 0.025, *(0.05 * step for step in range(1, 20)), 0.975, 0.99]
    assert "0.15000000000000002" in save_csv(tmp_path, CLEAN.assign(output_type_id=stepped)).read_text()
    CLEAN.to_parquet(tmp_path / "2026-01-10-Other-model.parquet")
    rows = api.score_files(list(tmp_path.glob("2026-*")), ["round", "Location"]).query("signal != 'all'")
    truth = queries.query_truth(world).set_index(["signal", "location", "week_end"])["value"]
    assert rows["model"].tolist() == ["Other-model", "Team-model"]
    assert rows[["round", "location"]].to_numpy().tolist() == [["2026-01-10", "06"]] * 2
    assert rows["wis"].tolist() == pytest.approx(
        [abs(truth["flu_admissions", "06", "2026-01-10"] - 1234.5)] * 2
    )


def test_a_spreadsheets_copy_scores_the_same_but_is_not_valid(tmp_path):
    clean = read_forecasts([save_csv(tmp_path)])
    assert find_file_violations(tmp_path / NAME, CONFIG) == []
    table = CLEAN.assign(location="California", reference_date="1/10/2026").rename(columns=str.upper)
    path = save_csv(tmp_path, table, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    pd.testing.assert_frame_equal(read_forecasts([path]), clean)
    assert find_file_violations(path, CONFIG)


def test_forecasts_that_are_not_scored_are_counted(world, tmp_path):
    table = pd.concat([CLEAN, CLEAN.assign(location="72"), CLEAN.assign(location="09")[1:]])
    notes = api.score_files(save_csv(tmp_path, table)).attrs["notes"]
    assert notes[1].startswith("1 task(s) lack a level") and "location 09" in notes[1]
    assert notes[2].startswith("1 of 2 forecasts are not scored")


def test_two_different_forecasts_of_one_task_are_rejected(world, tmp_path):
    save_csv(tmp_path)
    CLEAN.assign(value=1).to_parquet(tmp_path / "2026-01-10-Team-model.parquet")
    with pytest.raises(TapestryError, match="Team-model: There is more than one forecast"):
        api.score_files(list(tmp_path.glob("2026-*")))


def test_categories_and_peaks_score_against_known_truth(home, tmp_path, monkeypatch):
    weeks = pd.date_range("2025-11-22", "2026-05-23", freq="7D")
    truth = pd.DataFrame({"signal": "flu_admissions", "location": "06", "week_end": weeks, "value": 100.0})
    truth.loc[weeks == "2026-01-10", "value"] = 300  # Up by 0.5 per 100,000: an increase.
    monkeypatch.setattr(queries, "query_truth", lambda home: truth)
    pmf, season = TASK | {"output_type": "pmf"}, {"horizon": None, "target_end_date": None}
    tables = [
        pmf | {"target": RATE_CHANGE, "output_type_id": CATEGORIES, "value": [0, 0, 0.5, 0.25, 0.25]},
        pmf
        | season
        | {"target": PEAK_WEEK, "output_type_id": ["2026-01-10", "2026-01-24"], "value": [0.8, 0.2]},
        CLEAN.assign(target=PEAK_SIZE, value=330, **season),
    ]
    table = pd.concat(pd.DataFrame(columns).astype(object) for columns in tables)
    rows = scoring.score_categories(home, [save_csv(tmp_path, table)]).set_index("signal")
    assert rows.loc["flu_rate_change", ["rps", "log_score"]].tolist() == pytest.approx([0.3125, np.log(4)])
    assert rows.loc["flu_peak_week", ["rps", "log_score"]].tolist() == pytest.approx([0.08, -np.log(0.8)])
    assert rows.loc["flu_peak_size", "wis"] == pytest.approx(30)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("forecast.csv", None, "the name must be"),
        ("2026-01-17-Team-model.csv", None, "lists no round '2026-01-17'"),
        (NAME, b"", "cannot be read"),
        (NAME, b"a,b\n1,2,3\n", "cannot be read"),
        ("2026-01-10-Team-model.parquet", b"not parquet", "cannot be read"),
    ],
)
def test_file_level_violations(tmp_path, name, content, cause):
    path = save_csv(tmp_path, name=name)
    if content is not None:
        path.write_bytes(content)
    assert cause in find_file_violations(path, CONFIG)[0].cause


def test_metadata_follows_the_hubs_schema():
    schema = {"properties": {"team_abbr": {"maxLength": 3}, "model_abbr": {}}, "additionalProperties": False}
    assert find_metadata_violations({"team_abbr": "a", "model_abbr": "b"}, "a-b", schema) == []
    long, unknown, name = find_metadata_violations(
        {"team_abbr": "long", "model_abbr": "b", "x": 1}, "a-b", schema
    )
    assert (long.task, "'x'" in unknown.cause, "long-b" in name.cause) == ("team_abbr", True, True)


def test_a_schemas_external_reference_is_never_opened(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(TapestryError, match="schema cannot be used"):
        find_metadata_violations({}, "a-b", {"$ref": (tmp_path / "other.json").as_uri()})


def test_an_invalid_config_is_reported(tmp_path):
    with pytest.raises(TapestryError, match=r"has no hub-config/tasks\.json"):
        read_clone_config(tmp_path)
    (tmp_path / "hub-config").mkdir()
    (tmp_path / "hub-config/tasks.json").write_text(json.dumps({"rounds": [{}]}))
    with pytest.raises(TapestryError, match=r"rounds\.0\.model_tasks"):
        read_clone_config(tmp_path)
