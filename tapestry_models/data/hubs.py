"""Hubs, and CDC's three. Their lists of dates change every season, so those are read from `tasks.json`."""

from dataclasses import dataclass, field

from tapestry_models.signals import ADMISSIONS, ED_SHARES, HORIZONS

COLUMNS = (
    *("reference_date", "target", "horizon", "target_end_date"),
    *("location", "output_type", "output_type_id", "value"),
)

TASKS_FILE = "hub-config/tasks.json"
SCHEMA_FILE = "hub-config/model-metadata-schema.json"
VALIDATIONS_FILE = "hub-config/validations.yml"
ADMIN_FILE = "hub-config/admin.json"
LOCATIONS_FILE = "auxiliary-data/locations.csv"
CONFIG_FILES = (TASKS_FILE, SCHEMA_FILE, VALIDATIONS_FILE, ADMIN_FILE, LOCATIONS_FILE)

ALL_HORIZONS = (-1, *HORIZONS)

# FluSight's extra targets.
RATE_CHANGE = "wk flu hosp rate change"
PEAK_SIZE = "peak inc flu hosp"
PEAK_WEEK = "peak week inc flu hosp"


@dataclass(frozen=True)
class Hub:
    """A recipient of forecasts."""

    name: str
    targets: dict[str, str] = field(hash=False)  # The hub's target name for each of its signals.
    ensemble: str = ""  # The model that scores are relative to; with none, it is the `baseline` recipe.
    baseline: str = ""
    samples: int = 0  # Trajectories per location.
    round_column: str = "reference_date"
    is_local: bool = False  # It has no repository or configuration, and takes FluSight's columns.
    # The hub's names for the other task ID columns. An empty name is a column that its files do not have.
    horizon_column: str = "horizon"
    date_column: str = "target_end_date"
    location_column: str = "location"
    # For each signal, the columns and values that select it. The default is its name in the column `target`.
    target_keys: dict[str, dict[str, str]] = field(default_factory=dict, hash=False)
    retired_locations: tuple[str, ...] = ()  # Codes of earlier rounds, which may resemble current ones.

    def get_target_keys(self, signal: str) -> dict[str, str]:
        return self.target_keys.get(signal, {"target": self.targets[signal]})

    @property
    def target_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(key for signal in self.targets for key in self.get_target_keys(signal)))

    @property
    def team(self) -> str:
        """The team name under which the hub publishes its own models."""
        return self.ensemble.partition("-")[0]

    @property
    def admissions(self) -> str:
        """The count signal of a CDC hub."""
        return next(signal for signal in self.targets if signal in ADMISSIONS)

    @property
    def ed_share(self) -> str:
        """The proportion signal of a CDC hub."""
        return next(signal for signal in self.targets if signal in ED_SHARES)

    @property
    def all_target_names(self) -> list[str]:
        return [*self.targets.values(), *((RATE_CHANGE, PEAK_WEEK, PEAK_SIZE) if self == FLUSIGHT else ())]


def _define_cdc_hub(name: str, pathogen: str, team: str, samples: int) -> Hub:
    targets = {
        f"{pathogen}_admissions": f"wk inc {pathogen} hosp",
        f"{pathogen}_ed": f"wk inc {pathogen} prop ed visits",
    }
    return Hub(name, targets, f"{team}-ensemble", f"{team}-baseline", samples)


FLUSIGHT = _define_cdc_hub("flusight", "flu", "FluSight", 100)
HUBS = {
    hub.name: hub
    for hub in (
        FLUSIGHT,
        _define_cdc_hub("covid", "covid", "CovidHub", 200),
        _define_cdc_hub("rsv", "rsv", "RSVHub", 200),
    )
}
