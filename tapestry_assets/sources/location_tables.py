"""Read a user's table of locations, with their optional names, populations, coordinates and parents."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tapestry_assets.sources.names import check_name, index_location_codes, normalize_name
from tapestry_assets.sources.parsing import MISSING
from tapestry_assets.sources.table_files import TableLayout, read_table
from tapestry_assets.sources.tables import Table
from tapestry_models.data.domain import Location
from tapestry_models.errors import TapestryError

MAX_DEPTH = 4  # Generations of parents. The cost of aggregating them doubles with each.
NUMBER_RANGES = {"population": (1, 10**10), "latitude": (-90, 90), "longitude": (-180, 180)}
LOCATION_TABLE = TableLayout(
    "a table of locations",
    {"location": ()},
    optional={
        "name": ("location_name",),
        "population": (),
        "latitude": ("lat",),
        "longitude": ("lon", "long", "lng"),
        "parent": (),
    },
)


def read_location_table(path: Path, location_header: str | None = None) -> list[Location]:
    """Return one entry per row. `location_header` is a further accepted name of the column `location`."""
    aliases = [location_header] if location_header else []
    return parse_location_table(read_table(path, replace(LOCATION_TABLE, required={"location": aliases})))


def parse_location_table(table: Table) -> list[Location]:
    if not len(table):
        raise TapestryError(f"{table.name} has a header and no rows.")
    numbers = {column: _read_optional_numbers(table, column) for column in NUMBER_RANGES}
    codes, texts = table.factorize_names(["location", "name", "parent"])
    locations: dict[str, Location] = {}

    def add_location(row: int) -> None:
        code, name, parent = texts[codes[row]]
        check_name("location", code)
        if normalize_name(code) in locations:
            raise TapestryError(f"location {code!r} is listed twice.")
        population, latitude, longitude = (values[row] for values in numbers.values())
        name = "" if name.lower() in MISSING else " ".join(name.split())
        locations[normalize_name(code)] = Location(code, name, (), population, latitude, longitude, parent)

    table.parse_unique_values(np.arange(len(table)), range(len(table)), add_location)
    return _sum_populations(table, _resolve_parents(table, list(locations.values())))


def _read_optional_numbers(table: Table, column: str) -> list[float | None]:
    values = table.read_numbers(column) if column in table else np.full(len(table), np.nan)
    minimum, maximum = NUMBER_RANGES[column]
    if (is_invalid := (values < minimum) | (values > maximum)).any():
        cause = f"Invalid {column} {values[is_invalid][0]:g}; expected {minimum:,} to {maximum:,}, or empty."
        raise table.build_row_error(np.argmax(is_invalid), cause)
    return [None if np.isnan(value) else float(value) for value in values]


def _resolve_parents(table: Table, locations: list[Location]) -> list[Location]:
    index = index_location_codes(locations)

    def resolve_parent(location: Location) -> Location:
        text = location.parent or ""
        if text.lower() in MISSING and text not in index.names:
            return replace(location, parent=None)
        try:
            return replace(location, parent=index.resolve_name("parent", text))
        except TapestryError as error:
            raise TapestryError(f"{error} A parent needs a row of its own in this file.") from None

    return table.parse_unique_values(np.arange(len(table)), locations, resolve_parent)


def _sum_populations(table: Table, locations: list[Location]) -> list[Location]:
    """Give a parent with no population the sum of its children's. Raises for a cycle of parents."""
    parents = {location.code: location.parent for location in locations}

    def count_ancestors(code: str) -> int:
        chain = [code]
        while parent := parents[chain[-1]]:
            if parent in chain:
                raise TapestryError(f"the parents form a cycle: {' > '.join([*chain, parent])}.")
            chain.append(parent)
            if len(chain) > MAX_DEPTH + 1:
                raise TapestryError(f"{code!r} has over {MAX_DEPTH} levels of parents, the limit.")
        return len(chain) - 1

    depths = table.parse_unique_values(np.arange(len(table)), parents, count_ancestors)
    totals: dict[str | None, float] = {}  # By parent; NaN if a child has no population.
    for row in sorted(range(len(locations)), key=lambda row: -depths[row]):
        location = locations[row]
        population = location.population or totals.get(location.code, np.nan)
        totals[location.parent] = totals.get(location.parent, 0) + population
        locations[row] = replace(location, population=None if np.isnan(population) else population)
    return locations
