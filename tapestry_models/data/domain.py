"""A domain: one forecasting problem, as data. Arrays order their axes as the domain lists them."""

from dataclasses import dataclass, fields
from datetime import date, timedelta
from functools import cached_property
from hashlib import sha256
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np

from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.hubs import Hub
from tapestry_models.errors import TapestryError
from tapestry_models.weeks import EPOCH, get_season, week_date

CDC_NAME = "cdc"
GROUP_SEPARATOR = " / "

type Unit = Literal["count", "rate", "percent", "proportion"]
UNIT_MAXIMA = {"count": np.inf, "rate": np.inf, "percent": 100.0, "proportion": 1.0}
UNIT_RESOLUTIONS = {"count": 1.0, "rate": 0.01, "percent": 0.01, "proportion": 0.0001}


def format_location_key(code: str, groups: tuple[str, ...] = ()) -> str:
    return GROUP_SEPARATOR.join((code, *groups))


@dataclass(frozen=True)
class Location:
    """One entry of the location axis: a place, or one group of a place."""

    code: str  # As the hub or the user's table spells it.
    name: str = ""
    groups: tuple[str, ...] = ()  # One value per entry of `Domain.group_columns`.
    population: float | None = None
    latitude: float | None = None
    longitude: float | None = None
    parent: str | None = None  # The `key` of the location that contains this one.
    abbreviation: str = ""
    is_scored: bool = True

    @property
    def key(self) -> str:
        """The value of the `location` column in the store and in every internal table."""
        return format_location_key(self.code, self.groups)

    @property
    def label(self) -> str:
        return format_location_key(self.name or self.code, self.groups)


@dataclass(frozen=True)
class Target:
    name: str  # The signal.
    unit: Unit  # A rate is per 100,000 people.
    pathogen: str | None = None  # "flu", "covid" or "rsv"; any other value is treated as unknown.
    maximum: float | None = None  # The hub's upper bound, if it is below that of the unit.
    locations: tuple[str, ...] | None = None  # The keys at which it is forecast; None is all of them.
    weight: float = 1.0  # In the composite score.

    @property
    def is_count(self) -> bool:
        return self.unit == "count"

    @property
    def upper_bound(self) -> float:
        return UNIT_MAXIMA[self.unit] if self.maximum is None else self.maximum

    @property
    def resolution(self) -> float:
        """The smallest change that reports usually show."""
        return UNIT_RESOLUTIONS[self.unit]

    @property
    def display_scale(self) -> int:
        """The factor from a value to its display. A proportion is shown in percent."""
        return 100 if self.unit == "proportion" else 1

    @property
    def display_suffix(self) -> str:
        return "%" if self.unit in ("percent", "proportion") else ""

    def format_value(self, value: float) -> str:
        shown = value * self.display_scale
        return (f"{shown:,.0f}" if abs(shown) >= 100 else f"{shown:.3g}") + self.display_suffix


@dataclass(frozen=True)
class Covariate:
    name: str
    unit: str = "index"


@dataclass(frozen=True, eq=False, repr=False)
class Domain:
    """Week `i` of an array ends within three days of Saturday `weeks.week_date(i)`.

    Round `r` forecasts the weeks from `r` on, so its newest input week is `r - 1`.
    """

    name: str
    locations: tuple[Location, ...]
    targets: tuple[Target, ...]
    hubs: tuple[Hub, ...]  # A domain with no hub has one `is_local` entry, named after the domain.
    deadlines: Deadlines
    horizons: tuple[int, ...]  # Consecutive. Index 0 of a horizon axis is `horizons[0]`.
    levels: tuple[float, ...]
    first_season: str  # The first fold. Earlier weeks are stored as one season of history.
    covariates: tuple[Covariate, ...] = ()
    group_columns: tuple[str, ...] = ()
    horizon_offset_days: int = 0  # From a reference date to the end of horizon 0's week.
    sums_children: bool = False  # A parent's value aggregates those of its children.
    has_release_history: bool = True  # False if the data's first release time is that of its first ingest.
    first_data_round: int | None = None  # The first round at whose deadline the store had any value.

    @cached_property
    def digest(self) -> str:
        return sha256(repr([getattr(self, field.name) for field in fields(self)]).encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Domain({self.name!r})"

    @property
    def is_cdc(self) -> bool:
        return self.name == CDC_NAME

    def require_cdc(self, subject: str) -> None:
        if not self.is_cdc:
            raise TapestryError(f"{subject} is available only in the domain cdc, not in {self.name}.")

    @property
    def timezone(self) -> ZoneInfo:
        return self.deadlines.timezone

    # Locations

    @cached_property
    def location_keys(self) -> tuple[str, ...]:
        return tuple(location.key for location in self.locations)

    @cached_property
    def location_indices(self) -> dict[str, int]:
        return {key: index for index, key in enumerate(self.location_keys)}

    @cached_property
    def populations(self) -> np.ndarray:
        """People `[location]`; NaN where unknown."""
        return np.array([location.population for location in self.locations], float)

    @cached_property
    def coordinates(self) -> np.ndarray:
        """Latitude and longitude `[location, 2]` in degrees; NaN where unknown."""
        return np.array([(location.latitude, location.longitude) for location in self.locations], float)

    @cached_property
    def parent_indices(self) -> np.ndarray:
        """The index `[location]` of each parent, or -1."""
        return np.array([self.location_indices.get(location.parent or "", -1) for location in self.locations])

    @cached_property
    def is_scored(self) -> np.ndarray:
        return np.array([location.is_scored for location in self.locations], bool)

    @cached_property
    def is_forecast(self) -> np.ndarray:
        """A mask `[target, location]` of the series that the domain asks for."""
        key_sets = [set(target.locations or self.location_keys) for target in self.targets]
        return np.array([[key in keys for key in self.location_keys] for keys in key_sets])

    # Signals

    @cached_property
    def target_names(self) -> tuple[str, ...]:
        return tuple(target.name for target in self.targets)

    @cached_property
    def signals(self) -> tuple[str, ...]:
        return (*self.target_names, *(covariate.name for covariate in self.covariates))

    @cached_property
    def signal_units(self) -> dict[str, str]:
        units: dict[str, str] = {target.name: target.unit for target in self.targets}
        return units | {covariate.name: covariate.unit for covariate in self.covariates}

    def get_target(self, name: str) -> Target:
        return self.targets[self.target_names.index(name)]

    def get_hub(self, signal: str) -> Hub:
        return next(hub for hub in self.hubs if signal in hub.targets)

    @property
    def baseline_names(self) -> dict[str, str]:
        """The hub's baseline model of each target; empty where it has none."""
        return {signal: self.get_hub(signal).baseline for signal in self.target_names}

    @cached_property
    def quantile_columns(self) -> tuple[str, ...]:
        return tuple(f"q{level}" for level in self.levels)

    def find_nearest_level(self, level: float) -> int:
        """Return the index of the entry of `levels` that is nearest to `level`."""
        return int(np.abs(np.array(self.levels) - level).argmin())

    @property
    def draw_shape(self) -> tuple[int, int, int]:
        """The shape `[target, horizon, location]` of one trajectory."""
        return len(self.targets), len(self.horizons), len(self.locations)

    # Calendar

    @cached_property
    def week_end_offset_days(self) -> int:
        """Days from the nearest Saturday to the last day of a week, from -3 to 3."""
        return (self.deadlines.reference_weekday + self.horizon_offset_days - EPOCH.weekday() + 3) % 7 - 3

    @cached_property
    def reference_offset_days(self) -> int:
        """Days from Saturday `week_date(r)` to the reference date of round `r`."""
        return self.week_end_offset_days - self.horizon_offset_days - 7 * self.horizons[0]

    def get_week_end(self, week: int) -> date:
        return week_date(week) + timedelta(days=self.week_end_offset_days)

    def get_week_index(self, day: date) -> int:
        """Return the index of the week that holds `day`."""
        return -((self.get_week_end(0) - day).days // 7)

    def get_reference_date(self, round_: int) -> date:
        return week_date(round_) + timedelta(days=self.reference_offset_days)

    def get_round_index(self, reference: date) -> int:
        """Return the first round whose reference date is `reference` or later."""
        return -((self.get_reference_date(0) - reference).days // 7)

    def get_round_season(self, reference: date) -> str:
        return get_season(week_date(self.get_round_index(reference)))

    def get_target_end_date(self, reference: date, horizon: int) -> date:
        return reference + timedelta(days=self.horizon_offset_days + 7 * horizon)
