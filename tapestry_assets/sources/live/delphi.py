"""Delphi Epidata V5: its archives of NHSN and NSSP releases, and snapshots of FluView and FluSurv-NET.

`epidatpy` builds the requests. It sends them with no timeout or backoff, and reads a truncated response or a
renamed column as missing data, so they are sent and parsed here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any

import numpy as np
import pandas as pd
from epidatpy import EpiDataContext, EpiRange

from tapestry_assets.settings.home import Home
from tapestry_assets.sources.downloads import convert_percent_to_share
from tapestry_assets.sources.live.pulls import store_pull
from tapestry_assets.sources.live.rate_limit import RateLimiter
from tapestry_assets.sources.live.settings import LiveSettings
from tapestry_assets.sources.live.web import check_csv_complete, fetch_url
from tapestry_assets.sources.parsing import to_release_time
from tapestry_assets.sources.releases import (
    add_new_releases,
    build_release_rows,
    filter_hub_locations,
    validate_releases,
)
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import TableLayout, parse_table
from tapestry_assets.sources.tables import Table
from tapestry_assets.store.queries import get_newest_weeks
from tapestry_assets.store.writing import open_transaction
from tapestry_models.errors import TapestryError
from tapestry_models.signals import ED_SHARES
from tapestry_models.weeks import EASTERN, get_week_end

ARCHIVES = {
    "nhsn": {
        "confirmed_admissions_flu_ew": "flu_admissions",
        "confirmed_admissions_covid_ew": "covid_admissions",
        "confirmed_admissions_rsv_ew": "rsv_admissions",
    },
    "nssp": {
        "pct_ed_visits_influenza": "flu_ed",
        "pct_ed_visits_covid": "covid_ed",
        "pct_ed_visits_rsv": "rsv_ed",
    },
}
FIRST_REPORT = "2020-01-01"
RESPONSE_LAYOUT = TableLayout(
    "a Delphi V5 table",
    dict.fromkeys(("signal", "report_time", "geo_value", "reference_time", "value"), ()),
    optional={"age_group": ()},
)
NEW_YORK = "36"


@dataclass(frozen=True)
class SnapshotSpec:
    source: str
    signal_by_geo_type: Mapping[str, str]
    new_york_parts: tuple[str, ...]  # The `geo_value`s whose mean is used in weeks with no statewide value.
    national_geo_value: str = "us"
    denominator: str | None = None  # A signal that is 0 where the value is not a measurement.


SNAPSHOTS = {
    "ili_percent": SnapshotSpec(
        "fluview_ilinet", {"state": "ili", "nation": "wili"}, ("ny_minus_nyc",), denominator="num_patients"
    ),
    "flu_positivity": SnapshotSpec(
        "fluview_resp_lab_clinical", dict.fromkeys(("state", "nation"), "pct_positive"), ("ny_minus_nyc",)
    ),
    "flusurv_rate": SnapshotSpec(
        "flusurv",
        dict.fromkeys(("state", "flusurv_site"), "rate_overall"),
        ("ny_albany", "ny_rochester"),
        national_geo_value="network_all",
    ),
}


@dataclass(frozen=True)
class DelphiClient:
    settings: LiveSettings
    rate_limiter: RateLimiter

    def fetch_table(
        self, endpoint: str, source: str, signals: list[str], geo_type: str, **filters: Any
    ) -> Table:
        """The `archive` or `snapshot` of `signals` for all ages. Raises if one of them has no rows."""
        context = EpiDataContext(use_cache=False, cast_base_url=self.settings.delphi_v5_url)
        call = getattr(context, f"epidata_{endpoint}")(source, signals, geo_type, **filters)
        url, query = call.request_arguments()
        key = self.settings.delphi_key.get_secret_value().strip()

        def apply_rate_limit() -> None:
            if not key:
                self.rate_limiter.acquire_slot(endpoint)

        content, _ = fetch_url(
            self.settings,
            url,
            {**query, "format": "csv"},
            {"token": key},
            check_csv_complete,
            apply_rate_limit,
        )
        table = parse_table(f"the {geo_type} {endpoint} of {source}", content, RESPONSE_LAYOUT)
        if "age_group" in table:
            table = table.filter_rows(table.read_categories("age_group") == "all")
        if (received := list(table.read_categories("signal").categories)) != sorted(signals):
            raise TapestryError(f"{table.name} has the signals {received}; expected {sorted(signals)}.")
        return table


def pull_archive(
    client: DelphiClient, source: str, home: Home, command_id: str, summary: IngestSummary
) -> None:
    """Every version of a source's three signals, from the day of the last version stored."""
    signals, today = ARCHIVES[source], datetime.now(UTC).date()
    with open_transaction(home, f"delphi-{source}", command_id) as transaction:
        seen, frames = transaction.get_seen_versions(), []
        for geo_type in ("state", "nation"):
            since = min(seen.get(f"{name}@{geo_type}", FIRST_REPORT) for name in signals)
            table = client.fetch_table(
                "archive",
                source,
                list(signals),
                geo_type,
                fill_method="source",
                report_time=EpiRange(since, today),
            )
            for name, signal in signals.items():
                versions = table.filter_rows(table.read_categories("signal") == name)
                last_day = versions.read_timestamps("report_time").max().date()
                if last_day > today:
                    raise TapestryError(
                        f"{table.name} has report_time {last_day}; expected {today} or earlier."
                    )
                frames.append(_build_archive_rows(versions, signal, summary))
                if last_day.isoformat() != seen.get(f"{name}@{geo_type}"):
                    transaction.entry.seen[f"{name}@{geo_type}"] = last_day.isoformat()
        add_new_releases(
            transaction, validate_releases(pd.concat(frames, ignore_index=True), summary), "delphi", summary
        )
    summary.newest_weeks = get_newest_weeks(home, transaction.entry.source)


def pull_snapshot(
    client: DelphiClient, signal: str, home: Home, command_id: str, summary: IngestSummary
) -> None:
    """The latest values of `signal`. Requests set no `fill_method`, as statewide New York has its own."""
    spec, series, new_york_series = SNAPSHOTS[signal], [], []
    for geo_type, name in spec.signal_by_geo_type.items():
        names = [name, spec.denominator] if spec.denominator else [name]
        response = client.fetch_table("snapshot", spec.source, names, geo_type)
        table = response.filter_rows(response.read_categories("signal") == name)
        values = _read_cells(table)
        if spec.denominator:
            denominators = _read_cells(
                response.filter_rows(response.read_categories("signal") == spec.denominator)
            )
            values = values.mask(values.index.isin(denominators.index[denominators == 0]))
        is_part = table.read_categories("geo_value").isin(spec.new_york_parts)
        new_york_series.append(values[is_part])
        is_hub_location = table.read_locations(
            "geo_value", strict=False, national_name=spec.national_geo_value
        ).notna()
        table, locations = filter_hub_locations(
            table.filter_rows(~is_part), "geo_value", summary, national_name=spec.national_geo_value
        )
        index = pd.MultiIndex.from_arrays([np.asarray(locations), _read_week_ends(table)])
        series.append(values[is_hub_location].set_axis(index))
    cells = _fill_new_york(pd.concat(series), pd.concat(new_york_series), len(spec.new_york_parts))
    codes, weeks = cells.index.get_level_values(0), cells.index.get_level_values(1)
    if "US" not in codes:
        raise TapestryError(f"{spec.source} has no rows with geo_value {spec.national_geo_value!r}.")
    rows = build_release_rows(signal, codes, weeks, datetime.now(UTC), cells.to_numpy())
    store_pull(home, command_id, f"delphi-{signal}", rows, date.max, summary)


def _fill_new_york(cells: pd.Series, parts: pd.Series, part_count: int) -> pd.Series:
    """Use the mean of `parts` in the weeks that have all `part_count` of them and no statewide value."""
    by_week = parts.groupby(level="week_end")
    means = pd.concat({NEW_YORK: by_week.mean()[by_week.count() == part_count]})
    means = means[~means.index.isin(cells.dropna().index)]
    return pd.concat([cells[~cells.index.isin(means.index)], means])


def _read_cells(table: Table) -> pd.Series:
    """The `value` column, indexed by `geo_value` and `week_end`."""
    keys = [np.asarray(table.read_categories("geo_value")), _read_week_ends(table)]
    return pd.Series(
        table.read_numbers("value"), pd.MultiIndex.from_arrays(keys, names=["geo_value", "week_end"])
    )


def _read_week_ends(table: Table) -> pd.DatetimeIndex:
    day_codes, days = pd.factorize(table.read_dates("reference_time"))
    return pd.DatetimeIndex([get_week_end(day.date()) for day in pd.DatetimeIndex(days)]).take(day_codes)


def _build_archive_rows(table: Table, signal: str, summary: IngestSummary) -> pd.DataFrame:
    table, locations = filter_hub_locations(table, "geo_value", summary)
    released = table.read_timestamps("report_time", parse=_convert_report_time)
    values = table.read_numbers("value")
    return build_release_rows(
        signal,
        locations,
        _read_week_ends(table),
        released,
        convert_percent_to_share(values) if signal in ED_SHARES else values,
    )


def _convert_report_time(report_time: datetime) -> datetime:
    """Convert a `report_time`, UTC by default. Midnight denotes a date; Sunday midnight, that week's end."""
    if report_time.time() != time() or report_time.utcoffset():
        return report_time.replace(tzinfo=report_time.tzinfo or UTC).astimezone(UTC)
    if report_time.weekday() == 6:
        return datetime.combine(get_week_end(report_time.date()), time.max, EASTERN).astimezone(UTC)
    return to_release_time(report_time.replace(tzinfo=None))
