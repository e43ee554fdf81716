"""Parse the quantile and sample rows that a command or a DataFrame model returns."""

from functools import partial

import numpy as np
import pandas as pd

from tapestry_assets.engine.adapters.inputs import ModelScope
from tapestry_assets.sources.forecast_files import LEVEL_TOLERANCE
from tapestry_assets.sources.names import NameIndex
from tapestry_assets.sources.table_files import TableLayout, parse_table
from tapestry_assets.sources.tables import Table
from tapestry_models.errors import resolve_name
from tapestry_models.forecasting.interface import Prediction
from tapestry_models.forecasting.rounds import compute_quantiles
from tapestry_models.notes import add_note

OUTPUT_TYPES = ("quantile", "sample", "mean", "median", "pmf", "cdf")  # Only the first two are used.


def parse_prediction(name: str, content: bytes, scope: ModelScope, sample_count: int) -> Prediction:
    """Parse an output file. A task with both kinds of rows takes its quantiles from the `quantile` ones."""
    domain = scope.domain
    columns = ("location", *domain.group_columns, "horizon", "output_type", "output_type_id", "value")
    layout = TableLayout("a model's output", {"signal": ("target",), **dict.fromkeys(columns, ())})
    table = _select_requested_rows(parse_table(name, content, layout).select_domain(domain), scope)
    is_quantile = np.asarray(table.read_categories("output_type") == "quantile")
    quantiles = _read_quantiles(table.filter_rows(is_quantile))
    if is_quantile.all():
        return Prediction(quantiles)
    samples, counts = _read_samples(table.filter_rows(~is_quantile))
    for count in np.setdiff1d(counts, 0):
        is_derived = (counts[:, None] == count) & np.isnan(quantiles[..., 0])
        quantiles[is_derived] = compute_quantiles(samples[:count], domain)[is_derived]
    # Evenly spaced, because a prefix of samples that are sorted by value would be biased.
    indices = np.arange(sample_count)[:, None, None, None] * counts[:, None] // sample_count
    return Prediction(quantiles, np.take_along_axis(samples.astype(np.float32), indices, axis=0))


def _select_requested_rows(table: Table, scope: ModelScope) -> Table:
    """Keep the quantile and sample rows that have a value, for the requested targets and horizons."""
    output_types = table.read_categories(
        "output_type", partial(resolve_name, "output_type", valid=OUTPUT_TYPES)
    )
    table = table.filter_rows(output_types.isin(OUTPUT_TYPES[:2]))
    table = table.filter_rows(_read_targets(table).isin(scope.targets))
    table = table.filter_rows(table.read_locations("location").notna())
    horizons, values, requested = (
        table.read_numbers("horizon"),
        table.read_numbers("value"),
        scope.domain.horizons,
    )
    _raise_on_first(table, np.isnan(horizons), "the horizon is missing.")
    _raise_on_first(table, np.isinf(values), "the value is infinite.")
    if len(ignored := np.setdiff1d(horizons, [requested[0] - 1, *requested])):
        add_note(
            f"The model's rows for horizon {ignored[0]:g} are ignored. The horizons are {list(requested)}."
        )
    return table.filter_rows(np.isin(horizons, requested) & ~np.isnan(values))


def _read_targets(table: Table) -> pd.Categorical:
    """Return each row's target; NaN for a covariate or for one of a hub's extra targets."""
    domain = table.domain
    targets: dict[str, str | None] = dict.fromkeys(domain.signals)
    for hub in domain.hubs:
        targets |= dict.fromkeys(hub.all_target_names) | {
            name: signal for signal, name in hub.targets.items()
        }
    targets |= {name: name for name in domain.target_names}
    index = NameIndex(targets)
    return table.read_categories(
        "signal", lambda text: targets[index.resolve_name("signal", text)], domain.target_names
    )


def _index_tasks(table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's index on the target, horizon and location axes."""
    horizons = table.read_numbers("horizon").astype(int) - table.domain.horizons[0]
    return _read_targets(table).codes, horizons, table.read_locations("location").codes


def _read_quantiles(table: Table) -> np.ndarray:
    levels, ids = np.array(table.domain.levels), table.read_numbers("output_type_id")
    _raise_on_first(table, ~((ids >= 0) & (ids <= 1)), "a quantile's output_type_id must be from 0 to 1.")
    matches = np.abs(ids[:, None] - levels) < LEVEL_TOLERANCE
    quantiles = np.full((*table.domain.draw_shape, len(levels)), np.nan)
    all_tasks = _index_tasks(table)
    requested = table.filter_rows(is_requested := matches.any(axis=1))
    _fill_cells(requested, quantiles, (*_index_tasks(requested), matches[is_requested].argmax(axis=1)))
    if len(rows := np.flatnonzero(np.isnan(quantiles).any(axis=-1)[all_tasks])):
        missing = levels[np.isnan(quantiles[all_tasks][rows[0]])]
        raise table.build_row_error(rows[0], f"this task has no value for the level {missing[0]}.")
    is_crossing = (np.diff(quantiles) < 0).any(axis=-1)
    _raise_on_first(
        table, is_crossing[all_tasks], "this task's quantiles decrease with the level. Sort them."
    )
    return quantiles


def _read_samples(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return `[sample, target, horizon, location]`, and the sample count `[target, location]` of each series.

    A series' samples are in the order in which their IDs first appear, so a shared ID is one trajectory.
    """
    (target, horizon, location), shape = _index_tasks(table), table.domain.draw_shape
    ids, series = table.factorize_column("output_type_id")[0], target.astype(int) * shape[2] + location
    positions = pd.Series(ids).groupby(series).rank(method="dense").to_numpy(int) - 1
    counts = np.zeros(shape[::2], int)
    np.maximum.at(counts, (target, location), positions + 1)
    samples = np.full((counts.max(), *shape), np.nan)
    _fill_cells(table, samples, (positions, target, horizon, location))
    task_counts = np.isfinite(samples).sum(axis=0)[target, horizon, location]
    _raise_on_first(
        table,
        (task_counts < 2) | (task_counts != counts[target, location]),
        "a signal and location need two or more samples, with the same output_type_id at every horizon.",
    )
    return samples, counts


def _fill_cells(table: Table, array: np.ndarray, indices: tuple[np.ndarray, ...]) -> None:
    is_repeated = pd.Index(np.ravel_multi_index(indices, array.shape)).duplicated()
    _raise_on_first(table, is_repeated, "an earlier row has the same task and output_type_id.")
    array[indices] = table.read_numbers("value")


def _raise_on_first(table: Table, is_invalid: np.ndarray, cause: str) -> None:
    if is_invalid.any():
        raise table.build_row_error(is_invalid.argmax(), cause)
