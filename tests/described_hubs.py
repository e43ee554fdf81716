"""Build a small hubverse hub whose rounds are Wednesdays and whose weeks end on Sunday."""

import json
from datetime import date, timedelta

from tapestry_assets.settings.yaml_files import format_yaml
from tests.ingest_helpers import Clone

ROUNDS = ["2025-01-08", "2025-01-15", "2025-01-22", "2025-01-29", "2025-02-05"]
LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
TASK_IDS = {
    "origin_date": ROUNDS,
    "target": ["cases"],
    "horizon": [0, 1, 2, 3, 4],
    "target_end_date": ["2025-01-05"],
    "location": ["AT", "Zürich"],
}
CASES_FILE = "target-data/latest-cases.csv"
DESCRIPTION = {
    "name": "alpine",
    "hub": "hub",
    "ensemble": "hub-ensemble",
    "deadline": {"offset_days": 0, "time": "23:59"},
    "horizon_offset_days": -10,
    "horizons": [1, 2, 3, 4],
    "target_data": {"files": [CASES_FILE], "columns": {"week_end": "truth_date", "value": "value"}},
}


def build_task(name="cases", levels=LEVELS, metadata=(), **task_ids):
    """A model task. A task ID that is None is left out."""
    values = {key: ids for key, ids in (TASK_IDS | {"target": [name]} | task_ids).items() if ids}
    quantile = {"output_type_id": {"required": levels}, "value": {"type": "double", "minimum": 0}}
    keys = {"target": name} if "target" in values else None
    described = {"target_id": name, "target_units": "count", "target_keys": keys, "is_step_ahead": True}
    return {
        "task_ids": {key: {"required": None, "optional": ids} for key, ids in values.items()},
        "output_type": {"quantile": quantile} if levels else {"mean": {}},
        "target_metadata": [described | {"time_unit": "week"} | dict(metadata)],
    }


def build_block(*tasks, due_offset=0):
    window = {"relative_to": "origin_date", "start": -6, "end": due_offset}
    return {
        "round_id_from_variable": True,
        "round_id": "origin_date",
        "model_tasks": tasks,
        "submissions_due": window,
    }


def build_config(*tasks, blocks=()):
    return {
        "hub-config/admin.json": json.dumps({"name": "Alpine hub", "timezone": "Europe/Zurich"}),
        "hub-config/tasks.json": json.dumps({"rounds": blocks or [build_block(*tasks or [build_task()])]}),
    }


def build_csv(header, *rows):
    return "".join(f"{line}\n" for line in (header, *rows))


def build_cases(*rows):
    return {CASES_FILE: build_csv("target,location,truth_date,value", *rows)}


def build_forecasts(round_="2025-01-08", model="hub-ensemble", horizon=1, **columns):
    """One task with a median of 10. A column that is None is left out."""
    end = date.fromisoformat(round_) + timedelta(days=7 * horizon - 10)
    task = {"origin_date": round_, "target": "cases", "horizon": horizon, "target_end_date": end}
    task = {key: value for key, value in (task | {"location": "AT"} | columns).items() if value is not None}
    rows = [",".join(map(str, (*task.values(), "quantile", level, 20 * level))) for level in LEVELS]
    header = ",".join((*task, "output_type", "output_type_id", "value"))
    return {f"model-output/{model}/{round_}-{model}.csv": build_csv(header, *rows)}


def create_hub(directory, files):
    """Commit `files`, over the default config, on Friday 3 January 2025."""
    return Clone(directory / "hub").commit("2025-01-03T12:00Z", build_config() | files)


def write_description(directory, **changes):
    content = {key: value for key, value in (DESCRIPTION | changes).items() if value is not None}
    (path := directory / "alpine.yaml").write_text(format_yaml(content))
    return str(path)
