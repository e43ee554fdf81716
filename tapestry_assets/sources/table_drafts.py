"""Draft the description of a user's table, and list what was assumed."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tapestry_assets.settings.descriptions import (
    STANDARD_COLUMNS,
    TableDescription,
    parse_description,
    suggest_domain_name,
)
from tapestry_assets.settings.yaml_files import format_yaml
from tapestry_assets.sources.column_roles import ColumnRoles, guess_column_roles
from tapestry_assets.sources.names import normalize_name
from tapestry_assets.sources.own_tables import TableFormat, read_week_ends
from tapestry_assets.sources.strata import find_domain_strata, split_header
from tapestry_assets.sources.table_domain import build_table_domain
from tapestry_assets.sources.table_files import normalize_header, read_table
from tapestry_assets.sources.tables import Table
from tapestry_models.errors import TapestryError

LOCATIONS_FILE = "locations.csv"
MAX_TARGETS = 50
UNIT_WORDS = {"percent": r"%|percent|pct|positivity", "rate": r"\brate\b|incidence|\bper\b"}
PATHOGEN_WORDS = {"flu": r"\b(flu|influenza|ili)\b", "covid": r"covid|\bsars\b", "rsv": r"\brsv\b"}
COLUMN_MEANINGS = {
    "week_end": "the last day of each week. If it is the first, name it as week_start instead",
    "week_start": "the first day of each week",
    "mmwr_year": "the MMWR year",
    "mmwr_week": "the MMWR week, which ends on a Saturday",
    "released": "the time at which each row became public",
    "location": "the location",
    "signal": "the target of each row",
    "value": "the value",
}


def draft_table_description(path: Path, output_directory: Path) -> tuple[str, list[str]]:
    """Return the YAML text, to be saved in `output_directory`, and the assumptions."""
    if not len(table := read_table(path)):
        raise TapestryError(f"{path} has a header and no rows.")
    roles = guess_column_roles(table)
    groups = {_to_identifier(header, "group"): header for header in roles.groups}
    signals, headers = _list_signals(table, roles)
    headers |= roles.headers | groups
    is_signed = {name: bool((values < 0).any()) for name, (_, values) in signals.items()}
    content: dict[str, Any] = {
        "name": suggest_domain_name(re.findall(r"[a-z0-9]+", path.stem.lower()), "table"),
        "timezone": TableDescription.model_fields["timezone"].default,
        "deadline": {"offset_days": -3, "time": "23:00"},
        "locations": None,
        "targets": {name: _describe_target(*signals[name]) for name in signals if not is_signed[name]},
        "covariates": {name: {"unit": "index"} for name in signals if is_signed[name]},
        "group_columns": list(groups),
        "columns": {
            ours: theirs
            for ours, theirs in headers.items()
            if normalize_header(ours) != normalize_header(theirs)
        },
        "missing_values": roles.missing_values,
        "ignore_columns": [],
        "release_tables": [os.path.relpath(path.absolute(), output_directory.resolve())],
    }
    if not content["targets"]:
        raise TapestryError(
            f"{path}: every column of numbers has a negative value, which no target may have."
        )
    table_format = TableFormat(content["name"], tuple(signals), (), tuple(groups), content["columns"])
    table = table_format.read_table(path)
    content["ignore_columns"] = [column for column, _, _ in find_domain_strata(table)]
    if has_release_times := "released" in table and any(table.factorize_column("released")[1]):
        content["deadline"]["offset_days"] = _choose_deadline_offset(table)
    if "location" in roles.headers and (locations := path.absolute().with_name(LOCATIONS_FILE)).is_file():
        content["locations"] = os.path.relpath(locations, output_directory.resolve())
    content = {key: value for key, value in content.items() if value}
    return format_yaml(content), list(_list_assumptions(content, roles, has_release_times, output_directory))


def _list_signals(
    table: Table, roles: ColumnRoles
) -> tuple[dict[str, tuple[str, np.ndarray]], dict[str, str]]:
    """Return each signal's descriptive text and values, and the header of each that has its own column."""
    if "signal" not in roles.headers:
        headers = {_to_identifier(header, "series"): header for header in roles.values}
        return {name: (header, roles.values[header]) for name, header in headers.items()}, headers
    codes, texts = table.factorize_column(roles.headers["signal"])
    if len(texts) > MAX_TARGETS:
        raise TapestryError(
            f"{table.name}: column {roles.headers['signal']!r} names over {MAX_TARGETS} signals."
        )
    ((header, values),) = roles.values.items()
    signals: dict[str, tuple[str, np.ndarray]] = {}
    keys = np.array(list(map(normalize_name, texts)))
    for key, text in zip(keys, texts, strict=True):
        if text and key not in map(normalize_name, signals):
            signals[text] = (f"{text} {header}", values[(keys == key)[codes]])
    return signals, {}


def _to_identifier(header: str, suffix: str) -> str:
    """Return `header` in snake case, with `suffix` if that is the name of a standard column."""
    name = "_".join(split_header(header.replace("%", " percent ")))
    is_reserved = name in STANDARD_COLUMNS and (name, suffix) != ("value", "series")
    return f"{name}_{suffix}" if is_reserved else name


def _describe_target(text: str, values: np.ndarray) -> dict[str, str]:
    words, values = " ".join(split_header(text.replace("%", " percent "))), values[np.isfinite(values)]
    unit = next((unit for unit, pattern in UNIT_WORDS.items() if re.search(pattern, words)), None)
    if unit is None:
        unit = "count" if (values % 1 == 0).all() else "proportion" if values.max() <= 1 else "rate"
    pathogens = [name for name, pattern in PATHOGEN_WORDS.items() if re.search(pattern, words)]
    return {"unit": unit} | ({"pathogen": pathogens[0]} if len(pathogens) == 1 else {})


def _choose_deadline_offset(table: Table) -> int:
    """Return -3, or a later day of the week if the newest week is usually released after that."""
    week_ends = pd.Series(read_week_ends(table))
    lags = pd.Series(table.read_dates("released", optional=True)) - week_ends
    first_lags = lags.groupby(week_ends).min().dt.days
    usual_lags = first_lags[first_lags <= 7]
    return max(int(usual_lags.median()) - 7, -3) if len(usual_lags) else -3


def _list_assumptions(
    content: dict[str, Any], roles: ColumnRoles, has_release_times: bool, output_directory: Path
) -> Iterator[str]:
    for column, header in roles.headers.items():
        yield f"columns: {header!r} is {COLUMN_MEANINGS[column]}."
    if roles.unused:
        yield f"These columns are not used: {', '.join(map(repr, roles.unused))}."
    if "location" not in roles.headers:
        yield "No column names a location, so the table is one location, named after the domain."
    if not has_release_times:
        yield "The table has no release times, so each ingest is a release and backtests are optimistic."
    for name, target in content["targets"].items():
        yield f"targets: {name!r} is a {target['unit']}, of pathogen {target.get('pathogen', 'unknown')}."
    sentences = {
        "covariates": "{} has negative values, so it is not forecast.",
        "group_columns": "each value of {} is forecast separately within a location.",
        "missing_values": "{} stands for a missing value.",
        "ignore_columns": "{} does not restrict a row to a part of its location.",
    }
    for key, sentence in sentences.items():
        yield from (f"{key}: {sentence.format(repr(name))}" for name in content.get(key, ()))
    if "locations" in content:
        yield f"locations: {LOCATIONS_FILE}, beside the table, describes its locations."
    try:
        description = parse_description(content, "the draft").resolve_paths(output_directory)
        assert isinstance(description, TableDescription)
        domain = build_table_domain(description, list(map(Path, description.release_tables)), None)
    except TapestryError as error:
        yield f"The draft or the table needs an edit before ingest: {' '.join(str(error).split())}"
        return
    deadline = domain.deadlines.get_usual_deadline(domain.get_reference_date(0)).astimezone(domain.timezone)
    yield (
        f"deadline and timezone: forecasts are due each {deadline:%A at %H:%M} in {domain.timezone}, "
        f"for the week that ends on the coming {domain.get_week_end(0):%A} and the three after it."
    )
