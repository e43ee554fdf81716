"""Derive a `Domain` from a hub's description, configuration and newest target data."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from difflib import get_close_matches
from itertools import product
from statistics import mode

import pandas as pd

from tapestry_assets.settings.descriptions import HubDescription, HubTargetDescription
from tapestry_assets.sources import hub_calendar
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_config import (
    AdminFile,
    TargetTask,
    TaskColumns,
    filter_current_tasks,
    identify_columns,
    parse_admin_file,
    parse_target_tasks,
)
from tapestry_assets.sources.hub_forecasts import ForecastFile, list_forecast_files
from tapestry_assets.sources.hub_locations import describe_locations
from tapestry_assets.sources.hub_survey import TargetDataSurvey, survey_target_data
from tapestry_assets.sources.hub_tables import SINGLE_LOCATION
from tapestry_assets.sources.hub_targets import build_target
from tapestry_assets.sources.table_coverage import EARLIEST_FOLD
from tapestry_assets.sources.table_domain import check_series_count
from tapestry_models.data.domain import Covariate, Domain, Location, Target
from tapestry_models.data.hubs import ADMIN_FILE, TASKS_FILE, Hub
from tapestry_models.errors import TapestryError, build_unknown_name_error
from tapestry_models.weeks import get_season


@dataclass(frozen=True)
class DescribedHub:
    domain: Domain
    survey: TargetDataSurvey
    files: list[ForecastFile]
    follows_due_dates: bool  # Whether `submissions_due` usually ends on the day of the domain's deadline.
    notes: list[str]


def read_hub_files(clone: HubClone, source: str) -> tuple[AdminFile, list[TargetTask]]:
    if TASKS_FILE not in clone.blobs:
        raise TapestryError(f"hub: {source!r} has no {TASKS_FILE}, so it is not a hubverse hub.")
    admin = parse_admin_file(clone.read_file(ADMIN_FILE)) if ADMIN_FILE in clone.blobs else AdminFile()
    return admin, parse_target_tasks(clone.read_file(TASKS_FILE))


def describe_hub(clone: HubClone, description: HubDescription, stored: Domain | None) -> DescribedHub:
    """`stored` is the domain of an earlier ingest, whose locations, signals and units are kept."""
    admin, all_tasks = read_hub_files(clone, description.hub)
    tasks, levels, skip_causes = _select_tasks(all_tasks, description)
    current_tasks, files = filter_current_tasks(tasks), list_forecast_files(clone, admin.model_output_dir)
    columns = identify_columns(current_tasks)
    if not columns.horizon and not columns.date:
        raise TapestryError(f"{TASKS_FILE} has no task ID for the horizon or the target date.")

    # The data is first read with everything that any round lists, to see what it covers.
    broad_domain = Domain(
        description.name,
        locations=tuple(
            dict.fromkeys(location for task in tasks for location in _list_locations(task, columns))
        ),
        targets=tuple(dict.fromkeys(Target(task.signal, "rate") for task in tasks)),
        hubs=(_build_hub(description, tasks, columns),),
        deadlines=hub_calendar.build_deadlines(description, admin, current_tasks, files),
        horizons=hub_calendar.choose_horizons(description, current_tasks, columns.horizon),
        levels=levels,
        first_season=EARLIEST_FOLD,
        group_columns=columns.groups,
        horizon_offset_days=description.horizon_offset_days or 0,
    )
    survey = survey_target_data(clone, broad_domain, description.target_data)
    rows = survey.newest_rows

    signals = {*rows["signal"].unique(), *(stored.target_names if stored else ())}
    skip_causes |= {
        task.signal: "the target data has none of its values" for task in tasks if task.signal not in signals
    }
    tasks = [task for task in tasks if task.signal in signals]
    locations = _select_locations(tasks, columns, set(rows["location"].unique()), stored)
    keys = {location.key for location in locations}
    tasks = [
        task for task in tasks if any(location.key in keys for location in _list_locations(task, columns))
    ]
    targets = _build_targets(description, admin, tasks, columns, keys, survey.first_rows, stored)
    check_series_count(len(locations), len(targets))
    notes = [f"skipped the target {name!r}: {cause}" for name, cause in skip_causes.items()]

    codes = {location.code for location in locations}
    listed_codes = (code for task in all_tasks for code in task.get_values(columns.location) if code)
    hub = replace(
        _build_hub(description, tasks, columns),
        retired_locations=tuple(code for code in dict.fromkeys(listed_codes) if code not in codes),
    )
    domain = replace(
        broad_domain,
        locations=describe_locations(locations, clone, description.locations, notes),
        targets=targets,
        hubs=(hub,),
        covariates=_list_covariates(description, targets, stored),
        horizon_offset_days=hub_calendar.choose_horizon_offset(
            description, clone, files, broad_domain, rows["week_end"]
        ),
        has_release_history=stored.has_release_history if stored else survey.has_as_of or clone.has_history,
    )
    first_rounds = [
        domain.deadlines.get_coming_round(survey.first_rows["released"].min()),
        *(day for task in tasks for day in task.rounds),
    ]
    first_season = _choose_first_season(domain, min(first_rounds), rows["week_end"].min().date(), stored)
    domain = replace(domain, first_season=description.first_season or first_season)
    due_offset = hub_calendar.find_usual_due_offset(current_tasks)
    return DescribedHub(
        domain,
        replace(survey, reader=replace(survey.reader, domain=domain)),
        files,
        due_offset == domain.deadlines.offset_days,
        notes,
    )


def check_model_names(
    description: HubDescription, clone: HubClone, files: Sequence[ForecastFile], is_strict: bool
) -> list[str]:
    """Return a note for each named model that the hub lacks. If `is_strict`, a misspelt name raises."""
    models, notes = sorted({file.model for file in files}), []
    for key, name in (("ensemble", description.ensemble), ("baseline", description.baseline)):
        if name and name not in models:
            is_registered = any(path.startswith(f"model-metadata/{name}.") for path in clone.blobs)
            candidates = [
                model for model in models if model not in (description.ensemble, description.baseline)
            ]
            is_misspelt = get_close_matches(name, candidates, cutoff=0.8) or (
                key == "ensemble" and candidates
            )
            if is_strict and is_misspelt and not is_registered:
                raise TapestryError(f"{key}: {build_unknown_name_error('model', name, models)}")
            notes.append(f"Warning: the hub has no forecast file of its {key}, {name}.")
    return notes


def _select_tasks(
    all_tasks: Sequence[TargetTask], description: HubDescription
) -> tuple[list[TargetTask], tuple[float, ...], dict[str, str]]:
    """Return the forecastable tasks, their levels, and the cause for which each other target is skipped."""
    signals = list(dict.fromkeys(task.signal for task in all_tasks))
    for key, names in (
        ("targets", description.targets),
        ("target_data.targets", description.target_data.targets),
    ):
        if unknown := [name for name in names if name not in signals]:
            raise TapestryError(f"{key}: {build_unknown_name_error('target', unknown[0], signals)}")
    causes = {task.signal: cause for task in all_tasks if (cause := task.find_skip_cause())}
    if not (tasks := [task for task in all_tasks if not task.find_skip_cause()]):
        listing = (
            "; ".join(f"{name!r}: {cause}" for name, cause in causes.items()) or "it has no target_metadata"
        )
        raise TapestryError(f"no target in {TASKS_FILE} can be forecast: {listing}.")
    levels = description.levels or mode(task.levels for task in filter_current_tasks(tasks))
    newest_tasks = {task.signal: task for task in reversed(tasks)}
    if not description.levels:
        others = {signal for signal, task in newest_tasks.items() if task.levels != levels}
        causes |= dict.fromkeys(sorted(others), "its quantile levels differ from those of the other targets")
        tasks = [task for task in tasks if task.signal not in others]
    return (
        tasks,
        levels,
        {name: causes[name] for name in causes if all(task.signal != name for task in tasks)},
    )


def _build_hub(description: HubDescription, tasks: Sequence[TargetTask], columns: TaskColumns) -> Hub:
    newest_tasks: dict[str, TargetTask] = {}
    for task in tasks:
        newest_tasks.setdefault(task.signal, task)
    return Hub(
        description.name,
        {signal: task.metadata.target_id for signal, task in newest_tasks.items()},
        description.ensemble or "",
        description.baseline or "",
        round_column=columns.round,
        horizon_column=columns.horizon,
        date_column=columns.date,
        location_column=columns.location,
        target_keys={signal: task.keys for signal, task in newest_tasks.items()},
    )


def _list_locations(task: TargetTask, columns: TaskColumns) -> list[Location]:
    combinations = product(*map(task.get_values, (columns.location, *columns.groups)))
    return [Location(code or SINGLE_LOCATION, groups=tuple(groups)) for code, *groups in combinations]


def _select_locations(
    tasks: Sequence[TargetTask], columns: TaskColumns, keys_with_data: set[str], stored: Domain | None
) -> list[Location]:
    """Return the locations of the latest season, and earlier ones that still have data or are stored.

    Stored ones keep their relative order, on which a fit's random draws depend.
    """
    current = [
        location for task in filter_current_tasks(tasks) for location in _list_locations(task, columns)
    ]
    earlier = [
        location
        for task in tasks
        for location in _list_locations(task, columns)
        if location.key in keys_with_data
    ]
    kept = stored.locations if stored and stored.group_columns == columns.groups else ()
    stored_locations = dict.fromkeys(Location(location.code, groups=location.groups) for location in kept)
    stored_order = iter(stored_locations)
    return [
        next(stored_order) if location in stored_locations else location
        for location in dict.fromkeys([*current, *earlier, *stored_locations])
    ]


def _build_targets(
    description: HubDescription,
    admin: AdminFile,
    tasks: Sequence[TargetTask],
    columns: TaskColumns,
    domain_keys: set[str],
    rows: pd.DataFrame,
    stored: Domain | None,
) -> tuple[Target, ...]:
    """A target keeps the `stored` locations that tasks.json has dropped, since past rounds had them."""
    tasks_by_signal = defaultdict(list)
    for task in tasks:
        tasks_by_signal[task.signal].append(task)
    targets = []
    for signal, signal_tasks in tasks_by_signal.items():
        settings = description.targets.get(signal, HubTargetDescription())
        listed_keys = [location.key for task in signal_tasks for location in _list_locations(task, columns)]
        if stored and signal in stored.target_names:
            stored_target = stored.get_target(signal)
            settings = settings.model_copy(update={"unit": settings.unit or stored_target.unit})
            listed_keys += stored_target.locations or stored.location_keys
        values = rows.loc[rows["signal"] == signal, "value"].to_numpy()
        keys = tuple(key for key in dict.fromkeys(listed_keys) if key in domain_keys)
        target = build_target(signal_tasks[0], values, settings, admin.name)
        targets.append(replace(target, locations=None if len(keys) == len(domain_keys) else keys))
    return tuple(targets)


def _list_covariates(
    description: HubDescription, targets: Sequence[Target], stored: Domain | None
) -> tuple[Covariate, ...]:
    """A stored target that the hub has removed stays as a covariate."""
    names = {target.name for target in targets}
    if clashes := sorted(names & description.covariates.keys()):
        raise TapestryError(f"covariates: {clashes[0]!r} is also a target.")
    signals: list[Target | Covariate] = [*stored.targets, *stored.covariates] if stored else []
    units = {signal.name: signal.unit for signal in signals if signal.name not in names}
    units |= {name: covariate.unit for name, covariate in description.covariates.items()}
    return tuple(Covariate(name, unit) for name, unit in units.items())


def _choose_first_season(domain: Domain, first_round: date, first_week: date, stored: Domain | None) -> str:
    season = max(domain.get_round_season(first_round), get_season(first_week), EARLIEST_FOLD)
    return min(season, stored.first_season) if stored else season
