"""Validate submission and metadata files. Unlike scoring, this rejects whatever the hubs reject."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from statistics import mode
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from tapestry_assets.csv_cells import unescape_cell
from tapestry_assets.settings.domains import list_domain_names, open_home, read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.submissions.hub_config import HubConfig, read_clone_config, read_ingested_config
from tapestry_assets.submissions.metadata_checks import (
    METADATA_DIRECTORY,
    METADATA_SUFFIXES,
    find_metadata_file_violations,
)
from tapestry_models.data.domain import CDC_NAME, Domain
from tapestry_models.errors import TapestryError
from tapestry_models.hub.output_checks import Violation
from tapestry_models.hub.rules import (
    END_DATE_COLUMNS,
    RoundRules,
    SubmissionWindow,
    TasksConfig,
    build_local_rules,
)
from tapestry_models.hub.validation import find_violations
from tapestry_models.notes import add_note

FILE_NAME = re.compile(r"(?P<round>\d{4}-\d\d-\d\d|\w+)-(?P<model>[\w+]+-[\w+]+)\.(csv|parquet)", re.ASCII)
DATA_SUFFIXES = (".csv", ".parquet")
# By R type in a hub's schema: an Arrow type to suggest, and predicates for the equivalent Arrow types.
ARROW_TYPES = {
    "Date": ("date32", [pa.types.is_date32]),
    "character": ("string", [pa.types.is_string, pa.types.is_large_string]),
    "integer": ("int32", [pa.types.is_integer]),
    "double": ("double", [pa.types.is_floating]),
}
MAX_BYTES = 100_000_000  # GitHub's file size limit.
MAX_ROWS = 2_000_000
MAX_SAMPLED_MODELS, SAMPLED_ROW_COUNT = 5, 200


def load_rules(clone: Path | None, domain_name: str) -> tuple[HubConfig, Domain | None]:
    """Return the configuration of `clone`, or else the domain's ingested one, and the domain if known."""
    if domain_name.lower() == CDC_NAME:
        if clone is None:
            raise TapestryError("Give the hub's clone with --hub, or another domain with --domain.")
        return read_clone_config(clone), None
    if clone and domain_name.lower() not in list_domain_names(Home.default()):
        return read_clone_config(clone), None
    domain = read_domain(home := open_home(domain_name))
    config = read_clone_config(clone) if clone else read_ingested_config(home, domain.hubs[0].name)
    if config.tasks is None and not domain.hubs[0].is_local:
        raise TapestryError(f"Domain {domain.name} has no valid tasks.json. Give the hub's clone with --hub.")
    return config, domain


def list_files_to_check(paths: list[Path]) -> Iterator[Path]:
    """Yield each file in `paths`, and the submission and metadata files below each directory."""
    for path in paths:
        suffixes = (*DATA_SUFFIXES, *METADATA_SUFFIXES)
        files = (
            sorted(file for file in path.rglob("*") if file.suffix in suffixes) if path.is_dir() else [path]
        )
        if not files:
            raise TapestryError(f"{path} holds no CSV, Parquet or YAML file.")
        yield from files


def find_file_violations(
    path: Path, config: HubConfig, enforce_window: bool = False, domain: Domain | None = None
) -> list[Violation]:
    """Without `enforce_window`, a closed submission window is a note. `domain` is the hub's, if known."""
    try:
        if path.suffix in METADATA_SUFFIXES:
            return list(find_metadata_file_violations(path, config))
        return list(_find_submission_violations(path, config, enforce_window, domain))
    except TapestryError as error:
        return [Violation("", str(error))]


def _find_submission_violations(
    path: Path, config: HubConfig, enforce_window: bool, domain: Domain | None
) -> Iterator[Violation]:
    name = FILE_NAME.fullmatch(path.name)
    if not name:
        yield Violation("", "the name must be <reference_date>-<team>-<model>.csv or .parquet")
    elif config.tasks:
        yield from _find_directory_violations(path.absolute(), name["model"], config.directory)
    try:
        typed_table = _read_table(path)
        table = _convert_to_strings(typed_table)
    except (pa.ArrowException, UnicodeError) as error:
        yield Violation("", f"the file cannot be read: {str(error).splitlines()[0][:200]}")
        return
    round_column = config.tasks.rounds[-1].round_id if config.tasks else "reference_date"
    reference = name["round"] if name else next(iter(table.get(round_column, ())), "")
    tasks = config.tasks or _build_local_config(domain, reference)
    if config.tasks is None:
        table = table.map(unescape_cell).rename(columns=unescape_cell)
    column_types = tasks.get_column_types()
    if path.suffix != ".parquet":
        table = table.mask((table == "NA") & ~table.columns.isin(tasks.list_columns_allowing("NA")), "")
    if path.suffix == ".parquet":
        yield from _find_type_violations(typed_table.schema, column_types)
    if column_types["output_type_id"] == "double" and list(table).count("output_type_id") == 1:
        ids = table["output_type_id"]
        table["output_type_id"] = ids.map({text: _normalize_number(text) for text in ids.unique()})
    rules = tasks.get_round_rules(reference)
    if rules is None:
        yield Violation("", f"the hub's tasks.json lists no round {reference!r}")
    else:
        if name and path.suffix[1:] not in (formats := rules.file_format or config.admin.file_format):
            yield Violation("", f"the hub accepts only these formats: {', '.join(formats)}")
        if rules.submissions_due:
            yield from _find_window_violations(
                rules.submissions_due, reference, config.admin.timezone, enforce_window
            )
    rules = rules or tasks.rounds[-1]
    checks = config.validations.parse_checks(reference) if config.validations else []
    offset = domain.horizon_offset_days if domain else _infer_horizon_offset(rules, table, config.directory)
    yield from find_violations(table, reference, rules, config.populations, checks, offset)


def _build_local_config(domain: Domain | None, reference: str) -> TasksConfig:
    assert domain is not None
    try:
        reference_date = date.fromisoformat(reference)
    except ValueError:
        raise TapestryError(f"the round {reference!r} is not a date") from None
    domain.deadlines.check_reference_date(reference_date)
    return TasksConfig(rounds=[build_local_rules(domain, reference_date)])


def _normalize_number(text: str) -> str:
    """Return the shortest spelling of a number, so that `0.010` is the level 0.01."""
    try:
        return str(float(text)).removesuffix(".0")
    except ValueError:
        return text


def _infer_horizon_offset(rules: RoundRules, table: pd.DataFrame, hub_directory: Path | None) -> int:
    """Return the days from a round's date to the end of horizon 0's week, which `tasks.json` does not state.

    It is the commonest in the files that the hub has accepted. Without those it is 0 if the two dates share
    a weekday, and else the commonest in `table`.
    """
    offsets: list[int] = []
    for directory in (
        sorted(hub_directory.glob("model-output/*/"))[:MAX_SAMPLED_MODELS] if hub_directory else ()
    ):
        with suppress(ValueError):  # It has no readable CSV file.
            offsets += _list_offsets(
                rules, pd.read_csv(max(directory.glob("*.csv")), nrows=SAMPLED_ROW_COUNT)
            )
    if offsets:
        return mode(offsets)
    offset = mode(_list_offsets(rules, table.loc[:, ~table.columns.duplicated()]) or [0])
    return offset if offset % 7 else 0


def _list_offsets(rules: RoundRules, table: pd.DataFrame) -> list[int]:
    columns = [rules.round_id, next((name for name in END_DATE_COLUMNS if name in table), ""), "horizon"]
    if not set(columns) <= set(table.columns):
        return []
    tasks = table[columns].drop_duplicates()
    start, end = (pd.to_datetime(tasks[name], format="%Y-%m-%d", errors="coerce") for name in columns[:2])
    offsets = (end - start).dt.days - 7 * pd.to_numeric(tasks["horizon"], errors="coerce")
    return offsets[offsets.abs() < 366].astype(int).tolist()


def _find_directory_violations(path: Path, model: str, hub_directory: Path | None) -> Iterator[Violation]:
    """Check the file's directory, that it is its round's only file, and that the model has metadata."""
    if "model-output" in (path.parent.name, path.parent.parent.name) and path.parent.name != model:
        yield Violation("", f"the file must be in model-output/{model}")
    directories = [path.parent, *([hub_directory / "model-output" / model] if hub_directory else [])]
    for sibling in (
        directory / f"{path.stem}{suffix}" for directory in directories for suffix in DATA_SUFFIXES
    ):
        if sibling.suffix != path.suffix and sibling.is_file():
            yield Violation("", f"the hub accepts one file per model and round, and {sibling} also exists")
            break
    roots = [root for root in (path.parent.parent.parent, hub_directory) if root]
    if any(
        (root / METADATA_DIRECTORY / f"{model}{suffix}").is_file()
        for root in roots
        for suffix in METADATA_SUFFIXES
    ):
        return
    if hub_directory and (hub_directory / METADATA_DIRECTORY).is_dir():
        yield Violation("", f"{METADATA_DIRECTORY}/{model}.yml is neither in the hub nor beside model-output")
    else:
        add_note(
            f"Check metadata_exists was not run: there is no clone with a {METADATA_DIRECTORY} directory."
        )


def _find_window_violations(
    window: SubmissionWindow, reference: str, timezone: str, enforce: bool
) -> Iterator[Violation]:
    try:
        reference_date = date.fromisoformat(reference)
        start, end = window.get_start_date(reference_date), window.get_end_date(reference_date)
        today = datetime.now(ZoneInfo(timezone)).date()
    except (ValueError, OverflowError, ZoneInfoNotFoundError) as error:
        add_note(f"Check submission_time was not run: {error}.")
        return
    if start <= today <= end:
        return
    if enforce:
        yield Violation(
            "", f"today, {today}, is outside the submission window, {start} to {end} ({timezone})"
        )
    else:
        add_note("Today is outside a file's submission window. --enforce-window makes that a violation.")


def _find_type_violations(schema: pa.Schema, expected_types: Mapping[str, str]) -> Iterator[Violation]:
    for column in schema:
        if (expected := expected_types.get(column.name)) in ARROW_TYPES:
            example, predicates = ARROW_TYPES[expected]
            if not any(predicate(column.type) for predicate in predicates):
                yield Violation("", f"column {column.name} has type {column.type}; expected {example}")


def _read_table(path: Path) -> pa.Table:
    """Read a CSV's cells as strings, so that `6` and `06` stay distinct."""
    is_parquet = path.suffix == ".parquet"
    if path.stat().st_size > MAX_BYTES or (is_parquet and parquet.read_metadata(path).num_rows > MAX_ROWS):
        raise TapestryError(f"the file exceeds the limit of {MAX_BYTES:,} bytes or {MAX_ROWS:,} rows")
    if is_parquet:
        return parquet.ParquetFile(path).read()
    options = csv.ConvertOptions(default_column_type=pa.string())
    return csv.read_csv(path, convert_options=options)


def _convert_to_strings(table: pa.Table) -> pd.DataFrame:
    columns = [column.cast(pa.string()).fill_null("") for column in table.columns]
    return pa.table(columns, names=table.column_names).to_pandas()
