"""Derive a described hub's rounds, deadlines and horizons. The description's own values take precedence."""

from calendar import day_name
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from statistics import mode
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from tapestry_assets.settings.descriptions import END_OF_DAY, DeadlineRule, HubDescription, parse_timezone
from tapestry_assets.sources.forecast_files import build_output_layout, parse_model_output
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_config import AdminFile, TargetTask
from tapestry_assets.sources.hub_forecasts import ForecastFile
from tapestry_assets.sources.hub_tables import add_constant_columns
from tapestry_assets.sources.table_files import parse_table
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import ADMIN_FILE, TASKS_FILE
from tapestry_models.errors import TapestryError
from tapestry_models.signals import HORIZONS

# Hubs that do not enforce their deadline let `submissions_due` end months after the round.
PLAUSIBLE_DUE_OFFSETS = range(-14, 7)
SAMPLE_FILE_COUNT = 3


def find_usual_due_offset(tasks: Sequence[TargetTask]) -> int | None:
    """Return the most common number of days from a round to the end of its `submissions_due`."""
    offsets = [
        (task.window.get_end_date(day) - day).days for task in tasks if task.window for day in task.rounds
    ]
    return mode(offsets) if offsets else None


def build_deadlines(
    description: HubDescription, admin: AdminFile, tasks: Sequence[TargetTask], files: Sequence[ForecastFile]
) -> Deadlines:
    rounds = [day for task in tasks for day in task.rounds] or [file.round for file in files]
    if not rounds:
        raise TapestryError(f"{TASKS_FILE} lists no round that is named by a date.")
    rule, due_offset = description.deadline, find_usual_due_offset(tasks)
    if rule is None and due_offset is not None and due_offset in PLAUSIBLE_DUE_OFFSETS:
        rule = DeadlineRule(offset_days=due_offset, time=END_OF_DAY)
    if rule is None:
        raise TapestryError(
            f"deadline: this key is required, because submissions_due in {TASKS_FILE} does not give a "
            f'plausible one (end: {due_offset}). An example is {{offset_days: -3, time: "23:00"}}.'
        )
    if not (zone_name := description.timezone or admin.timezone):
        raise TapestryError(f"timezone: this key is required, because {ADMIN_FILE} states none.")
    try:
        zone = ZoneInfo("UTC") if zone_name in ("Etc/UTC", "GMT") else parse_timezone(zone_name)
    except TapestryError as error:
        raise TapestryError(f"timezone: set this key, because {ADMIN_FILE} is not usable. {error}") from None
    return Deadlines(rule.offset_days, rule.time, zone, reference_weekday=mode(map(date.weekday, rounds)))


def choose_horizons(description: HubDescription, tasks: Sequence[TargetTask], column: str) -> tuple[int, ...]:
    """The default is 0 to 3, shifted to what the hub accepts and extended to what it requires."""
    if not column:
        return description.horizons or HORIZONS
    rules = [task.task_ids[column] for task in tasks if column in task.task_ids]
    try:
        allowed = {int(float(name)) for rule in rules for name in rule.allowed if name}
        required = {int(float(name)) for rule in rules for name in rule.required}
    except ValueError as error:
        raise TapestryError(f"{TASKS_FILE} has an invalid {column}: {error}.") from None
    horizons = description.horizons
    if horizons is None:
        first = min((horizon for horizon in required or allowed if horizon >= 0), default=0)
        first = 0 if allowed >= set(HORIZONS) >= required else first
        candidates = range(first, max([first + len(HORIZONS) - 1, *required]) + 1)
        horizons = tuple(horizon for horizon in candidates if allowed >= set(range(first, horizon + 1)))
    if not horizons or not allowed.issuperset(horizons):
        raise TapestryError(f"horizons: invalid value {list(horizons)}: the hub accepts {sorted(allowed)}.")
    return horizons


def choose_horizon_offset(
    description: HubDescription,
    clone: HubClone,
    files: Sequence[ForecastFile],
    domain: Domain,
    week_ends: pd.Series,
) -> int:
    """Return `horizon_offset_days`, checked against the hub's forecasts and the data's `week_ends`."""
    stated, observed = description.horizon_offset_days, _observe_offset(clone, files, domain)
    if None not in (stated, observed) and stated != observed:
        raise TapestryError(
            f"horizon_offset_days: invalid value {stated}: in the hub's forecast files, horizon 0 ends "
            f"{observed} days from the date that names a round."
        )
    weekday = int(week_ends.dt.weekday.mode().iloc[0])
    aligned = -((domain.deadlines.reference_weekday - weekday) % 7)
    default = 0 if domain.hubs[0].horizon_column else aligned
    offset = next(value for value in (stated, observed, default) if value is not None)
    if (offset - aligned) % 7:
        raise TapestryError(
            f"horizon_offset_days: invalid value {offset}: rounds are named by a "
            f"{day_name[domain.deadlines.reference_weekday]} and the target data's weeks end on a "
            f"{day_name[weekday]}, so expected {aligned - 7}, {aligned} or {aligned + 7}. If the data is "
            "dated by another day of its weeks, set target_data.date_offset_days."
        )
    return offset


def _observe_offset(clone: HubClone, files: Sequence[ForecastFile], domain: Domain) -> int | None:
    """Return the most common offset in the newest forecast files, preferring those of the ensemble."""
    hub, offsets = domain.hubs[0], []
    if not hub.horizon_column or not hub.date_column:
        return None
    for file in sorted(files, key=lambda file: (file.model == hub.ensemble, file.round))[-SAMPLE_FILE_COUNT:]:
        with suppress(TapestryError):  # An unreadable file is reported when it is ingested.
            table = parse_table(file.path, clone.read_file(file.path), build_output_layout(domain))
            rows = parse_model_output(
                add_constant_columns(table, {} if hub.round_column else {"reference_date": str(file.round)}),
                domain,
            )
            rows = rows[rows["target"].isin([name.lower() for name in hub.targets.values()])]
            days = (rows["target_end_date"] - rows["reference_date"]).dt.days - 7 * rows["horizon"]
            offsets += days[np.isfinite(days)].astype(int).tolist()
    return mode(offsets) if offsets else None
