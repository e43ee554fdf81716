"""Find the forecastable targets, and the role of each task ID column, in a hub's `hub-config/`."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import reduce
from typing import Any

from pydantic import BaseModel, ValidationError

from tapestry_models.data.hubs import ADMIN_FILE, TASKS_FILE
from tapestry_models.errors import TapestryError
from tapestry_models.hub.rules import AllowedValues, OutputRules, SubmissionWindow
from tapestry_models.weeks import get_season

ROUND_COLUMNS = ("reference_date", "origin_date", "forecast_date", "nowcast_date")
LOCATION_COLUMNS = (
    *("location", "location_id", "location_code", "geo_value", "fips", "region", "country", "state"),
    *("province", "county", "district", "jurisdiction", "area"),
)


class TargetMetadata(BaseModel):
    target_id: str
    target_name: str = ""
    target_units: str = ""
    target_keys: dict[str, str | list[str]] | None = None  # Lists occur up to schema version 3.
    is_step_ahead: bool = True
    time_unit: str | None = None


class _ModelTask(BaseModel):
    task_ids: dict[str, AllowedValues]
    output_type: dict[str, Any]
    target_metadata: list[TargetMetadata] = []


class _RoundBlock(BaseModel):
    round_id: str = ROUND_COLUMNS[0]
    round_id_from_variable: bool = True
    model_tasks: list[_ModelTask]
    submissions_due: SubmissionWindow | None = None


class _TasksFile(BaseModel):
    rounds: list[_RoundBlock]


class AdminFile(BaseModel):
    name: str = ""
    timezone: str | None = None
    model_output_dir: str = "model-output"


@dataclass(frozen=True)
class TargetTask:
    """What one model task asks for one target."""

    metadata: TargetMetadata
    keys: dict[str, str]  # The task ID values that select the target.
    task_ids: dict[str, AllowedValues]  # Without the columns of `keys` and of the round.
    round_column: str
    rounds: list[date]
    quantile: OutputRules | None
    window: SubmissionWindow | None

    @property
    def signal(self) -> str:
        return (
            self.keys.get("target", self.metadata.target_id)
            if len(self.keys) == 1
            else self.metadata.target_id
        )

    @property
    def levels(self) -> tuple[float, ...]:
        """The required levels, or else the optional ones."""
        names = (self.quantile.ids.required or self.quantile.ids.optional) if self.quantile else []
        return tuple(sorted({float(name) for name in names}))

    def get_values(self, column: str) -> list[str]:
        """Return the allowed values of a task ID, which are [""] if the task does not use it."""
        return list(dict.fromkeys(self.task_ids.get(column, AllowedValues()).allowed))

    def find_skip_cause(self) -> str | None:
        if not self.metadata.is_step_ahead:
            return "it is not a step-ahead target"
        if (self.metadata.time_unit or "week") != "week":
            return f"its time_unit is {self.metadata.time_unit}, not week"
        if not self.levels:
            return "it has no quantile output type"
        return None if 0.5 in self.levels else "its quantile levels lack the median"


@dataclass(frozen=True)
class TaskColumns:
    """The hub's name for each role. An empty name is a column that it does not have."""

    round: str
    horizon: str
    date: str
    location: str
    groups: tuple[str, ...]


def resolve_references(content: bytes) -> bytes:
    """Return JSON `content` with each local `$ref` replaced by its target; unchanged if it has none."""
    if b'"$ref"' not in content:
        return content

    def resolve(node: Any) -> Any:
        if isinstance(node, dict) and "$ref" in node:
            return resolve(reduce(dict.__getitem__, node["$ref"].split("/")[1:], document))
        if isinstance(node, dict):
            return {key: resolve(child) for key, child in node.items()}
        return [resolve(child) for child in node] if isinstance(node, list) else node

    try:
        document = json.loads(content)
        return json.dumps(resolve(document), indent=1).encode()
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise TapestryError(f"{TASKS_FILE} has a $ref that cannot be resolved: {error!r}.") from None


def parse_admin_file(content: bytes) -> AdminFile:
    return _parse_json(AdminFile, content, ADMIN_FILE)


def parse_target_tasks(content: bytes) -> list[TargetTask]:
    """Return the tasks of a `tasks.json`, those with the latest rounds first."""
    blocks = _parse_json(_TasksFile, resolve_references(content), TASKS_FILE).rounds
    try:
        tasks = [part for block in blocks for task in block.model_tasks for part in _split_task(block, task)]
        for task in tasks:
            task.find_skip_cause()
    except ValueError as error:
        raise TapestryError(f"{TASKS_FILE} has an invalid quantile output type: {error}") from None
    return sorted(tasks, key=lambda task: max(task.rounds, default=date.max), reverse=True)


def filter_current_tasks(tasks: Sequence[TargetTask]) -> list[TargetTask]:
    """Return the tasks that have a round in the hub's latest season."""
    seasons = [get_season(max(task.rounds)) if task.rounds else "" for task in tasks]
    return [task for task, season in zip(tasks, seasons, strict=True) if season in ("", max(seasons))]


def identify_columns(tasks: Sequence[TargetTask]) -> TaskColumns:
    """Assign a role to each task ID that `tasks` use. One with no other role is a group column."""
    values: dict[str, set[str]] = {}
    for task in tasks:
        for column in task.task_ids:
            values.setdefault(column, set()).update(filter(None, task.get_values(column)))
    columns = [column for column in values if values[column]]

    def take_first(*candidate_lists: Sequence[str]) -> str:
        column = next((name for names in candidate_lists for name in names if name in columns), "")
        if column:
            columns.remove(column)
        return column

    def match_names(pattern: str) -> list[str]:
        return [column for column in columns if re.search(pattern, column, re.IGNORECASE)]

    def match_values(pattern: str) -> list[str]:
        return [column for column in columns if all(re.fullmatch(pattern, text) for text in values[column])]

    location = take_first(LOCATION_COLUMNS, match_names("location|region|geo"))
    horizon = take_first(["horizon"], match_names("horizon|ahead|step|lead"))
    date_column = take_first(["target_end_date"], match_values(r"\d{4}-\d\d-\d\d"), match_names("date"))
    if not horizon and not date_column:
        horizon = take_first(match_values(r"-?\d\d?"))
    location = location or take_first([name for name in columns if name not in match_names("age|sex")])
    return TaskColumns(tasks[0].round_column, horizon, date_column, location, tuple(columns))


def _parse_json[Model: BaseModel](model: type[Model], content: bytes, path: str) -> Model:
    try:
        return model.model_validate_json(content.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(map(str, details["loc"])) or "the file"
        raise TapestryError(f"{path} is invalid: {key}: {details['msg']}.") from None


def _split_task(block: _RoundBlock, task: _ModelTask) -> Iterator[TargetTask]:
    round_column = block.round_id
    if not block.round_id_from_variable:
        round_column = next((column for column in ROUND_COLUMNS if column in task.task_ids), "")
    round_names = task.task_ids[round_column].allowed if round_column in task.task_ids else [block.round_id]
    rounds = []
    for name in round_names:
        with suppress(ValueError):  # Some hubs list "NA".
            rounds.append(date.fromisoformat(name))
    quantile = (
        OutputRules.model_validate(task.output_type["quantile"]) if "quantile" in task.output_type else None
    )
    for metadata in task.target_metadata:
        keys = {
            column: value if isinstance(value, str) else "".join(value[:1])
            for column, value in (metadata.target_keys or {}).items()
        }
        if not keys and "target" in task.task_ids:
            keys = {"target": task.task_ids["target"].allowed[0]}
        task_ids = {name: ids for name, ids in task.task_ids.items() if name not in (*keys, round_column)}
        yield TargetTask(metadata, keys, task_ids, round_column, rounds, quantile, block.submissions_due)
