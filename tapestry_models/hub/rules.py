"""A hub's `tasks.json`, limited to the parts that constrain a submission."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import ALL_HORIZONS, COLUMNS, FLUSIGHT, PEAK_SIZE, PEAK_WEEK, RATE_CHANGE, Hub
from tapestry_models.hub.extra_targets import CATEGORIES, get_default_peak_weeks
from tapestry_models.places import LOCATIONS
from tapestry_models.signals import LEVELS
from tapestry_models.weeks import get_season, week_date

OUTPUT_COLUMNS = ["output_type", "output_type_id", "value"]
END_DATE_COLUMNS = ("target_end_date", "target_date")

# Hubs compare values as strings, so 0.15000000000000002 is not the level 0.15.
StringList = Annotated[list[str], BeforeValidator(lambda values: [str(value) for value in values or []])]


class AllowedValues(BaseModel):
    """The values that a column accepts. If both lists are empty, the column must be empty."""

    required: StringList = []
    optional: StringList = []

    @property
    def allowed(self) -> list[str]:
        return self.required + self.optional or [""]


class ValueRules(BaseModel):
    type: str = "double"
    minimum: float = float("-inf")
    maximum: float = float("inf")


class SampleRules(BaseModel):
    type: str = "character"
    max_length: int | None = None
    min_samples_per_task: int
    max_samples_per_task: int
    compound_taskid_set: list[str] | None = None


class OutputRules(BaseModel):
    ids: AllowedValues = Field(AllowedValues(), alias="output_type_id")
    sampling: SampleRules | None = Field(None, alias="output_type_id_params")
    is_required: bool = False
    value: ValueRules = ValueRules()


class TargetMetadata(BaseModel):
    target_id: str | None = None
    target_keys: dict[str, str] | None = None
    time_unit: str | None = None


class ModelTask(BaseModel):
    task_ids: dict[str, AllowedValues]
    output_type: dict[str, OutputRules]
    target_metadata: list[TargetMetadata] = []

    def get_allowed_values(self, column: str) -> list[str]:
        return self.task_ids.get(column, AllowedValues()).allowed

    @property
    def target_columns(self) -> list[str]:
        """The task id columns that name a target. A hub with one target may have none."""
        keys = {column for metadata in self.target_metadata for column in metadata.target_keys or ()}
        return [column for column in self.task_ids if column in keys or column == "target"]

    def get_target_keys(self, target: str) -> dict[str, str] | None:
        """Return the cells that name `target`, or None if it is not one of this task's."""
        if target in self.get_allowed_values("target"):
            return {"target": target}
        matches = (metadata for metadata in self.target_metadata if metadata.target_id == target)
        return next((metadata.target_keys or {} for metadata in matches), None)

    def match_rows(self, rows: pd.DataFrame, columns: Iterable[str]) -> np.ndarray:
        """Return whether each row has an output type of this task, and an allowed value in `columns`."""
        is_allowed = [rows[column].isin(self.get_allowed_values(column)) for column in columns]
        return np.all([rows["output_type"].isin(self.output_type), *is_allowed], axis=0)


class SubmissionWindow(BaseModel):
    """`submissions_due`: the first and last day, each a date or an offset in days from the reference date."""

    start: int | date
    end: int | date

    def get_start_date(self, reference: date) -> date:
        return _resolve_date(self.start, reference)

    def get_end_date(self, reference: date) -> date:
        return _resolve_date(self.end, reference)


class RoundRules(BaseModel):
    model_tasks: list[ModelTask] = Field(min_length=1)
    round_id: str = "reference_date"  # A column's name, or the round's own id.
    round_id_from_variable: bool = True
    derived_task_ids: list[str] | None = None
    submissions_due: SubmissionWindow | None = None
    file_format: list[str] | None = None

    @property
    def round_column(self) -> str | None:
        return self.round_id if self.round_id_from_variable else None

    @property
    def task_id_columns(self) -> list[str]:
        """The task id columns, in the order of FluSight's. Those that it lacks come last."""
        order = [self.round_column, *COLUMNS]
        columns = dict.fromkeys(column for task in self.model_tasks for column in task.task_ids)
        return sorted(columns, key=lambda column: order.index(column) if column in order else len(order))

    @property
    def derived_columns(self) -> list[str]:
        """The task id columns whose values follow from the others."""
        derived = (*END_DATE_COLUMNS, *(self.derived_task_ids or ()))
        can_derive = "horizon" in self.task_id_columns
        return [column for column in self.task_id_columns if column in derived and can_derive]

    def list_compound_columns(self, sampling: SampleRules) -> list[str]:
        """Return the columns that are constant within one sample."""
        return [name for name in self.task_id_columns if name in (sampling.compound_taskid_set or [name])]

    def list_round_ids(self) -> list[str]:
        if not self.round_id_from_variable:
            return [self.round_id]
        return [name for task in self.model_tasks for name in task.get_allowed_values(self.round_id)]

    def list_open_tasks(self, reference: str) -> list[ModelTask]:
        if not self.round_id_from_variable:
            return self.model_tasks if reference == self.round_id else []
        return [task for task in self.model_tasks if reference in task.get_allowed_values(self.round_id)]

    def list_target_tasks(self, target: str) -> list[ModelTask]:
        return [task for task in self.model_tasks if task.get_target_keys(target) is not None]

    def get_output_rules(self, target: str, output_type: str) -> OutputRules | None:
        """Return the rules for `output_type` rows of `target`, or None if the hub does not accept them."""
        outputs = (task.output_type.get(output_type) for task in self.list_target_tasks(target))
        return next(filter(None, outputs), None)


class TasksConfig(BaseModel):
    rounds: list[RoundRules] = Field(min_length=1)
    derived_task_ids: list[str] | None = None
    output_type_id_datatype: str = "auto"

    @model_validator(mode="after")
    def inherit_derived_task_ids(self) -> Self:
        for round_ in self.rounds:
            round_.derived_task_ids = round_.derived_task_ids or self.derived_task_ids
        return self

    def get_round_rules(self, reference: str) -> RoundRules | None:
        """Return the rules of round `reference`, with only the model tasks that list it."""
        for round_ in self.rounds:
            if tasks := round_.list_open_tasks(reference):
                return round_.model_copy(update={"model_tasks": tasks})
        return None

    def extend_to_round(self, domain: Domain, reference: date) -> RoundRules:
        """Return the rules of the last listed round before `reference`, or of the first, with its dates."""
        listed = sorted(name for round_ in self.rounds for name in round_.list_round_ids() if name)
        nearest = max((name for name in listed if name < str(reference)), default=min(listed, default=""))
        rules = (self.get_round_rules(nearest) or self.rounds[-1]).model_copy(deep=True)
        horizons = (domain.horizons[0] - 1, *domain.horizons)
        end_dates = [str(domain.get_target_end_date(reference, horizon)) for horizon in horizons]
        dates = {domain.hubs[0].date_column: end_dates, rules.round_id: [str(reference)]}
        for task in rules.model_tasks:
            task.task_ids |= {
                name: AllowedValues(optional=dates[name]) for name in task.task_ids & dates.keys()
            }
        return rules

    def list_columns_allowing(self, value: str) -> list[str]:
        tasks = (task for round_ in self.rounds for task in round_.model_tasks)
        return [
            column for task in tasks for column, values in task.task_ids.items() if value in values.allowed
        ]

    def get_column_types(self) -> dict[str, str]:
        """Return each column's R type in the hub's schema: the widest type that any round needs."""
        tasks = [task for round_ in self.rounds for task in round_.model_tasks]
        outputs = [output for task in tasks for output in task.output_type.values()]
        ids = pd.Series([name for output in outputs for name in output.ids.allowed if name], dtype=object)
        has_string_ids = pd.to_numeric(ids, errors="coerce").isna().any() or any(
            output.sampling and output.sampling.type == "character" for output in outputs
        )
        id_type = "character" if has_string_ids else "double"
        return {
            **{
                column: "Date"
                for task in tasks
                for column, values in task.task_ids.items()
                if re.fullmatch(r"\d{4}-\d\d-\d\d", values.allowed[0])
            },
            **dict.fromkeys(("target", "location", "output_type"), "character"),
            "horizon": "integer",
            "output_type_id": id_type
            if self.output_type_id_datatype == "auto"
            else self.output_type_id_datatype,
            "value": "integer" if all(output.value.type == "integer" for output in outputs) else "double",
        }


class AdminConfig(BaseModel):
    """The parts of `admin.json` that validation needs."""

    file_format: list[str] = ["csv", "parquet"]
    timezone: str = "America/New_York"


def build_default_rules(hub: Hub, reference: date) -> RoundRules:
    """Return the season's built-in rules, for a round that the hub's `tasks.json` does not list."""
    target_end_dates = [reference + timedelta(weeks=horizon) for horizon in ALL_HORIZONS]
    seasonal = {"reference_date": [reference], "location": LOCATIONS}
    weekly = {**seasonal, "horizon": ALL_HORIZONS, "target_end_date": target_end_dates}
    quantile = {"output_type_id": {"required": LEVELS}, "value": {"minimum": 0}}
    sample_counts = {"min_samples_per_task": hub.samples, "max_samples_per_task": hub.samples}
    sampling = {
        **sample_counts,
        "max_length": 15,
        "compound_taskid_set": ["reference_date", "location", "target"],
    }
    sample = {"output_type_id_params": sampling, "value": {"minimum": 0}}
    if hub != FLUSIGHT:
        tasks = [_build_model_task(list(hub.targets.values()), weekly, quantile=quantile, sample=sample)]
    else:
        integers, shares = (
            {"value": {"type": "integer", "minimum": 0}},
            {"value": {"minimum": 0, "maximum": 1}},
        )
        required = quantile | {"is_required": True}
        peak_weeks = [week_date(week) for week in get_default_peak_weeks(get_season(reference))]
        tasks = [
            _build_model_task(
                [hub.targets[hub.admissions]], weekly, quantile=required, sample=sample | integers
            ),
            _build_model_task(
                [hub.targets[hub.ed_share]], weekly, quantile=quantile | shares, sample=sample | shares
            ),
            _build_model_task([RATE_CHANGE], weekly, pmf=_build_pmf_rules(list(CATEGORIES))),
            _build_model_task([PEAK_SIZE], seasonal, quantile=quantile),
            _build_model_task([PEAK_WEEK], seasonal, pmf=_build_pmf_rules(peak_weeks)),
        ]
    return RoundRules.model_validate({"model_tasks": tasks})


def build_local_rules(domain: Domain, reference: date) -> RoundRules:
    """Return the rules of a domain with no hub: quantiles in FluSight's columns, plus the group columns."""
    columns = {
        "reference_date": [reference],
        "horizon": domain.horizons,
        "target_end_date": [domain.get_target_end_date(reference, horizon) for horizon in domain.horizons],
        "location": list(dict.fromkeys(location.code for location in domain.locations)),
        **{
            column: list(dict.fromkeys(location.groups[index] for location in domain.locations))
            for index, column in enumerate(domain.group_columns)
        },
    }
    tasks = [
        _build_model_task(
            [target.name],
            columns,
            quantile={
                "output_type_id": {"required": domain.levels},
                "value": {"minimum": 0, "maximum": target.upper_bound},
            },
        )
        for target in domain.targets
    ]
    return RoundRules.model_validate({"model_tasks": tasks})


def _resolve_date(day: int | date, reference: date) -> date:
    return day if isinstance(day, date) else reference + timedelta(days=day)


def _build_model_task(
    targets: list[str], columns: dict[str, Any], **outputs: dict[str, Any]
) -> dict[str, Any]:
    task_ids = {name: {"optional": values} for name, values in {**columns, "target": targets}.items()}
    return {"task_ids": task_ids, "output_type": outputs}


def _build_pmf_rules(categories: list[Any]) -> dict[str, Any]:
    return {"output_type_id": {"required": categories}, "value": {"minimum": 0, "maximum": 1}}
