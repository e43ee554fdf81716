"""A hub's configuration, from a clone or from the store."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, time
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tapestry_assets.settings.home import Home
from tapestry_assets.settings.yaml_files import HubResolver, parse_yaml
from tapestry_models.data.hubs import (
    ADMIN_FILE,
    FLUSIGHT,
    LOCATIONS_FILE,
    PEAK_WEEK,
    SCHEMA_FILE,
    TASKS_FILE,
    VALIDATIONS_FILE,
)
from tapestry_models.errors import TapestryError
from tapestry_models.hub.configured_checks import Validations, ValidationSections
from tapestry_models.hub.rules import AdminConfig, TasksConfig
from tapestry_models.hub.season_rules import BUILT_IN_RULES, SeasonRules, get_season_rules
from tapestry_models.notes import add_note
from tapestry_models.places import LOCATIONS, POPULATIONS
from tapestry_models.weeks import get_season_weeks, week_date


@dataclass(frozen=True)
class HubConfig:
    tasks: TasksConfig | None = None
    metadata_schema: dict[str, Any] | None = None
    listed_populations: dict[str, float] = field(default_factory=dict)
    validations: Validations | None = None
    admin: AdminConfig = field(default_factory=AdminConfig)
    directory: Path | None = None  # The clone's root, if the config came from one.

    @property
    def populations(self) -> dict[str, float]:
        return dict(zip(LOCATIONS, POPULATIONS, strict=True)) | self.listed_populations


def read_clone_config(clone: Path) -> HubConfig:
    if not (clone / TASKS_FILE).is_file():
        raise TapestryError(f"{clone} has no {TASKS_FILE}. Give the root directory of a hub's clone.")
    config = HubConfig(directory=clone)
    for path in PARSERS:
        if (clone / path).is_file():
            config = _add_file(config, path, (clone / path).read_text("utf-8-sig", "replace"), str(clone))
    return config


def read_ingested_config(home: Home, hub: str, until: datetime | None = None) -> HubConfig:
    """Treat an invalid file as absent, with a note, so that a hub's mistake cannot block a round."""
    from tapestry_assets.store import queries  # Here, so that `validate` starts without DuckDB.

    config, texts = HubConfig(), queries.read_hub_config(home, hub, until)
    for path in PARSERS:
        if (text := texts.get(Path(path).name)) is not None:
            try:
                config = _add_file(config, path, text, f"The {hub} hub's config is ignored")
            except TapestryError as error:
                add_note(str(error))
    return config


def load_season_rules(home: Home, season: str) -> SeasonRules:
    """Return the built-in rules with the populations and peak weeks of FluSight's last config in `season`."""
    rules, days = get_season_rules(season), [str(week_date(week)) for week in get_season_weeks(season)]
    season_end = datetime.combine(week_date(get_season_weeks(season)[-1]), time.max, UTC)
    config = read_ingested_config(home, FLUSIGHT.name, season_end)
    rounds = [round_ for day in days if config.tasks and (round_ := config.tasks.get_round_rules(day))]
    if not rounds:
        if season > (newest := max(BUILT_IN_RULES)):
            add_note(f"No FluSight config of {season} is ingested; using the season rules of {newest}.")
        return rules
    output = rounds[-1].get_output_rules(PEAK_WEEK, "pmf")
    offsets = tuple(offset for offset, day in enumerate(days) if output and day in output.ids.allowed)
    populations = tuple(map(config.listed_populations.get, LOCATIONS, rules.populations, strict=True))
    return replace(rules, populations=populations, peak_offsets=offsets or rules.peak_offsets)


def _parse_populations(text: str) -> dict[str, float]:
    rows = (row for row in csv.DictReader(text.splitlines()) if "location" in row)
    return {
        row["location"]: float(row["population"])
        for row in rows
        if row.get("population", "") not in ("", "NA")
    }


def _parse_validations(text: str) -> Validations:
    content = parse_yaml(text.encode(), Path(VALIDATIONS_FILE).name, HubResolver)
    return Validations(TypeAdapter(ValidationSections).validate_python(content))


# For each file, its field of `HubConfig` and its parser.
PARSERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    TASKS_FILE: ("tasks", TasksConfig.model_validate_json),
    SCHEMA_FILE: ("metadata_schema", TypeAdapter(dict[str, Any]).validate_json),
    LOCATIONS_FILE: ("listed_populations", _parse_populations),
    VALIDATIONS_FILE: ("validations", _parse_validations),
    ADMIN_FILE: ("admin", AdminConfig.model_validate_json),
}


def _add_file(config: HubConfig, path: str, text: str, error_prefix: str) -> HubConfig:
    field_name, parse = PARSERS[path]
    try:
        return replace(config, **{field_name: parse(text)})
    except TapestryError as error:
        raise TapestryError(f"{error_prefix}: {error}") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"])) or "top level"
        raise TapestryError(f"{error_prefix}: {Path(path).name}, {key}: {first_error['msg']}.") from None
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        raise TapestryError(f"{error_prefix}: cannot read {Path(path).name}: {error!r}.") from None
