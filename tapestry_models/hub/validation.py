"""The hubs' checks of one submission. Cells are strings, with "" for an empty one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from tapestry_models.data.hubs import FLUSIGHT, HUBS, PEAK_SIZE
from tapestry_models.hub.configured_checks import Bound, CheckArguments, DateDifference, HorizonDifference
from tapestry_models.hub.output_checks import (
    Violation,
    build_row_violations,
    find_output_violations,
    map_populations,
    number_groups,
)
from tapestry_models.hub.rules import END_DATE_COLUMNS, OUTPUT_COLUMNS, ModelTask, RoundRules
from tapestry_models.notes import add_note

COUNT_TARGETS = [PEAK_SIZE, *(hub.targets[hub.admissions] for hub in HUBS.values())]
FLU_COUNT_TARGETS = [PEAK_SIZE, FLUSIGHT.targets[FLUSIGHT.admissions]]
SHARE_TARGETS = [hub.targets[hub.ed_share] for hub in HUBS.values()]


def find_violations(
    table: pd.DataFrame,
    reference: str,
    rules: RoundRules,
    populations: Mapping[str, float],
    checks: Sequence[CheckArguments] = (),
    horizon_offset_days: int = 0,
) -> list[Violation]:
    """Return every violation in `table`, a submission for round `reference`."""
    columns = [*rules.task_id_columns, *OUTPUT_COLUMNS]
    if sorted(table.columns) != sorted(columns):
        return [
            Violation("", f"the columns must be {', '.join(columns)}, but are {', '.join(table.columns)}")
        ]
    if table.empty:
        return [Violation("", "there are no rows")]
    rows = _index_tasks(table, rules)
    tasks = rows.drop_duplicates("_task")
    violations = [
        *_find_date_violations(tasks, reference, rules, horizon_offset_days),
        *_find_value_violations(rows),
        *(_find_cdc_violations(rows, populations) if "target" in rows else ()),
    ]
    for check in checks:
        if isinstance(check, Bound):
            violations += check.find_violations(rows, populations)
        elif isinstance(check, DateDifference):
            violations += check.find_violations(tasks)
    is_listed, task_indices = bool(rules.list_open_tasks(reference)), _match_model_tasks(rows, rules)
    is_sample, ids = (rows["output_type"] == "sample").to_numpy(), rows["output_type_id"].cat.codes
    for index, task in enumerate(rules.model_tasks):
        violations += _find_task_violations(rows[task_indices == index], task, rules, is_listed)
        is_reused = ids.isin(ids[is_sample & (task_indices >= 0) & (task_indices < index)])
        violations += build_row_violations(
            rows[(task_indices == index) & is_sample & is_reused].drop_duplicates("_task"),
            "sample ids such as {output_type_id!r} also occur in another model task of tasks.json",
        )
    violations += build_row_violations(
        rows[task_indices < 0],
        "the hub accepts no {output_type!r} rows of "
        + ("the target {target!r}" if "target" in rows else "this task"),
    )
    return list(dict.fromkeys(violations))


def _index_tasks(table: pd.DataFrame, rules: RoundRules) -> pd.DataFrame:
    """Return `table` with categorical columns, and with `_task`, `_label` and `_number`."""
    rows = table.astype(dict.fromkeys(table.columns.drop("value"), "category")).reset_index(drop=True)
    task_indices = number_groups(rows, rules.task_id_columns)
    labelled = [
        column
        for column in sorted(rules.task_id_columns, key=lambda column: column == "horizon")
        if column not in (rules.round_column, *rules.derived_columns)
    ]
    labels = [
        ", ".join(
            cell if column == "target" else f"{column} {cell}"
            for column, cell in zip(labelled, cells, strict=True)
            if cell
        )
        for cells in rows[~pd.Series(task_indices).duplicated()][labelled].to_numpy().tolist()
    ]
    numbers = pd.to_numeric(rows["value"], errors="coerce").astype(float)
    return rows.assign(_task=task_indices, _label=pd.Categorical(labels)[task_indices], _number=numbers)


def _match_model_tasks(rows: pd.DataFrame, rules: RoundRules) -> np.ndarray:
    """Return the index of the first model task that accepts each row, or else its target, or else -1."""
    indices = np.full(len(rows), -1)
    for is_exact in (True, False):
        for index, task in enumerate(rules.model_tasks):
            is_matched = task.match_rows(rows, rules.task_id_columns if is_exact else task.target_columns)
            indices[is_matched & (indices < 0)] = index
    return indices


def _find_date_violations(
    tasks: pd.DataFrame, reference: str, rules: RoundRules, horizon_offset_days: int
) -> Iterator[Violation]:
    if rules.round_column not in tasks:
        return
    for value in tasks[rules.round_id].unique():
        if value != reference:
            yield Violation("", f"{rules.round_id} {value!r} is not the file's round, {reference}")
    units = {metadata.time_unit for task in rules.model_tasks for metadata in task.target_metadata}
    for column in rules.derived_columns if units <= {"week", None} else ():
        if column in END_DATE_COLUMNS:
            check = HorizonDifference(t0_colname=rules.round_id, t1_colname=column)
            yield from check.find_violations(tasks, horizon_offset_days)


def _find_value_violations(rows: pd.DataFrame) -> Iterator[Violation]:
    is_duplicate = rows.duplicated(["_task", "output_type", "output_type_id"])
    yield from build_row_violations(
        rows[is_duplicate], "{output_type} {output_type_id} appears more than once"
    )
    yield from build_row_violations(
        rows[~np.isfinite(rows["_number"])], "{output_type} {output_type_id} is {value!r}, not a number"
    )


def _find_cdc_violations(rows: pd.DataFrame, populations: Mapping[str, float]) -> Iterator[Violation]:
    """Apply the rules that CDC's hubs state outside their configuration, to the rows of their targets."""
    targets, numbers, population = rows["target"], rows["_number"], map_populations(rows, populations)
    exceeds_population = targets.isin(COUNT_TARGETS) & (numbers > population)
    exceeds_population |= targets.isin(FLU_COUNT_TARGETS) & (numbers == population)
    yield from build_row_violations(
        rows[exceeds_population].assign(population=population[exceeds_population]),
        "{output_type} {output_type_id} is {value}, for a population of {population:.0f}",
    )
    yield from build_row_violations(
        rows[targets.isin(SHARE_TARGETS) & (numbers > 1)],
        "{output_type} {output_type_id} is {value}, above the maximum of 1",
    )
    if (targets.isin(FLU_COUNT_TARGETS) & (numbers % 1 > 0)).any():
        add_note("FluSight's README asks for whole numbers of admissions; its checks accept fractions.")


def _find_task_violations(
    rows: pd.DataFrame, task: ModelTask, rules: RoundRules, is_listed: bool
) -> Iterator[Violation]:
    """Yield the violations in the `rows` that match one entry of `model_tasks`."""
    tasks = rows.drop_duplicates("_task")
    unchecked = (rules.round_column, *(() if is_listed else END_DATE_COLUMNS))
    for column in (column for column in rules.task_id_columns if column not in unchecked):
        allowed = task.get_allowed_values(column)
        hint = "must be empty for this target" if allowed == [""] else "is not one that the hub lists"
        unlisted = tasks[~tasks[column].isin(allowed)]
        yield from build_row_violations(
            unlisted.assign(_column=column, _cell=unlisted[column]), f"{{_column}} {{_cell!r}} {hint}"
        )
    yield from _find_missing_tasks(tasks, task, rules)
    for name, output in task.output_type.items():
        matched = rows[rows["output_type"] == name]
        yield from find_output_violations(matched, name, output, rules)
        if output.is_required:
            yield from build_row_violations(
                tasks[~tasks["_task"].isin(matched["_task"])].assign(_type=name),
                "the hub requires {_type} rows for this task",
            )


def _find_missing_tasks(tasks: pd.DataFrame, task: ModelTask, rules: RoundRules) -> Iterator[Violation]:
    """Each submitted combination of optional values must have every combination of required values.

    A model task may be left out altogether, unless it has required values in every column.
    """
    columns = [name for name in task.task_ids if name not in (rules.round_column, *rules.derived_columns)]
    required = {name: task.task_ids[name].required for name in columns if task.task_ids[name].required}
    optional_columns = [name for name in columns if name not in required and task.task_ids[name].optional]
    if not required:
        return
    submitted = set(tasks[[*optional_columns, *required]].itertuples(index=False, name=None))
    contexts = sorted({cells[: len(optional_columns)] for cells in submitted}) if optional_columns else [()]
    for context, values in product(contexts, product(*required.values())):
        if (cells := (*context, *values)) not in submitted:
            pairs = zip([*optional_columns, *required], cells, strict=True)
            yield Violation(", ".join(f"{name} {cell}" for name, cell in pairs), "the hub requires this task")
