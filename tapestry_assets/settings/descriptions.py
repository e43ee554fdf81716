"""The YAML description of a domain: a hubverse hub, or a user's own tables."""

import re
from collections.abc import Iterable
from datetime import time
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.yaml_files import read_yaml, validate_settings
from tapestry_models.data.domain import CDC_NAME, Unit
from tapestry_models.data.hubs import COLUMNS, HUBS
from tapestry_models.errors import TapestryError, build_unknown_name_error
from tapestry_models.signals import HORIZONS, LEVELS
from tapestry_models.weeks import EASTERN

DESCRIPTION_SUFFIXES = (".yaml", ".yml")
GIT_URL = re.compile(r"(https?|ssh|git|file)://|\w[\w.-]*@\w[\w.-]*:")
MAX_HORIZON = 12
END_OF_DAY = time(23, 59)

# A domain's name is the first component of its asset keys, and a directory of `export`.
RESERVED_NAMES = (
    *(CDC_NAME, *HUBS, "releases", "vintages", "hub_tasks", "forecaster", "nowcaster", "forecasts", "scores"),
    *("training_panel", "donor_library", "round_inputs", "nowcast_scores", "leaderboard", "report"),
    *("training_panel_final", "donor_library_final", "round_inputs_final", "submissions", "scorecard"),
    *("audit", "sweep", "extra_targets", "hub_extra_targets"),
)
_RELEASE_COLUMNS = (
    "signal",
    "location",
    "week_end",
    "released",
    "value",
    "week_start",
    "mmwr_year",
    "mmwr_week",
)
STANDARD_COLUMNS = (*_RELEASE_COLUMNS, *COLUMNS)


def suggest_domain_name(words: Iterable[str], kind: str) -> str:
    """Join lower-case ASCII `words` into a valid name. `kind`, such as `hub`, completes a reserved one."""
    name = "-".join(words).lstrip("0123456789-")[:30].rstrip("-") or kind
    return f"{name}-{kind}" if name.replace("-", "_") in RESERVED_NAMES else name


def _normalize_domain_name(name: str) -> str:
    name = name.strip().lower()
    if not re.fullmatch(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", name) or len(name) > 40:
        raise ValueError(
            "expected up to 40 ASCII letters and digits, starting with a letter, with single - or _ between"
        )
    if name in RESERVED_NAMES:
        raise ValueError("the name is reserved by the domain cdc; choose another")
    return name


def _normalize_timezone(name: str) -> str:
    """Accept UTC and regional IANA names. `EST` is excluded because it has no daylight saving time."""
    zones = sorted(zone for zone in available_timezones() if "/" in zone and not zone.startswith("Etc/"))
    zone_by_lowercase = {zone.lower(): zone for zone in ("UTC", *zones)}
    if name.strip().lower() not in zone_by_lowercase:
        raise ValueError(str(build_unknown_name_error("time zone", name, zone_by_lowercase.values())))
    return zone_by_lowercase[name.strip().lower()]


def parse_timezone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(_normalize_timezone(name))
    except ValueError as error:
        raise TapestryError(str(error)) from None


def _parse_time_of_day(value: object) -> object:
    if isinstance(value, time):
        return value
    if not (match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", str(value).strip())):
        raise ValueError('expected a time of day from "00:00" to "23:59"')
    hour, minute, second = (int(field or 0) for field in match.groups())
    return time(hour, minute, second)


def _wrap_scalar(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _sort_horizons(horizons: tuple[int, ...]) -> tuple[int, ...]:
    if not horizons or sorted(horizons) != list(range(min(horizons), min(horizons) + len(horizons))):
        raise ValueError("expected consecutive horizons, such as [0, 1, 2, 3]")
    return tuple(sorted(horizons))


def _sort_levels(levels: tuple[float, ...]) -> tuple[float, ...]:
    if 0.5 not in levels or len(set(levels)) < len(levels):
        raise ValueError("expected distinct quantile levels that include 0.5")
    return tuple(sorted(levels))


def _check_season(season: str) -> str:
    if not re.fullmatch(r"20\d\d-\d\d", season) or (int(season[2:4]) + 1) % 100 != int(season[5:]):
        raise ValueError("expected a season such as 2024-25")
    return season


Text = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00-\x1f]*$")]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_wrap_scalar)]
Paths = Annotated[Texts, Field(min_length=1)]
DayOffset = Annotated[StrictInt, Field(ge=-28, le=28)]
TimeOfDay = Annotated[time, BeforeValidator(_parse_time_of_day)]
Timezone = Annotated[str, AfterValidator(_normalize_timezone)]
Horizons = Annotated[
    tuple[Annotated[StrictInt, Field(ge=-MAX_HORIZON, le=MAX_HORIZON)], ...], AfterValidator(_sort_horizons)
]
Levels = Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], AfterValidator(_sort_levels)]


class _Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True
    )


class DeadlineRule(_Section):
    offset_days: DayOffset  # From the date that names a round.
    time: TimeOfDay = END_OF_DAY


class HubTargetDescription(_Section):
    """Each field that is set replaces what the hub's `target_metadata` implies."""

    unit: Unit | None = None
    pathogen: Annotated[Text, AfterValidator(str.lower)] | None = None


class TargetDescription(HubTargetDescription):
    unit: Unit


class CovariateDescription(_Section):
    unit: Text = "index"


class TargetColumns(_Section):
    """The hub's name for each column of its target data. One that is not set is found by its usual names."""

    target: Text | None = None
    location: Text | None = None
    week_end: Text | None = None
    value: Text | None = None
    released: Text | None = None  # With this column, only the newest commit is read.


class TargetData(_Section):
    files: Texts = ()  # Relative to the hub's root. The default is the standard time series.
    columns: TargetColumns = TargetColumns()
    # Where a target's values are: under another name in the target column, in its own column, or in a file.
    targets: dict[Text, Text] = {}
    date_offset_days: DayOffset = 0  # From a row's date to the last day of its week.
    filters: dict[Text, Text] = {}  # The value that a row must have in each of these columns.


class _Description(_Section):
    name: Annotated[str, AfterValidator(_normalize_domain_name)]
    covariates: dict[Text, CovariateDescription] = {}
    first_season: Annotated[str, AfterValidator(_check_season)] | None = None  # Default: from the data.
    locations: Text | None = None  # The path of a table of locations.
    release_tables: Texts = ()

    def resolve_paths(self, directory: Path) -> Self:
        """Return a copy whose paths, which are relative to `directory`, are absolute."""
        paths = {
            "locations": self.locations and _resolve_path(self.locations, directory),
            "release_tables": tuple(_resolve_path(path, directory) for path in self.release_tables),
        }
        return self.model_copy(update=paths)


class HubDescription(_Description):
    """A field that is None is derived from the hub's `hub-config/`."""

    hub: Text  # A clone's path, or a URL.
    ensemble: Text | None = None
    baseline: Text | None = None
    deadline: DeadlineRule | None = None
    timezone: Timezone | None = None
    horizon_offset_days: DayOffset | None = None
    horizons: Horizons | None = None
    levels: Levels | None = None
    targets: dict[Text, HubTargetDescription] = {}
    target_data: TargetData = TargetData()

    def resolve_paths(self, directory: Path) -> Self:
        hub = self.hub if GIT_URL.match(self.hub) else _resolve_path(self.hub, directory)
        return super().resolve_paths(directory).model_copy(update={"hub": hub})


class TableDescription(_Description):
    targets: Annotated[dict[Text, TargetDescription], Field(min_length=1)]
    release_tables: Paths
    timezone: Timezone = EASTERN.key
    deadline: DeadlineRule = DeadlineRule(offset_days=-3, time=time(23))
    group_columns: Texts = ()
    horizons: Horizons = HORIZONS
    levels: Levels = LEVELS
    columns: dict[Text, Text] = {}  # The tables' name for a column, such as `{week_end: date}`.
    ignore_columns: Texts = ()  # Further columns that are not strata.
    missing_values: Texts = ()  # Further texts that stand for an empty value, such as `<5`.

    @model_validator(mode="after")
    def check_names(self) -> Self:
        lowercase_groups = [column.lower() for column in self.group_columns]
        for column in self.group_columns:
            if column.lower() in STANDARD_COLUMNS or lowercase_groups.count(column.lower()) > 1:
                raise ValueError(f"group_columns: {column!r} is repeated, or is a standard column")
        for column in self.columns:
            if column not in (
                valid := (*_RELEASE_COLUMNS, *self.group_columns, *self.targets, *self.covariates)
            ):
                raise ValueError(f"columns: {build_unknown_name_error('column', column, valid)}")
        for name in (*self.targets, *self.covariates):
            if name.lower() in {*_RELEASE_COLUMNS, *lowercase_groups} - {"value"}:
                raise ValueError(f"the signal {name!r} has the name of a key column; choose another")
        for name in self.covariates:
            if name.lower() in map(str.lower, self.targets):
                raise ValueError(f"covariates: {name!r} is also a target")
        return self


type Description = HubDescription | TableDescription


def _resolve_path(path: str, directory: Path) -> str:
    """A symbolic link keeps its own name, which identifies it as a source."""
    joined = directory / Path(path).expanduser()
    return str(joined.resolve() if joined.name == ".." else joined.parent.resolve() / joined.name)


def parse_description(content: dict[Any, Any], error_prefix: str) -> Description:
    """A description with the key `hub`, or with a key that only a hub has, is a hub's."""
    content = {str(key).strip().lower(): value for key, value in content.items() if value is not None}
    hub_keys = HubDescription.model_fields.keys() - TableDescription.model_fields.keys()
    if content.keys() & hub_keys:
        return validate_settings(HubDescription, content, error_prefix, show_values=True)
    return validate_settings(TableDescription, content, error_prefix, ["hub"], show_values=True)


def read_description(path: Path) -> Description:
    """Read a user's YAML file. The paths of the result are absolute."""
    return parse_description(read_yaml(path), str(path)).resolve_paths(path.parent)


def read_stored_description(home: Home) -> Description:
    try:
        return TypeAdapter(Description).validate_json(home.description.read_bytes())
    except (FileNotFoundError, ValidationError) as error:
        raise TapestryError(
            f"The stored description {home.description} is missing or corrupt. "
            f"Ingest the YAML file or the clone of domain {home.domain} again."
        ) from error


def write_description(home: Home, description: Description) -> None:
    write_atomically(home.description, description.model_dump_json(indent=1))
