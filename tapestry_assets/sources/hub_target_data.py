"""Locate and parse the target data of a described hub."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePosixPath
from urllib.parse import unquote

import numpy as np
import pandas as pd

from tapestry_assets.settings.descriptions import TargetData
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_config import LOCATION_COLUMNS
from tapestry_assets.sources.hub_tables import (
    add_constant_columns,
    find_retired_rows,
    read_target_names,
    rename_columns,
)
from tapestry_assets.sources.names import NameIndex
from tapestry_assets.sources.releases import build_release_rows, filter_hub_locations
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import TableLayout, normalize_header, parse_table
from tapestry_assets.sources.tables import Table
from tapestry_assets.store.writing import RELEASE_KEY
from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError

TARGET_DATA_CONFIG = "hub-config/target-data.json"
STANDARD_NAMES = ("time-series", "oracle-output")  # In order of preference.
OBSERVED_OUTPUT_TYPES = ("quantile", "median", "mean", "sample")  # Their oracle value is the observation.
_USUAL_COLUMNS = {
    "target": ("target", "signal"),
    "location": (*LOCATION_COLUMNS, "location_name"),
    "week_end": ("target_end_date", "truth_date", "date", "week_end", "target_date", "time_value", "time"),
    "value": ("observation", "value", "oracle_value"),
    "released": ("as_of",),
}


def find_standard_paths(clone: HubClone) -> list[str]:
    """Return the hubverse's standard file, or the partitions of its directory."""
    for name in STANDARD_NAMES:
        for pattern in (r"\.parquet", r"\.csv", r"\.arrow", r"/(.*/)?[^._][^/]*\.(csv|parquet|arrow)"):
            if paths := [path for path in clone.blobs if re.fullmatch(f"target-data/{name}{pattern}", path)]:
                return paths
    return []


def find_newest_blobs(clone: HubClone, settings: TargetData) -> dict[str, str]:
    """Map each file of the target data to its newest version, which the head may have deleted."""
    if not settings.files and not (standard_paths := find_standard_paths(clone)):
        raise TapestryError(
            "target_data.files is required, because the hub has no standard target-data/time-series."
        )
    blobs = {}
    for pattern in settings.files or standard_paths:
        path = PurePosixPath(pattern.replace("\\", "/")).as_posix()
        if path in clone.blobs:
            blobs[path] = clone.blobs[path]
        elif matches := [name for name in clone.blobs if PurePosixPath(name).full_match(path)]:
            blobs |= {name: clone.blobs[name] for name in matches}
        elif not path.startswith(("/", "..")) and (versions := clone.repository.list_versions(path)):
            blobs[path] = versions[-1].blob
        else:
            raise TapestryError(
                f"target_data.files: {pattern!r} matches no committed file, relative to the hub's root."
            )
    return blobs


def read_date_column(clone: HubClone) -> str:
    """Return `date_col` of the hub's `target-data.json`, or "" if it states none."""
    with suppress(KeyError, ValueError, TypeError):
        return str(json.loads(clone.read_file(TARGET_DATA_CONFIG))["date_col"])
    return ""


@dataclass(frozen=True)
class TargetDataReader:
    domain: Domain
    settings: TargetData
    date_column: str = ""
    # The signal of each path whose newest version has only one. Older versions may lack the target column.
    sole_signals: dict[str, str] = field(default_factory=dict)

    def read_newest_rows(
        self, clone: HubClone, blobs: dict[str, str], summary: IngestSummary
    ) -> pd.DataFrame:
        """Return the rows of the newest versions `blobs`, indexed by path and row."""
        clone.repository.fetch_blobs(clone.repository.find_missing_blobs() & set(blobs.values()))
        return pd.concat(
            {
                path: self.read_rows(path, path, clone.read_file(path, blob), None, summary)
                for path, blob in blobs.items()
            }
        )

    def read_rows(
        self, path: str, name: str, content: bytes, time: datetime | None, summary: IngestSummary
    ) -> pd.DataFrame:
        """Return one file's release rows, released at its commit `time`.

        With no `time`, the file is a newest version: it must have every column that the description names,
        and `released` is its `as_of` column, or NaT.
        """
        table = self._parse_table(name, path, content, is_newest=time is None)
        if "output_type" in table:
            table = table.filter_rows(table.read_categories("output_type").isin(OBSERVED_OUTPUT_TYPES))
        for column, value in self.settings.filters.items():
            if column in table:
                table = table.filter_rows(table.read_categories(column, NameIndex([value]).find_name).notna())
        is_retired = find_retired_rows(table, self.domain.hubs[0])
        summary.record_dropped_rows("rows for locations of earlier seasons", is_retired.sum())
        table = table.filter_rows(~is_retired)
        wide_columns = {signal: text for signal, text in self.settings.targets.items() if text in table}
        if wide_columns:
            tables = [
                self._build_rows(table, pd.Categorical([signal]).repeat(len(table)), column, summary)
                for signal, column in wide_columns.items()
            ]
            rows = pd.concat(tables, ignore_index=True)
        else:
            rows = self._build_rows(table, self._read_signals(table, path), "value", summary)
        if time is None:
            return rows
        if "released" in table:
            rows = rows.sort_values("released", kind="stable").drop_duplicates(RELEASE_KEY[:3], keep="last")
        return rows.assign(released=pd.Timestamp(time).as_unit("ns"))

    def _build_rows(
        self, table: Table, signals: pd.Categorical, value_column: str, summary: IngestSummary
    ) -> pd.DataFrame:
        is_target = signals.isin(self.domain.target_names)
        summary.record_dropped_rows("rows for other targets", (~is_target).sum())
        table, signals = table.filter_rows(is_target), signals[is_target]
        signals = signals[table.read_locations("location", strict=False).notna()]
        table, locations = filter_hub_locations(table, "location", summary)
        released = table.read_timestamps("released", optional=True) if "released" in table else pd.NaT
        return build_release_rows(
            signals.set_categories(self.domain.signals),
            locations,
            table.read_dates("week_end") + np.timedelta64(self.settings.date_offset_days, "D"),
            released,
            table.read_numbers(value_column),
            self.domain,
        )

    def _read_signals(self, table: Table, path: str) -> pd.Categorical:
        hub = self.domain.hubs[0]
        if len(hub.target_columns) > 1 and all(column in table for column in hub.target_columns):
            return read_target_names(table, hub, hub.target_columns)
        if "target" in table:
            keys = {signal: " ".join(hub.get_target_keys(signal).values()) for signal in hub.targets}
            spellings = [*keys.items(), *hub.targets.items(), *self.settings.targets.items()]
            signals = {text: signal for signal, text in spellings}
            index = NameIndex(signals)
            return table.read_categories("target", lambda text: signals.get(index.find_name(text) or ""))
        stem = normalize_header(PurePosixPath(path).stem)
        for candidates in (
            [
                signal
                for signal, text in self.settings.targets.items()
                if PurePosixPath(path).full_match(text)
            ],
            [self.sole_signals[path]] if path in self.sole_signals else [],
            [signal for signal in hub.targets if normalize_header(signal) in stem],
            list(hub.targets),
        ):
            if len(candidates) == 1:
                return pd.Categorical(candidates).repeat(len(table))
        raise TapestryError(
            f"{table.name} has no target column. Name it in target_data.columns, or give the file's target "
            f"in target_data.targets, as in {{{next(iter(hub.targets))}: {path}}}."
        )

    def _parse_table(self, name: str, path: str, content: bytes, is_newest: bool) -> Table:
        """Return the file under the names of `TargetColumns`, with the constants that its path implies."""
        hub, groups = self.domain.hubs[0], self.domain.group_columns
        stated = self.settings.columns.model_dump(exclude_none=True)
        key_columns = hub.target_columns if len(hub.target_columns) > 1 else ()
        others = (
            *groups,
            *key_columns,
            *self.settings.filters,
            *self.settings.targets.values(),
            "output_type",
        )
        configured = {
            "target": () if key_columns else hub.target_columns,
            "location": (hub.location_column,),
            "week_end": (self.date_column, hub.date_column),
        }
        reserved = set(map(normalize_header, (*groups, *stated.values())))
        candidates = {}
        for column, usual_names in _USUAL_COLUMNS.items():
            names = [text for text in (*configured.get(column, ()), *usual_names) if text]
            names = [text for text in names if normalize_header(text) not in reserved]
            if column in stated:
                names = [stated[column], *(() if is_newest else names)]
            candidates[column] = names
        candidates |= {column: [column] for column in others if column not in candidates}
        # Layouts match their key first, so each column's key is its preferred name.
        first_names = {names[0]: column for column, names in candidates.items() if names}
        layout = TableLayout(
            "a hub's target data", {}, {key: candidates[first_names[key]][1:] for key in first_names}
        )
        table = rename_columns(parse_table(name, content, layout), first_names).select_domain(self.domain)

        partitions = dict(part.split("=", 1) for part in PurePosixPath(path).parent.parts if "=" in part)
        constants = {
            column: unquote(partitions[text])
            for column, names in candidates.items()
            for text in reversed(names)
            if text in partitions
        }
        table = add_constant_columns(table, constants)
        if is_newest and (absent := [column for column in stated if column not in table]):
            raise self._build_column_error(table, f"target_data.columns.{absent[0]}", stated[absent[0]])
        if is_newest and (absent := [column for column in self.settings.filters if column not in table]):
            raise self._build_column_error(table, "target_data.filters", absent[0])
        axes = zip(*((location.code, *location.groups) for location in self.domain.locations), strict=True)
        for column, values in zip(("location", *groups), map(set, axes), strict=True):
            table = add_constant_columns(table, {column: values.pop()} if len(values) == 1 else {})
        is_wide = any(text in table for text in self.settings.targets.values())
        for column in ("week_end", "location", *groups, *(() if is_wide else ("value",))):
            if column not in table:
                key = "a task ID of the hub" if column in groups else f"target_data.columns.{column}"
                raise self._build_column_error(table, key, candidates[column][0])
        return table

    @staticmethod
    def _build_column_error(table: Table, key: str, column: str) -> TapestryError:
        unused = ", ".join(table.load_extra_cells().column_names[:20]) or "none"
        return TapestryError(f"{key}: {table.name} has no column {column!r}. Its unused columns: {unused}.")
