"""Read a table in a hub's own column names, targets and location codes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from tapestry_assets.sources.names import normalize_name
from tapestry_assets.sources.tables import Table, build_categorical
from tapestry_models.data.hubs import Hub

SINGLE_LOCATION = "all"  # The code in a hub that has no location column.


def rename_columns(table: Table, new_names: Mapping[str, str]) -> Table:
    names = [new_names.get(name, name) for name in table.cells.column_names]
    return replace(table, cells=table.cells.rename_columns(names))


def add_constant_columns(table: Table, values: Mapping[str, str]) -> Table:
    """Add each of `values` that `table` has no column for."""
    cells = table.cells
    for column, value in values.items():
        if column not in table:
            cells = cells.append_column(column, pa.repeat(value, len(table)))
    return replace(table, cells=cells)


def read_target_names(table: Table, hub: Hub, columns: Sequence[str]) -> pd.Categorical:
    """Return each row's signal, given `hub.target_columns` in `columns`; other targets keep their text."""
    signals = {
        tuple(normalize_name(hub.get_target_keys(signal).get(key, "")) for key in hub.target_columns): signal
        for signal in hub.targets
    }
    codes, combinations = table.factorize_names(columns)
    names = [signals.get(tuple(map(normalize_name, texts)), " ".join(texts)) for texts in combinations]
    return build_categorical(codes, names)


def find_retired_rows(table: Table, hub: Hub) -> np.ndarray:
    if not hub.retired_locations:
        return np.zeros(len(table), bool)
    codes, texts = table.factorize_column("location", missing=())
    return np.isin(np.array(texts, object), hub.retired_locations)[codes]
