"""Files in the columns and output types of hubs that are not CDC's, and their validation."""

import io
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
import yaml

from tapestry_assets.settings.team import read_team
from tapestry_assets.submissions.hub_config import HubConfig, read_clone_config
from tapestry_assets.submissions.hub_files import (
    InvalidSubmissionError,
    build_metadata_file,
    resolve_hub_round,
)
from tapestry_assets.submissions.validate import find_file_violations
from tapestry_models.data.archive import Archive
from tapestry_models.data.views import build_view
from tapestry_models.hub.round_forecast import RoundForecast
from tapestry_models.hub.rules import TasksConfig
from tapestry_models.hub.staleness import get_usual_lag_weeks, is_stale
from tapestry_models.notes import collect_notes
from tapestry_models.synthetic.replays import build_vintage_rows
from tests import described_hubs
from tests.assets.submissions.test_hub_checks import write_file
from tests.described_hubs import build_block, build_config, build_forecasts
from tests.small_domains import ALPINE

REFERENCE, (HUB,) = date(2025, 1, 8), ALPINE.hubs
END_DATES = [str(date(2024, 12, 29) + timedelta(weeks=horizon)) for horizon in range(4)]
ILI, SHARE = HUB.targets


def build_task(name=ILI, outputs=(), **task_ids):
    task_ids = {"location": ["AT", "CH", "LI"], "target_end_date": END_DATES} | task_ids
    task = described_hubs.build_task(name, **task_ids)
    task["output_type"] |= dict(outputs)
    return task


def build_table(*tasks, reference=REFERENCE, is_submitted=ALPINE.is_forecast):
    """Every forecast is uniform from 0 to 100."""
    config = HubConfig(TasksConfig(rounds=[build_block(*tasks)]))
    hub_round = resolve_hub_round(ALPINE, HUB, config, reference)
    quantiles = np.broadcast_to(100 * np.array(ALPINE.levels), (2, 4, 3, 9))
    trajectories = np.broadcast_to(np.arange(101, dtype=np.float32)[:, None, None, None], (101, 2, 4, 3))
    forecast = RoundForecast(
        ALPINE, reference, hub_round.add_required_series(is_submitted), quantiles, trajectories
    )
    ((path, content),) = hub_round.build_submission(forecast, "Team-model")[1].items()
    assert str(path) == f"alpine/model-output/Team-model/{reference}-Team-model.csv"
    return pd.read_csv(io.BytesIO(content), dtype=str, keep_default_na=False)


def test_a_file_has_only_what_the_rounds_tasks_allow():
    table = build_table(build_task(location=["AT", "CH"], horizon=[1, 2], outputs={"median": {}}))
    assert table.iloc[0].to_dict() == {
        **{"origin_date": "2025-01-08", "target": ILI, "horizon": "1", "target_end_date": "2025-01-05"},
        **{"location": "AT", "output_type": "quantile", "output_type_id": "0.05", "value": "5"},
    }
    assert len(table) == 2 * 2 * 5 and set(table["location"]) == {"AT", "CH"}


def test_required_output_types_and_levels_are_derived_from_the_trajectories():
    integers = {"is_required": True, "value": {"type": "integer"}}
    table = build_table(build_task(levels=[0.025, 0.4], outputs={"median": integers, "mean": integers}))
    rows = table.query("location == 'LI' and horizon == '0'")[["output_type", "output_type_id", "value"]]
    assert rows.to_numpy().tolist() == [
        *(["quantile", "0.025", "2.5"], ["quantile", "0.4", "40"]),
        *(["median", "", "50"], ["mean", "", "50"]),
    ]


@pytest.mark.parametrize(
    ("compound_columns", "id_count"),
    [(["origin_date", "location"], 10 * 4), (["origin_date"], 10 * 2), (None, 10 * 4 * 4)],
)
def test_sample_ids_follow_the_compound_task_ids(compound_columns, id_count):
    sampling = {"min_samples_per_task": 10, "max_samples_per_task": 50, "type": "integer"}
    sample = {
        "is_required": True,
        "output_type_id_params": sampling | {"compound_taskid_set": compound_columns},
    }
    table = build_table(*(build_task(name, {"sample": sample}) for name in (ILI, SHARE)))
    ids = table.loc[table["output_type"] == "sample", "output_type_id"].astype(int)
    assert (len(ids), ids.nunique()) == (10 * 4 * 4, id_count)


def test_a_hub_may_lack_a_target_column_and_have_a_constant_one():
    table = build_table(build_task(target=None, scenario=["a, b"]))
    assert "target" not in table and set(table["scenario"]) == {"a, b"}


def test_required_values_are_submitted_or_named():
    task, is_submitted = build_task(), ALPINE.is_forecast & [True, False, False]
    task["task_ids"]["location"] = {"required": ["LI"], "optional": ["AT", "CH"]}
    assert set(build_table(task, is_submitted=is_submitted)["location"]) == {"AT", "LI"}
    task["task_ids"]["horizon"] = {"required": [3, 4]}
    with pytest.raises(InvalidSubmissionError, match="horizon 4, location LI: the hub requires this task"):
        build_table(task)


def test_an_unlisted_round_follows_the_nearest_listed_one():
    with collect_notes() as notes:
        table = build_table(build_task(horizon=[1]), reference=date(2026, 1, 7))
    assert set(table["target_end_date"]) == {"2026-01-04"} and "does not list this round" in notes[0]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (",0.5,", ",0.500,", None),
        ("AT", "NA", None),
        ("AT", "DE", "location 'DE' is not one that the hub lists"),
        (
            "2025-01-05",
            "2025-01-12",
            "target_end_date 2025-01-12 is not the origin date plus 1 week(s) and -10",
        ),
        ("origin_date", "reference_date", "the columns must be origin_date, target, horizon"),
    ],
)
def test_validate_takes_its_rules_from_the_clone(tmp_path, old, new, cause):
    tasks = [build_task("cases", location=["AT", "NA"]), build_task("other")]
    tasks[1]["task_ids"]["target"] = {"required": ["other"]}
    for name, text in (build_config(*tasks) | build_forecasts()).items():
        write_file(tmp_path / "hub" / name, text)
    path = write_file(tmp_path / "2025-01-08-Team-model.csv", text.replace(old, new))
    causes = [
        violation.cause for violation in find_file_violations(path, read_clone_config(tmp_path / "hub"))
    ]
    assert len(causes) == bool(cause) and all(text.startswith(cause) for text in causes)


def test_metadata_is_drafted_against_the_hubs_own_schema(home):
    keys = ["team_abbr", "model_abbr", "methods", "team_model_designation", "isEnsemble"]
    properties = {key: {"type": "string"} for key in keys} | {"isEnsemble": {"type": "boolean"}}
    config = HubConfig(
        metadata_schema={"properties": properties, "required": keys, "additionalProperties": False}
    )
    write_file(home.team, "model_abbr: flat\nlicense: MIT")
    with collect_notes() as notes:
        assert build_metadata_file(HUB, config, read_team(home), "pooled") == {}
    assert "set isEnsemble in team.yaml" in notes[0]
    write_file(home.team, "model_abbr: flat\ndomains: {alpine: {isEnsemble: no, model_abbr: alps}}")
    (content,) = build_metadata_file(HUB, config, read_team(home.select_domain("alpine")), "pooled").values()
    assert yaml.safe_load(content) == {
        **{"team_abbr": "Tapestry", "model_abbr": "alps", "team_model_designation": "secondary"},
        **{"methods": "The pooled recipe of the Tapestry forecasting platform.", "isEnsemble": False},
    }
    assert read_team(home).model_id == "Tapestry-flat"


@pytest.mark.parametrize(("age", "usual_lag"), [(0, 0), (3, 3), (30, 4)])
def test_staleness_allows_for_a_signals_usual_lag(age, usual_lag):
    values = np.full((800, 3), np.nan)
    values[-40:] = 1
    archive = Archive.from_vintages(build_vintage_rows(ILI, values, age, ALPINE), ALPINE)
    assert get_usual_lag_weeks(build_view(archive, 800 + age, "realtime"), ILI) == usual_lag
    views = [build_view(archive, 800 + max(age, lag), "realtime") for lag in (usual_lag + 2, usual_lag + 3)]
    assert [is_stale(view, ILI) for view in views] == [age > 6, True]
