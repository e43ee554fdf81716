"""The checks of each output type: quantiles, probabilities and samples.

Besides a file's columns, rows have `_task` (their task's index), its `_label`, and `_number` (the value).
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from tapestry_models.hub.rules import OutputRules, RoundRules, SampleRules
from tapestry_models.notes import add_note

SUM_TOLERANCE = 1.5e-8


class Violation(NamedTuple):
    task: str  # Empty for a violation of the whole file.
    cause: str

    def __str__(self) -> str:
        return f"{self.task}: {self.cause}" if self.task else self.cause


def build_row_violations(rows: pd.DataFrame, cause: str) -> Iterator[Violation]:
    """Yield a violation per row. `cause` is a format string over the row's columns, never user input."""
    for row in rows.to_dict("records") if len(rows) else ():
        yield Violation(row["_label"], cause.format_map(row))


def map_populations(rows: pd.DataFrame, populations: Mapping[str, float]) -> pd.Series:
    """Return the population of each row's location, or NaN if it is unknown."""
    if "location" not in rows:
        return pd.Series(np.nan, rows.index)
    return rows["location"].map(populations).astype(float)


def number_groups(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Return the index of each row's combination of `columns`, in order of appearance."""
    if not columns:
        return np.zeros(len(rows), int)
    return rows.groupby(columns, observed=True, sort=False).ngroup().to_numpy(int)


def find_output_violations(
    rows: pd.DataFrame, output_type: str, output: OutputRules, rules: RoundRules
) -> Iterator[Violation]:
    """Yield the violations in the rows of one model task and output type."""
    if rows.empty:
        return
    limits, numbers, prefix = output.value, rows["_number"], "{output_type} {output_type_id} is {value}"
    yield from build_row_violations(
        rows[numbers < limits.minimum], f"{prefix}, below the minimum of {limits.minimum:g}"
    )
    yield from build_row_violations(
        rows[numbers > limits.maximum], f"{prefix}, above the maximum of {limits.maximum:g}"
    )
    if limits.type == "integer":
        yield from build_row_violations(rows[numbers % 1 > 0], f"{prefix}, not a whole number")
    yield from (
        _find_sample_violations(rows, output.sampling, rules)
        if output.sampling
        else _find_id_violations(rows, output)
    )
    if output_type in ("quantile", "cdf"):
        yield from _find_crossings(rows, output)
    if output_type == "pmf":
        sums = rows.assign(_number=numbers.groupby(rows["_task"]).transform("sum")).drop_duplicates("_task")
        yield from build_row_violations(
            sums[(sums["_number"] - 1).abs() > SUM_TOLERANCE], "probabilities sum to {_number:.10g}, not 1"
        )


def _find_id_violations(rows: pd.DataFrame, output: OutputRules) -> Iterator[Violation]:
    ids = rows["output_type_id"]
    yield from build_row_violations(
        rows[~ids.isin(output.ids.allowed)], "{output_type} {output_type_id!r} is not one that the hub lists"
    )
    required = np.array(list(dict.fromkeys(output.ids.required)), object)
    tasks, id_indices = rows.drop_duplicates("_task"), ids.cat.set_categories(required).cat.codes.to_numpy()
    is_missing = np.ones((len(tasks), len(required)), bool)
    is_missing[pd.factorize(rows["_task"])[0][id_indices >= 0], id_indices[id_indices >= 0]] = False
    is_incomplete = is_missing.any(axis=1)
    missing_ids = [", ".join(required[mask]) for mask in is_missing[is_incomplete]]
    yield from build_row_violations(
        tasks[is_incomplete].assign(output_type_id=missing_ids), "{output_type} {output_type_id} is missing"
    )


def _find_crossings(rows: pd.DataFrame, output: OutputRules) -> Iterator[Violation]:
    ids = pd.Series(list(dict.fromkeys(output.ids.allowed)))
    order = pd.to_numeric(ids, errors="coerce").fillna(ids.index.to_series()).sort_values(kind="stable")
    rows = rows.assign(_order=rows["output_type_id"].cat.set_categories(ids[order.index]).cat.codes)
    rows = rows[rows["_order"] >= 0].drop_duplicates(["_task", "_order"]).sort_values(["_task", "_order"])
    rows = rows.join(rows[["_task", "output_type_id", "value", "_number"]].shift().add_prefix("_last_"))
    is_crossing = (rows["_task"] == rows["_last__task"]) & (rows["_number"] < rows["_last__number"])
    cause = "{output_type}s cross: {output_type_id} is {value}, below {_last_value} at {_last_output_type_id}"
    yield from build_row_violations(rows[is_crossing].sort_index(), cause)


def _find_sample_violations(
    rows: pd.DataFrame, sampling: SampleRules, rules: RoundRules
) -> Iterator[Violation]:
    ids = rows["output_type_id"]
    names = pd.Series(ids.unique().tolist())
    yield from build_row_violations(rows[ids == ""], "a sample has no id")
    if sampling.max_length:
        yield from build_row_violations(
            rows[ids.isin(names[names.str.len() > sampling.max_length])],
            f"a sample's id is over {sampling.max_length} characters",
        )
    if sampling.type == "integer" and not names.str.fullmatch(r"\d*").all():
        add_note("tasks.json asks for integer sample ids; the hub's checks accept text.")
    rows = rows.drop_duplicates(["_task", "output_type_id"])
    tasks, task_indices = rows.drop_duplicates("_task"), pd.factorize(rows["_task"])[0]
    tasks = tasks.assign(_count=np.bincount(task_indices))
    minimum, maximum = sampling.min_samples_per_task, sampling.max_samples_per_task
    is_in_range = tasks["_count"].between(minimum, maximum)
    expected = str(minimum) if minimum == maximum else f"{minimum} to {maximum}"
    yield from build_row_violations(tasks[~is_in_range], f"there are {{_count}} samples, not {expected}")
    if is_in_range.all() and tasks["_count"].nunique() > 1:
        yield Violation(tasks["_label"].iloc[0], "the tasks have different numbers of samples")
    compound_columns = rules.list_compound_columns(sampling)
    rows = rows.assign(_compound=number_groups(tasks, compound_columns)[task_indices])
    yield from build_row_violations(
        _select_overlapping_samples(rows).assign(_columns=", ".join(compound_columns)),
        "its sample ids do not all span the same values of {_columns}",
    )
    unlinked = (*compound_columns, *rules.derived_columns)
    if linked_columns := [name for name in rules.task_id_columns if name not in unlinked]:
        sizes = rows.groupby(["_compound", "output_type_id"], observed=True)["_task"].transform("size")
        yield from build_row_violations(
            rows[sizes < len(tasks.drop_duplicates(linked_columns))],
            "a sample's id does not link all the horizons that the file's samples have",
        )


def _select_overlapping_samples(rows: pd.DataFrame) -> pd.DataFrame:
    """A sample may span several compound tasks, if all samples of those tasks span the same ones."""
    rows = rows.drop_duplicates(["_compound", "output_type_id"])
    ids, compounds = rows["output_type_id"].cat.codes, rows["_compound"]
    if ids.is_unique:
        return rows[:0]
    spans = ids.map(compounds.groupby(ids).agg(frozenset))
    return rows[spans.groupby(compounds).transform("nunique") > 1].drop_duplicates("_compound")
