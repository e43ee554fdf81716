"""The checks of a user's file that an option of `ingest` can override."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.sources import downloads, wastewater
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.sources.release_times import (
    FUTURE_REMEDY,
    build_time_converter,
    find_future_times,
    find_future_weeks,
)
from tapestry_assets.sources.releases import RowErrorFactory
from tapestry_assets.sources.scale import find_scale_conflict
from tapestry_assets.sources.strata import check_strata
from tapestry_assets.sources.tables import Table
from tapestry_assets.store.writing import Transaction


def prepare_table(home: Home, table: Table, overrides: IngestOverrides) -> Table:
    """Check the extra columns of `table`, and return it with the rule for times without a zone."""
    if table.layout == downloads.NSSP.name:
        is_statewide = np.asarray(table.read_categories("county") == "all")
        check_strata(table.filter_rows(is_statewide), overrides, is_download=True)
    elif table.layout != wastewater.SAMPLES.name:  # Further columns of samples describe their sites.
        check_strata(table, overrides, table.layout in (layout.name for layout in downloads.LAYOUTS))
    return replace(table, domain=read_domain(home), convert_time=build_time_converter(home, overrides))


def check_rows(
    transaction: Transaction,
    rows: pd.DataFrame,
    overrides: IngestOverrides,
    build_error: RowErrorFactory,
) -> None:
    """Raise if validated `rows` lie in the future or contradict the stored scale."""
    assert build_error is not None  # Only a user's file is checked.
    zone = read_domain(transaction.home).timezone
    for column, is_future in (
        ("week_end", find_future_weeks(rows["week_end"], zone)),
        ("released", find_future_times(rows["released"], zone)),
    ):
        if is_future.any() and not overrides.apply_option("--allow-future"):
            row = int(is_future.idxmax())
            value = f"{rows[column][row]:%Y-%m-%d{' %H:%M UTC' if column == 'released' else ''}}"
            raise build_error(
                row, f"{column} {value} is in the future. {FUTURE_REMEDY} Nothing from this file was stored."
            )
    conflict = find_scale_conflict(transaction, rows)
    if conflict and not overrides.apply_option("--allow-scale-change"):
        raise build_error(
            conflict.row,
            f"the scale contradicts the store: {conflict.cause}. "
            "Convert the values, or pass --allow-scale-change if they are right. "
            "Nothing from this file was stored.",
        )
