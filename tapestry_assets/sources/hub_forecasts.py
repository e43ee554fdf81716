"""Store the forecast files that teams submitted to a hub."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from tapestry_assets.sources.forecast_files import (
    build_output_layout,
    find_misdated_rows,
    parse_model_output,
    to_forecast_table,
)
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_tables import add_constant_columns
from tapestry_assets.sources.parsing import is_in_year_range, parse_time
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import check_size, parse_table
from tapestry_assets.sources.tables import Table
from tapestry_assets.store.writing import Transaction
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import Hub
from tapestry_models.errors import TapestryError
from tapestry_models.signals import TASK_COLUMNS

MAX_THREADS = 4
MAX_BATCH_ROWS = 150_000
UNREADABLE_FILES = "unreadable forecast files"
_FILE_PATTERN = r"/(\w[\w.+-]*)/(\d{4}-\d\d-\d\d)-\1\.(?:csv|arrow|(?:\w+\.)?parquet)"


class ForecastFile(NamedTuple):
    path: str
    blob: str
    model: str
    round: date


def list_forecast_files(clone: HubClone, directory: str = "model-output") -> list[ForecastFile]:
    pattern = re.compile(re.escape(directory.strip("/")) + _FILE_PATTERN, re.ASCII)
    return [
        ForecastFile(path, blob, match[1], date.fromisoformat(match[2]))
        for path, blob in clone.blobs.items()
        if (match := pattern.fullmatch(path)) and is_in_year_range(parse_time(match[2]))
    ]


@contextmanager
def add_forecasts_concurrently(
    transaction: Transaction,
    clone: HubClone,
    files: Sequence[ForecastFile],
    domain: Domain,
    hub: Hub,
    summary: IngestSummary,
    reader_version: str = "",
) -> Iterator[None]:
    """Parse the new `files` in threads while the block runs, then store one part per model and season.

    A file that was read under another `reader_version` counts as new.
    """
    groups: dict[tuple[str, str], dict[date, ForecastFile]] = defaultdict(dict)
    for file in _fetch_new_files(transaction, clone, files, hub, reader_version):
        groups[file.model, domain.get_round_season(file.round)][file.round] = file  # Parquet overrides CSV.
        transaction.entry.seen[file.path] = file.blob + reader_version
    sizes = clone.repository.get_blob_sizes(file.blob for group in groups.values() for file in group.values())

    def encode_group(group: dict[date, ForecastFile]) -> tuple[bytes | None, IngestSummary]:
        parser = _GroupParser(domain, hub, IngestSummary(summary.source))
        with clone.repository.open_blob_reader() as read_blob:
            tables = parser.parse_files(list(group.values()), sizes, read_blob)
        if not tables:
            return None, parser.summary
        forecasts, model = pd.concat(tables, ignore_index=True), next(iter(group.values())).model
        parser.summary.forecast_file_count = forecasts["reference_date"].nunique()
        return transaction.encode_forecasts(forecasts, domain, hub.name, model), parser.summary

    pool = ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_THREADS))
    try:
        results = zip(groups, pool.map(encode_group, groups.values()), strict=True)
        yield
        progress = tqdm(results, f"{hub.name} forecasts", len(groups), leave=False, disable=None)
        for (model, season), (content, group_summary) in progress:
            summary.add_counts(group_summary)
            if content:
                transaction.add_file(content, "forecasts", model, season)
    finally:
        pool.shutdown(cancel_futures=True)


def _fetch_new_files(
    transaction: Transaction, clone: HubClone, files: Sequence[ForecastFile], hub: Hub, reader_version: str
) -> list[ForecastFile]:
    """Partial clones fetch only the ensemble and baseline."""
    paths = set(transaction.find_outdated_keys({file.path: file.blob + reader_version for file in files}))
    missing_blobs = clone.repository.find_missing_blobs() if paths else set()
    files = [
        file
        for file in files
        if file.path in paths
        and (file.blob not in missing_blobs or file.model in (hub.ensemble, hub.baseline))
    ]
    clone.repository.fetch_blobs(missing_blobs & {file.blob for file in files})
    return files


@dataclass(frozen=True)
class _GroupParser:
    """Parses one model's files, one per round. Batches keep the work in calls that release the GIL."""

    domain: Domain
    hub: Hub
    summary: IngestSummary

    def parse_files(
        self, files: Sequence[ForecastFile], sizes: Mapping[str, int], read_blob: Callable[[str], bytes]
    ) -> list[pd.DataFrame]:
        """Return the non-empty forecast tables of `files`."""
        batches: dict[tuple[pa.Schema, str], dict[ForecastFile, Table]] = defaultdict(dict)
        forecasts = []
        for file in files:
            try:
                check_size(file.path, sizes[file.blob])
                table = parse_table(file.path, read_blob(file.blob), build_output_layout(self.domain))
            except TapestryError as error:
                self.summary.record_rejected_rows(UNREADABLE_FILES, 1, str(error))
                continue
            batch = batches[table.cells.schema, table.delimiter]
            batch[file] = add_constant_columns(table, {self._round_column: str(file.round)})
            if sum(map(len, batch.values())) > MAX_BATCH_ROWS:
                forecasts += self._parse_batch(batches.pop((table.cells.schema, table.delimiter)))
        forecasts += [table for batch in batches.values() for table in self._parse_batch(batch)]
        return [table for table in forecasts if len(table)]

    @property
    def _round_column(self) -> str:
        return self.hub.round_column or "reference_date"

    def _parse_batch(self, tables: dict[ForecastFile, Table]) -> list[pd.DataFrame]:
        """Parse the files as one table if their rounds tell them apart and all are valid, else one by one."""
        try:
            if len(tables) == 1 or all(self._has_own_round(*item) for item in tables.items()):
                cells = pa.concat_tables(table.cells for table in tables.values())
                return [self._parse_rows(replace(next(iter(tables.values())), cells=cells), list(tables))]
        except TapestryError as error:
            if len(tables) == 1:
                self.summary.record_rejected_rows(UNREADABLE_FILES, 1, str(error))
                return []
        return [forecasts for file, table in tables.items() for forecasts in self._parse_batch({file: table})]

    def _has_own_round(self, file: ForecastFile, table: Table) -> bool:
        rounds = table.cells[self._round_column]
        return (
            len(table) > 0
            and str(rounds[0]) == str(file.round)
            and pc.all(pc.equal(rounds, rounds[0]), skip_nulls=False).as_py()
        )

    def _parse_rows(self, table: Table, files: Sequence[ForecastFile]) -> pd.DataFrame:
        table = table.filter_rows(table.read_categories("output_type") == "quantile")
        rows = parse_model_output(table, self.domain)
        forecasts = to_forecast_table(rows, self.domain)
        weekday = self.domain.deadlines.reference_weekday
        rounds = np.array([file.round for file in files if file.round.weekday() == weekday], "datetime64[ns]")
        is_valid = np.isfinite(forecasts.iloc[:, len(TASK_COLUMNS) :].to_numpy()).all(axis=1)
        is_valid &= forecasts["signal"].isin(self.hub.targets).to_numpy()
        is_valid &= np.isin(forecasts["reference_date"].to_numpy(), rounds)

        def record_rows(action: str, description: str, references: pd.Series) -> None:
            if len(references):
                file = next((file for file in files if file.round == references.min().date()), files[0])
                self.summary.record_count(action, description, len(references), f"first in {file.path}")

        if not self.domain.is_cdc:
            self.summary.record_dropped_rows("forecast rows for other locations", len(table) - len(rows))
        record_rows(
            "dated",
            "forecast rows by their horizon, which their target_end_date contradicts",
            rows["reference_date"][find_misdated_rows(rows, self.domain)],
        )
        record_rows(
            "rejected",
            "forecasts with a missing level or a wrong target or reference_date",
            forecasts["reference_date"][~is_valid],
        )
        return forecasts if is_valid.all() else forecasts[is_valid]
