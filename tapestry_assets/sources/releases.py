"""Validate release rows and add them to the store.

Rows are a frame of `signal, location, week_end, released, value`. An invalid row in a user's file fails the
whole file. In a hub's history or a live response, which the user cannot correct, only that row is rejected.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from tapestry_assets.settings.domains import format_domain_option
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.tables import Table
from tapestry_assets.store.conflicts import find_conflicting_entry
from tapestry_assets.store.writing import RELEASE_KEY, Transaction
from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import UNIT_MAXIMA, Domain
from tapestry_models.errors import TapestryError
from tapestry_models.weeks import EPOCH

PERCENTAGES = ("ili_percent", "flu_positivity")
MAX_VALUE = 1e9
CONFLICT_CAUSE = "a conflict with another row's value for the same key"

# Builds the error for a row from its index label and the cause. With `None`, only that row is rejected.
RowErrorFactory = Callable[[int, str], TapestryError] | None


def build_release_rows(
    signal: object, location: object, week_end: object, released: object, value: object, domain: Domain = CDC
) -> pd.DataFrame:
    """Build release rows from columns. Scalars are broadcast."""
    rows = pd.DataFrame(
        {"signal": signal, "location": location, "week_end": week_end, "released": released, "value": value}
    )
    dtypes = {
        "signal": pd.CategoricalDtype(domain.signals),
        "location": pd.CategoricalDtype(domain.location_keys),
        "week_end": "datetime64[ns]",
        "value": float,
    }
    for column, dtype in dtypes.items():  # `DataFrame.astype` would copy every column.
        if rows[column].dtype != dtype:
            rows[column] = rows[column].astype(dtype)
    rows["released"] = pd.to_datetime(rows["released"], utc=True, cache=False)
    return rows


def filter_hub_locations(
    table: Table, column: str, summary: IngestSummary, strict: bool = False, national_name: str = "us"
) -> tuple[Table, pd.Categorical]:
    """Return the rows for the domain's locations and their keys. Other rows are reported and dropped."""
    locations = table.read_locations(column, strict, national_name)
    is_ignored = locations.isna()
    if is_ignored.any():
        names = sorted(
            name or "no name" for name in table.filter_rows(is_ignored).factorize_column(column)[1]
        )
        example = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
        summary.record_dropped_rows(
            "rows for locations that the hubs do not forecast", is_ignored.sum(), example
        )
    return table.filter_rows(~is_ignored), locations[~is_ignored]


def validate_releases(
    rows: pd.DataFrame, summary: IngestSummary, build_error: RowErrorFactory = None, domain: Domain = CDC
) -> pd.DataFrame:
    """Return the valid rows, unique by `RELEASE_KEY`."""
    is_early = rows["week_end"] < pd.Timestamp(min(EPOCH, domain.get_week_end(0)))
    is_empty = rows["released"].isna() & rows["value"].isna() & ~is_early
    summary.record_dropped_rows(f"rows for weeks before {EPOCH}", is_early.sum())
    summary.record_dropped_rows("rows with neither a value nor a release time", is_empty.sum())
    rows = rows[~is_early & ~is_empty]
    is_valid = np.ones(len(rows), bool)
    for cause, is_invalid in _run_row_checks(rows, domain):
        _reject_rows(rows[is_invalid & is_valid], cause, summary, build_error)
        is_valid &= ~is_invalid.to_numpy()
    rows = rows[is_valid]

    has_duplicate_key = rows.duplicated(RELEASE_KEY, keep=False)
    is_repeated = rows[has_duplicate_key].duplicated([*RELEASE_KEY, "value"])
    summary.record_dropped_rows("repeated rows", is_repeated.sum())
    distinct = rows[has_duplicate_key][~is_repeated]
    is_conflict = distinct.duplicated(RELEASE_KEY, keep=False)
    _reject_rows(distinct[is_conflict], CONFLICT_CAUSE, summary, build_error)
    return pd.concat([rows[~has_duplicate_key], distinct[~is_conflict]]) if has_duplicate_key.any() else rows


def add_new_releases(
    transaction: Transaction,
    rows: pd.DataFrame,
    kind: str,
    summary: IngestSummary,
    build_error: RowErrorFactory = None,
) -> None:
    """Store validated rows. A row that conflicts with a stored value is invalid."""
    stored = transaction.find_stored_rows(rows, kind)
    if len(differing := stored[stored["differs"]]):
        cause = f"a conflict with the value stored from {differing['source'].iloc[0]!r}"
        if build_error:
            incoming = transaction.to_release_table(rows.iloc[differing["row"][:1]], kind)
            entry = find_conflicting_entry(transaction.home, incoming, transaction.entries)
            option = format_domain_option(transaction.home.domain)
            cause += f" (to replace it, first run `tapestry undo {entry.id}{option}`)" if entry else ""
        _reject_rows(rows.iloc[differing["row"]], cause, summary, build_error)
    summary.existing_row_count += len(stored) - len(differing)
    summary.added_row_count += len(rows) - len(stored)
    # Keep rows that another source also supplied, so that undoing it does not remove them.
    keep = np.ones(len(rows), bool)
    keep[stored.loc[stored["differs"] | (stored["source"] == transaction.entry.source), "row"]] = False
    if keep.any():
        transaction.add_releases(rows, kind, keep)


def _run_row_checks(rows: pd.DataFrame, domain: Domain) -> Iterator[tuple[str, pd.Series]]:
    value, first_week_end = rows["value"], domain.get_week_end(0)
    units = dict(domain.signal_units)
    if domain.is_cdc:  # No built-in covariate is negative.
        units |= {covariate.name: "rate" for covariate in CDC.covariates} | dict.fromkeys(
            PERCENTAGES, "percent"
        )

    def has_unit(*names: str) -> pd.Series:
        return rows["signal"].isin([signal for signal, unit in units.items() if unit in names])

    yield (
        f"a week_end that is not a {first_week_end:%A}",
        rows["week_end"].dt.weekday != first_week_end.weekday(),
    )
    # The last day of a week starts at midnight UTC, or earlier in a zone east of it.
    is_early = rows["released"] < rows["week_end"].dt.tz_localize("UTC")
    if is_early.any():
        is_early &= rows["released"].dt.tz_convert(domain.timezone).dt.tz_localize(None) < rows["week_end"]
    yield "a release before the end of its week", is_early
    yield "a negative value", has_unit(*UNIT_MAXIMA) & (value < 0)
    yield "a share above 1 (divide percentages by 100)", has_unit("proportion") & (value > 1)
    yield "a percentage above 100", has_unit("percent") & (value > 100)
    yield f"a value above {MAX_VALUE:g}", value.abs() > MAX_VALUE


def _reject_rows(
    rows: pd.DataFrame, cause: str, summary: IngestSummary, build_error: RowErrorFactory
) -> None:
    if rows.empty:
        return
    signal, location, week_end, released, value = rows[[*RELEASE_KEY, "value"]].iloc[0]
    release_text = "no release time" if pd.isna(released) else f"released {released:%Y-%m-%d %H:%M} UTC"
    row_text = f"{signal}, location {location}, week {week_end:%Y-%m-%d}, {release_text}, value {value:g}"
    if build_error:
        raise build_error(
            rows.index[0], f"the row has {cause}: {row_text}. Nothing from this file was stored."
        )
    summary.record_rejected_rows(f"rows with {cause}", len(rows), f"first: {row_text}")
