"""Build the domain of a user's own tables from its description, its table of locations and its data."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pandas as pd

from tapestry_assets.settings.descriptions import TableDescription
from tapestry_assets.sources.location_tables import read_location_table
from tapestry_assets.sources.names import NameIndex, check_name, index_location_codes, normalize_name
from tapestry_assets.sources.own_tables import TableFormat, read_week_ends
from tapestry_assets.sources.table_files import MAX_ROWS, normalize_header
from tapestry_assets.sources.tables import Table
from tapestry_models.data.cdc import CDC
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Covariate, Domain, Location, Target, format_location_key
from tapestry_models.data.hubs import Hub
from tapestry_models.errors import TapestryError
from tapestry_models.weeks import get_season

MAX_SERIES = 10_000  # Locations × groups × targets.

type SeriesName = tuple[str, ...]  # A location's code, then its groups.


def build_table_domain(description: TableDescription, paths: Sequence[Path], stored: Domain | None) -> Domain:
    """Return `stored`, as now described and extended by the tables at `paths`.

    `table_coverage.update_coverage` sets the remaining fields once the rows are stored.
    """
    table_format, listed = TableFormat.from_description(description), None
    if description.locations:
        rows = read_location_table(Path(description.locations), description.columns.get("location"))
        listed = {location.code: location for location in rows}
    names = {
        (location.code, *location.groups)
        for location in (stored.locations if stored else ())
        if len(location.groups) == len(description.group_columns)
        and location.code in (listed or [location.code])
    }
    weekdays: Counter[int] = Counter()
    unused_headers, row_count = dict(description.columns), 0
    has_release_history = bool(stored and stored.has_release_history)
    for path in paths:
        table = table_format.read_table(path).select_domain(stored or CDC)
        if (row_count := row_count + len(table)) > MAX_ROWS:
            raise TapestryError(
                f"release_tables: the tables have over {MAX_ROWS:,} rows together, the limit. "
                "Remove the rows that repeat a cell's earlier value, or the oldest seasons."
            )
        unused_headers = {
            column: header
            for column, header in unused_headers.items()
            if normalize_header(header) != normalize_header(table.headers.get(column, ""))
        }
        weekdays.update(pd.DatetimeIndex(read_week_ends(table)).weekday.value_counts().to_dict())
        if len(table := table.filter_rows(table_format.find_target_rows(table))):
            names |= _read_series_names(table, table_format, names, listed)
            has_release_history |= "released" in table and any(table.factorize_column("released")[1])
    if unused_headers and tuple(map(str, paths)) == description.release_tables:
        column, header = unused_headers.popitem()
        raise TapestryError(f"columns.{column}: no table of release_tables has a column {header!r}.")
    if not names:
        raise TapestryError(f"release_tables: no table has a row for {', '.join(description.targets)}.")
    locations = _build_location_axis(names, listed or {})
    check_series_count(len(locations), len(description.targets))
    ((weekday, _),), rule = weekdays.most_common(1), description.deadline
    return Domain(
        description.name,
        locations,
        tuple(Target(name, target.unit, target.pathogen) for name, target in description.targets.items()),
        (Hub(description.name, {name: name for name in description.targets}, is_local=True),),
        Deadlines(rule.offset_days, rule.time, ZoneInfo(description.timezone), reference_weekday=weekday),
        description.horizons,
        description.levels,
        get_season(datetime.now(UTC).date()),
        tuple(Covariate(name, covariate.unit) for name, covariate in description.covariates.items()),
        description.group_columns,
        sums_children=any(location.parent for location in (listed or {}).values()),
        has_release_history=has_release_history,
    )


def list_name_notes(stored: Domain | None, domain: Domain) -> Iterator[str]:
    """Yield the locations and groups that are new, and those that may be misspellings of each other."""

    def list_names(locations: Sequence[Location]) -> set[tuple[str, str]]:
        columns = ("location", *domain.group_columns)
        return {
            pair
            for location in locations
            for pair in zip(columns, (location.code, *location.groups), strict=False)
        }

    names = list_names(domain.locations)
    new_names = names - list_names(stored.locations) if stored else names
    if stored and new_names:
        examples = ", ".join(f"{column} {name!r}" for column, name in sorted(new_names)[:10])
        yield f"{len(new_names):,} name(s) are new to this domain: {examples}"
    spellings = defaultdict(list)
    for column, name in sorted(names):
        spellings[column, re.sub(r"[\s.,'’]", "", normalize_name(name))].append(name)
    for (column, _), similar in spellings.items():
        if len(similar) > 1 and any((column, name) in new_names for name in similar):
            yield f"Warning: {' and '.join(map(repr, similar))} are stored as different values of {column}."


def list_population_notes(domain: Domain) -> Iterator[str]:
    """Yield a warning if a child with no population keeps its parent's values from being averaged."""
    signals = [target.name for target in domain.targets if not target.is_count]
    codes = sorted({child.code for child in domain.locations if child.parent and not child.population})
    if signals and codes:
        yield (
            f"Warning: {len(codes):,} child location(s), such as {codes[0]!r}, have no population. Their "
            f"parents have no value or forecast of {', '.join(signals)}, unless they have rows of their own."
        )


def _read_series_names(
    table: Table, table_format: TableFormat, known: set[SeriesName], listed: dict[str, Location] | None
) -> set[SeriesName]:
    """Return the series of `table`. A name takes its `listed` or `known` spelling, or else its first."""
    columns = ("location", *table_format.group_columns)
    has_other_locations = any(
        code != table_format.domain_name for code in listed or (name[0] for name in known)
    )
    for column in columns[0 if has_other_locations else 1 :]:
        if column not in table:
            raise TapestryError(
                f"{table.name} has no column {column!r}. If it has another name, give that under "
                f"`columns`, as in `columns: {{{column}: ITS NAME}}`."
            )
    indices = [NameIndex(sorted({name[index] for name in known})) for index in range(len(columns))]
    if listed:
        indices[0] = index_location_codes(listed.values())
    spellings: dict[tuple[str, str], str] = {}

    def resolve_text(column: str, index: NameIndex, text: str) -> str:
        check_name(column, text)
        if listed and column == "location":
            return index.resolve_name(column, text, " Add it to the table of locations, or correct it.")
        return index.find_name(text) or spellings.setdefault(
            (column, normalize_name(text)), " ".join(text.split())
        )

    codes, texts = table_format.read_series_names(table)
    check_series_count(len({tuple(map(normalize_name, name)) for name in texts}), len(table_format.targets))
    return set(
        table.parse_unique_values(
            codes, texts, lambda name: tuple(map(resolve_text, columns, indices, name, strict=True))
        )
    )


def _build_location_axis(names: Iterable[SeriesName], listed: dict[str, Location]) -> tuple[Location, ...]:
    """Return the series and their ancestors, sorted so that the order of ingests does not matter."""
    locations: dict[SeriesName, Location] = {}
    for name in names:
        code: str | None = name[0]
        while code:
            location, groups = listed.get(code, Location(code)), name[1:]
            parent_key = location.parent and format_location_key(location.parent, groups)
            locations[code, *groups] = replace(location, groups=groups, parent=parent_key)
            code = location.parent
    ((key, count),) = Counter(location.key for location in locations.values()).most_common(1)
    if count > 1:
        raise TapestryError(f"Two combinations of location and groups both read {key!r}. Rename one.")
    return tuple(locations[name] for name in sorted(locations))


def check_series_count(location_count: int, target_count: int) -> None:
    if (series_count := location_count * target_count) > MAX_SERIES:
        raise TapestryError(
            f"The domain would have {series_count:,} series ({location_count:,} combinations of location and "
            f"groups × {target_count} targets); the limit is {MAX_SERIES:,}. Split it into several domains."
        )
