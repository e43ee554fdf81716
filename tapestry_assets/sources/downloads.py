"""Read CDC's download formats: NHSN and NSSP from data.cdc.gov, and FluView."""

from dataclasses import replace
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from tapestry_assets.sources.releases import build_release_rows, filter_hub_locations
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import TableLayout
from tapestry_assets.sources.tables import Table
from tapestry_models.signals import ADMISSIONS, ED_SHARES

# The API's column names, then those of the Export button.
NHSN = TableLayout(
    "an NHSN download",
    {"weekendingdate": (), "jurisdiction": ("Geographic aggregation",)},
    {
        "totalconfflunewadm": ("Total Influenza Admissions",),
        "totalconfc19newadm": ("Total COVID-19 Admissions",),
        "totalconfrsvnewadm": ("Total RSV Admissions",),
    },
)
NSSP = TableLayout(
    "an NSSP download",
    {"week_end": (), "geography": (), "county": ()},
    dict.fromkeys(("percent_visits_influenza", "percent_visits_covid", "percent_visits_rsv"), ()),
)
_FLUVIEW = dict.fromkeys(("region type", "region", "year", "week"), ())
ILINET = TableLayout(
    "FluView's ILINet download",
    {**_FLUVIEW, "% weighted ili": (), "%unweighted ili": (), "ilitotal": (), "total patients": ()},
)
LABORATORIES = TableLayout("FluView's laboratory download", {**_FLUVIEW, "percent positive": ()})
LAYOUTS = (NHSN, NSSP, ILINET, LABORATORIES)

SIGNAL_BY_COLUMN = {
    **dict(zip(NHSN.one_of, ADMISSIONS, strict=True)),
    **dict(zip(NSSP.one_of, ED_SHARES, strict=True)),
}
# NHSN's table began in November 2024. Weeks up to this date were already public elsewhere.
NHSN_SETTLED = date(2024, 4, 27)


def read_download(
    table: Table, released: datetime | None, summary: IngestSummary, strict: bool = True
) -> tuple[Table, pd.DataFrame]:
    """Return the filtered table and its release rows, in one block of `len(table)` rows per signal."""
    if table.layout in (ILINET.name, LABORATORIES.name):
        return _read_fluview(table, released, summary)
    if table.layout == NSSP.name:
        is_statewide = np.asarray(table.read_categories("county") == "all")
        summary.record_dropped_rows("rows for counties", (~is_statewide).sum())
        table = table.filter_rows(is_statewide)
    week_column, location_column, *_ = (NHSN if table.layout == NHSN.name else NSSP).required
    table, locations = filter_hub_locations(table, location_column, summary, strict)
    weeks, release_time = table.read_dates(week_column), released or datetime.now(UTC)
    blocks = []
    for column, signal in SIGNAL_BY_COLUMN.items():
        if column in table:
            values = table.read_numbers(column)
            blocks.append(
                build_release_rows(
                    signal,
                    locations,
                    weeks,
                    release_time,
                    convert_percent_to_share(values) if signal in ED_SHARES else values,
                )
            )
    return table, pd.concat(blocks, ignore_index=True)


def get_last_settled_week(table: Table) -> date:
    """Return the last week of a download that was public before any archived release."""
    return NHSN_SETTLED if table.layout == NHSN.name else date.min


def convert_percent_to_share(percent: np.ndarray) -> np.ndarray:
    """Divide by 100, rounding so that 0.07% equals the hubs' float 0.0007."""
    return np.round(percent / 100, 12)


def _read_fluview(
    table: Table, released: datetime | None, summary: IngestSummary
) -> tuple[Table, pd.DataFrame]:
    """Read a FluView file. Its history includes later revisions, so it is undated unless `released`."""
    is_national = table.read_categories("region type") == "national"
    regions = np.where(is_national, "US", table.read_categories("region", str).astype(object))
    table = replace(table, cells=table.cells.append_column("location", pa.array(regions, pa.string())))
    city = table.filter_rows(table.read_categories("location") == "new york city")
    table, locations = filter_hub_locations(table, "location", summary, strict=True)
    weeks = table.read_mmwr_week_ends("year", "week")
    if table.layout == LABORATORIES.name:
        return table, build_release_rows(
            "flu_positivity", locations, weeks, released, _read_fluview_numbers(table, "percent positive")
        )
    values = np.where(
        locations == "US",
        _read_fluview_numbers(table, "% weighted ili"),
        _read_fluview_numbers(table, "%unweighted ili"),
    )
    values[_read_fluview_numbers(table, "total patients") == 0] = np.nan
    is_new_york = np.asarray(locations == "36")
    values[is_new_york] = _pool_new_york(table.filter_rows(is_new_york), city, values[is_new_york])
    return table, build_release_rows("ili_percent", locations, weeks, released, values)


def _pool_new_york(state: Table, city: Table, state_values: np.ndarray) -> np.ndarray:
    """Pool the visits of `state` and `city` in weeks that have both. FluView reports them separately."""
    totals = []
    for column in ("ilitotal", "total patients"):
        city_counts = (
            pd.Series(_read_fluview_numbers(city, column), city.read_mmwr_week_ends("year", "week"))
            .groupby(level=0)
            .first()
        )
        totals.append(
            _read_fluview_numbers(state, column)
            + city_counts.reindex(state.read_mmwr_week_ends("year", "week")).to_numpy()
        )
    visits, patients = totals
    return np.divide(100 * visits, patients, out=state_values, where=np.isfinite(visits) & (patients > 0))


def _read_fluview_numbers(table: Table, column: str) -> np.ndarray:
    return table.read_numbers(column, missing=["x"])
