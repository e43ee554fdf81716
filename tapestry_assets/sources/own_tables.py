"""Parse a user's table for a domain other than `cdc`: long or wide, and with the user's own column names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from tapestry_assets.settings.descriptions import Description, TableDescription
from tapestry_assets.sources.names import (
    find_location_key,
    index_location_codes,
    resolve_location_key,
)
from tapestry_assets.sources.parsing import MISSING
from tapestry_assets.sources.releases import build_release_rows
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import TableLayout, normalize_header, read_table
from tapestry_assets.sources.tables import Table, build_categorical
from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError

# The alternative ways to state a week, each with its columns' aliases.
WEEK_COLUMNS: tuple[dict[str, Sequence[str]], ...] = (
    {"week_end": ("week_ending", "week_ending_date", "week_end_date", "target_end_date")},
    {"week_start": ("week_starting", "week_beginning", "week_start_date")},
    {"mmwr_year": (), "mmwr_week": ()},
)
OPTIONAL_COLUMNS = {
    "signal": ("target",),
    "location": (),
    "released": ("as_of", "release_date", "release_time"),
}


@dataclass(frozen=True)
class TableFormat:
    """How a domain's description says that its tables are laid out."""

    domain_name: str
    targets: tuple[str, ...]
    covariates: tuple[str, ...]
    group_columns: tuple[str, ...]
    headers: Mapping[str, str] = field(default_factory=dict)  # The user's name of each renamed column.
    missing_values: tuple[str, ...] = ()
    ignored_columns: tuple[str, ...] = ()

    @classmethod
    def from_description(cls, description: TableDescription) -> Self:
        return cls(
            description.name,
            tuple(description.targets),
            tuple(description.covariates),
            description.group_columns,
            description.columns,
            description.missing_values,
            description.ignore_columns,
        )

    @classmethod
    def from_domain(cls, domain: Domain, description: Description) -> Self:
        if isinstance(description, TableDescription):
            return cls.from_description(description)
        covariates = tuple(covariate.name for covariate in domain.covariates)
        return cls(domain.name, domain.target_names, covariates, domain.group_columns)

    @property
    def signals(self) -> tuple[str, ...]:
        return (*self.targets, *self.covariates)

    def read_table(self, path: Path) -> Table:
        optional = OPTIONAL_COLUMNS | dict.fromkeys(self.group_columns, ())
        values = dict.fromkeys(("value", *self.signals), ())
        week_columns = sorted(WEEK_COLUMNS, key=lambda columns: columns.keys().isdisjoint(self.headers))
        layouts = (
            TableLayout(f"a table of domain {self.domain_name}", columns, values, optional, self.headers)
            for columns in week_columns
        )
        if not len(table := read_table(path, *layouts)):
            raise TapestryError(f"{path} has a header and no rows.")
        return table

    def read_signals(self, table: Table) -> dict[str, pd.Categorical]:
        """Map each column of values to the signal of each of its rows."""

        def repeat_signal(signal: str) -> pd.Categorical:
            return build_categorical(np.zeros(len(table), np.int8), [signal], self.signals)

        signals = {
            signal: repeat_signal(signal)
            for signal in self.signals
            if signal in table and normalize_header(signal) != "value"
        }
        if "value" not in table:
            return signals
        if "signal" in table:
            return {"value": table.read_signals("signal", self.signals)}
        if len(others := [signal for signal in self.signals if signal not in signals]) > 1:
            raise TapestryError(
                f"{table.name} has a column value and no column signal that says which of "
                f"{', '.join(others)} it holds. Name that column under `columns`, "
                "as in `columns: {signal: disease}`, or name the column of values after its signal."
            )
        return signals | {"value": repeat_signal(others[0])} if others else signals

    def read_series_names(self, table: Table) -> tuple[np.ndarray, list[tuple[str, ...]]]:
        """Factorize the rows' location and groups. With no column `location`, it is the domain's name."""
        codes, names = table.factorize_names(["location", *self.group_columns])
        return codes, names if "location" in table else [(self.domain_name, *name[1:]) for name in names]

    def find_target_rows(self, table: Table) -> np.ndarray:
        return np.any([signals.isin(self.targets) for signals in self.read_signals(table).values()], axis=0)


def read_week_ends(table: Table) -> np.ndarray:
    if "week_end" in table:
        return table.read_dates("week_end")
    if "week_start" in table:
        return table.read_dates("week_start") + np.timedelta64(6, "D")
    return table.read_mmwr_week_ends("mmwr_year", "mmwr_week")


def read_release_rows(
    table: Table, table_format: TableFormat, released: pd.DatetimeIndex, summary: IngestSummary
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the release rows of `table`, and the index in `table` of each. `released` has one per row."""
    domain, week_ends = table.domain, read_week_ends(table)
    codes, names = table_format.read_series_names(table)
    missing_values = [text.lower() for text in table_format.missing_values]
    blocks, block_indices = [], []
    for column, signals in table_format.read_signals(table).items():
        values = table.read_numbers(column, missing_values)
        # A wide table of releases has empty cells wherever a release did not cover that column.
        is_stated = ~np.isnan(values) | (column == "value") | released.isna()
        is_target = signals.isin(table_format.targets)
        for indices, locations in (
            _match_target_rows(table, codes, names, np.flatnonzero(is_stated & is_target)),
            _match_covariate_rows(table, codes, names, np.flatnonzero(is_stated & ~is_target), summary),
        ):
            if len(indices):
                columns = signals[indices], locations, week_ends[indices], released[indices], values[indices]
                blocks.append(build_release_rows(*columns, domain))
                block_indices.append(indices)
    if not blocks:
        raise TapestryError(f"{table.name} has no value for any location of domain {domain.name}.")
    return pd.concat(blocks, ignore_index=True), np.concatenate(block_indices)


def _match_target_rows(
    table: Table, codes: np.ndarray, names: Sequence[tuple[str, ...]], indices: np.ndarray
) -> tuple[np.ndarray, pd.Categorical]:
    row_codes, name_indices = pd.factorize(codes[indices])
    selected = replace(table, describe_row=lambda row: table.describe_row(int(indices[row])))
    resolve_key = partial(resolve_location_key, table.domain)
    keys = selected.parse_unique_values(row_codes, (names[index] for index in name_indices), resolve_key)
    return indices, build_categorical(row_codes, keys, table.domain.location_keys)


def _match_covariate_rows(
    table: Table,
    codes: np.ndarray,
    names: Sequence[tuple[str, ...]],
    indices: np.ndarray,
    summary: IngestSummary,
) -> tuple[np.ndarray, pd.Categorical]:
    """A row with no group, or no location column, is repeated for each. Other unknown rows are dropped."""
    domain, keys_by_code = table.domain, defaultdict(list)
    code_index = index_location_codes(domain.locations)
    for location in domain.locations:
        keys_by_code[location.code].append(location.key)
    rows = pd.DataFrame({"index": indices, "name": codes[indices]})
    pairs = []
    for name_index, row_count in rows["name"].value_counts(sort=False).items():
        code, *groups = names[name_index]
        keys = list(filter(None, [find_location_key(domain, names[name_index])]))
        if not keys and all(group.lower() in MISSING for group in groups):
            keys = (
                keys_by_code[code_index.find_name(code) or ""]
                if "location" in table
                else list(domain.location_keys)
            )
        pairs += [(name_index, domain.location_indices[key]) for key in keys]
        description = "covariate rows for locations that have no target data"
        summary.record_dropped_rows(description, 0 if keys else row_count, f"such as {code[:40]!r}")
    rows = rows.merge(pd.DataFrame(pairs, columns=["name", "location"], dtype=int), on="name")
    axis = domain.location_keys
    return rows["index"].to_numpy(), build_categorical(rows["location"].to_numpy(), axis, axis)
