"""Parse forecast files in the hubs' format, and pivot their rows to a forecast table."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from tapestry_assets.sources.hub_tables import (
    SINGLE_LOCATION,
    add_constant_columns,
    find_retired_rows,
    read_target_names,
    rename_columns,
)
from tapestry_assets.sources.table_files import TableLayout, read_table
from tapestry_assets.sources.tables import Table, build_categorical
from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.notes import add_note
from tapestry_models.signals import TASK_COLUMNS

LEVEL_TOLERANCE = 1e-6
MAX_HORIZON = 100
WEEK = np.timedelta64(7, "D")


def _get_column_roles(domain: Domain) -> dict[str, str]:
    """Map the hub's name of each column in its forecast files to the name in `hubs.COLUMNS`."""
    hub = domain.hubs[0]
    roles = {
        hub.round_column: "reference_date",
        **{column: column for column in hub.target_columns},
        hub.horizon_column: "horizon",
        hub.date_column: "target_end_date",
        hub.location_column: "location",
        **{column: column for column in (*domain.group_columns, "output_type", "output_type_id", "value")},
    }
    return {column: role for column, role in roles.items() if column}


@lru_cache(maxsize=8)
def build_output_layout(domain: Domain) -> TableLayout:
    """Some hubs' files use the usual name of a column that their `tasks.json` calls otherwise."""
    roles = _get_column_roles(domain)
    return TableLayout(
        "a hub forecast file", {name: () if role in roles else (role,) for name, role in roles.items()}
    )


def read_model_output(path: Path, domain: Domain = CDC) -> pd.DataFrame:
    table = read_table(path, build_output_layout(domain))
    if not domain.hubs[0].round_column:
        table = add_constant_columns(table, {"reference_date": path.name[:10]})
    rows = parse_model_output(table, domain)
    if len(rows) < len(table) and not domain.is_cdc:
        add_note(f"Rows for locations that the domain {domain.name} does not have are not scored.")
    return rows


def parse_model_output(table: Table, domain: Domain = CDC) -> pd.DataFrame:
    """`hubs.COLUMNS` for every output type, and `level`, the number in a quantile's `output_type_id`.

    `location` holds keys, other strings are lower-case categories, `horizon` is a float, and empty cells are
    NaN or NaT. Rows for locations outside the domain are dropped; in `cdc`, only regions and small
    territories may occur. If the hub has no round column, the caller adds `reference_date`.
    """
    hub = domain.hubs[0]
    table = rename_columns(table, _get_column_roles(domain)).select_domain(domain)
    table = add_constant_columns(table, {"location": SINGLE_LOCATION})
    table = table.filter_rows(~find_retired_rows(table, hub))
    locations = table.read_locations("location", strict=domain.is_cdc)
    table, locations = table.filter_rows(locations.notna()), locations.dropna()
    output_type = table.read_categories("output_type")
    levels = np.full(len(table), np.nan)
    is_quantile = np.asarray(output_type == "quantile")
    levels[is_quantile] = table.filter_rows(is_quantile).read_numbers("output_type_id")
    references = table.read_dates("reference_date")
    origins = references + np.timedelta64(domain.horizon_offset_days, "D")
    if hub.date_column:
        end_dates = table.read_dates("target_end_date", optional=True)
        horizons = table.read_numbers("horizon") if hub.horizon_column else (end_dates - origins) / WEEK
    else:
        horizons = table.read_numbers("horizon")
        end_dates = origins + horizons * WEEK
    return pd.DataFrame(
        {
            "reference_date": references,
            "target": _read_targets(table, domain),
            "horizon": horizons,
            "target_end_date": end_dates,
            "location": locations,
            "output_type": output_type,
            "output_type_id": table.read_categories("output_type_id"),
            "value": table.read_numbers("value"),
            "level": levels,
        },
        copy=False,
    )


def _read_targets(table: Table, domain: Domain) -> pd.Categorical:
    """Return the lower-case names that `Hub.targets` gives the rows' targets."""
    if domain.is_cdc:
        return table.read_categories("target")
    hub = domain.hubs[0]
    signals = read_target_names(table, hub, hub.target_columns)
    return build_categorical(
        signals.codes, [hub.targets.get(name, name).lower() for name in signals.categories]
    )


def to_forecast_table(rows: pd.DataFrame, domain: Domain = CDC) -> pd.DataFrame:
    """Pivot the weekly quantile rows of `parse_model_output` to one row per task.

    Levels match within `LEVEL_TOLERANCE`. A missing level, or one with conflicting values, is NaN. The
    horizon determines a task's week; of several `target_end_date`s, the earliest is used.
    """
    target, location = (pd.Categorical(rows[column]) for column in ("target", "location"))
    signal_by_target = {name.lower(): signal for hub in domain.hubs for signal, name in hub.targets.items()}
    signals = np.array([signal_by_target.get(name, "") for name in target.categories], object)
    reference, horizon, raw_levels = (
        rows[column].to_numpy() for column in ("reference_date", "horizon", "level")
    )
    level = np.searchsorted(domain.levels[:-1], raw_levels - LEVEL_TOLERANCE)
    is_hub_level = np.abs(raw_levels - np.array(domain.levels)[level]) < LEVEL_TOLERANCE
    indices = np.flatnonzero(
        is_hub_level
        & (signals != "")[target.codes]
        & (horizon == np.round(horizon))
        & (np.abs(horizon) < MAX_HORIZON)
    )

    reference_codes, _ = pd.factorize(reference[indices], sort=True)
    keys = (
        target.codes[indices],
        reference_codes,
        location.codes[indices],
        horizon[indices].astype(int) + MAX_HORIZON,
    )
    shape = [int(key.max(initial=0)) + 1 for key in keys]
    task, task_keys = pd.factorize(np.ravel_multi_index(keys, shape), sort=True)
    end_dates = rows["target_end_date"].to_numpy().view(np.int64)[indices]
    task_indices, earliest_dates = (
        np.empty(len(task_keys), int),
        np.full(len(task_keys), np.iinfo(np.int64).max),
    )
    task_indices[task] = indices
    np.minimum.at(earliest_dates, task, end_dates)
    is_earliest = end_dates == earliest_dates[task]
    task, indices = task[is_earliest], indices[is_earliest]

    level, values = level[indices], rows["value"].to_numpy()[indices]
    quantiles = np.full((len(task_indices), len(domain.levels)), np.nan)
    quantiles[task, level] = values
    is_conflict = quantiles[task, level] != values
    quantiles[task[is_conflict], level[is_conflict]] = np.nan
    tasks = (
        signals[target.codes[task_indices]],
        reference[task_indices],
        np.asarray(location[task_indices], object),
        horizon[task_indices].astype(np.int64),
    )
    return pd.DataFrame(
        dict(zip((*TASK_COLUMNS, *domain.quantile_columns), (*tasks, *quantiles.T), strict=True))
    )


def find_misdated_rows(rows: pd.DataFrame, domain: Domain = CDC) -> np.ndarray:
    """Whether a row's `target_end_date` is not the end of its horizon's week."""
    origins = rows["reference_date"].to_numpy() + np.timedelta64(domain.horizon_offset_days, "D")
    return np.abs((rows["target_end_date"].to_numpy() - origins) / WEEK - rows["horizon"].to_numpy()) > 0
