"""Add names, populations, coordinates and parents to a hub's locations, from its own file or the user's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_config import LOCATION_COLUMNS
from tapestry_assets.sources.location_tables import LOCATION_TABLE, parse_location_table, read_location_table
from tapestry_assets.sources.names import index_location_codes
from tapestry_assets.sources.table_files import parse_table
from tapestry_models.data.domain import Location, format_location_key
from tapestry_models.data.hubs import LOCATIONS_FILE
from tapestry_models.errors import TapestryError

_FILE_PATTERN = r"(auxiliary-data|supporting-files|target-data)/[^/]*location[^/]*\.csv"
_HUB_LAYOUT = replace(LOCATION_TABLE, required={"location": ("iso2_code", "code", *LOCATION_COLUMNS)})


def describe_locations(
    locations: Sequence[Location], clone: HubClone, user_path: str | None, notes: list[str]
) -> tuple[Location, ...]:
    """Use the file at `user_path`, or else the hub's own, which is ignored with a note if it is invalid."""
    listed = read_location_table(Path(user_path)) if user_path else []
    paths = [path for path in clone.blobs if re.fullmatch(_FILE_PATTERN, path)]
    if paths and not user_path:
        try:
            listed = _read_hub_file(clone, LOCATIONS_FILE if LOCATIONS_FILE in paths else paths[0])
        except TapestryError as error:
            notes.append(f"Warning: the hub's table of locations was not used. {error}")
    index, rows = index_location_codes(listed), {row.code: row for row in listed}
    listed_codes = {location.code: index.find_name(location.code) for location in locations}
    hub_codes = {listed_code: code for code, listed_code in listed_codes.items() if listed_code}
    keys = {location.key for location in locations}

    def describe_location(location: Location) -> Location:
        if (row := rows.get(listed_codes[location.code] or "")) is None:
            return location
        parent = format_location_key(hub_codes.get(row.parent or "", ""), location.groups)
        return replace(
            row,
            code=location.code,
            groups=location.groups,
            population=None if location.groups else row.population,
            parent=parent if parent in keys else None,
        )

    return tuple(map(describe_location, locations))


def _read_hub_file(clone: HubClone, path: str) -> list[Location]:
    """A location with no stated parent gets its `state`, if that is another location and its own state."""
    table = parse_table(path, clone.read_file(path), _HUB_LAYOUT)
    locations = parse_location_table(table)
    extra_columns = table.read_extra_columns()
    if "parent" in table or "state" not in extra_columns:
        return locations
    index, (rows, names) = index_location_codes(locations), extra_columns.factorize_column("state")
    states = {
        location.code: index.find_name(names[row]) for location, row in zip(locations, rows, strict=True)
    }
    parents = {
        code: state for code, state in states.items() if state and state != code and states[state] == state
    }
    return [replace(location, parent=parents.get(location.code)) for location in locations]
