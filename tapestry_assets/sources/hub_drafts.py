"""Draft the description of a hub, and list what was assumed."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from tapestry_assets.settings.descriptions import GIT_URL, HubDescription, suggest_domain_name
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.yaml_files import format_yaml
from tapestry_assets.sources.clones import URL_CREDENTIALS, open_hub_clone
from tapestry_assets.sources.hub_calendar import PLAUSIBLE_DUE_OFFSETS, find_usual_due_offset
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_config import filter_current_tasks
from tapestry_assets.sources.hub_domain import DescribedHub, describe_hub, read_hub_files
from tapestry_assets.sources.hub_forecasts import ForecastFile, list_forecast_files
from tapestry_assets.sources.hub_identity import BUILT_IN_DESCRIPTIONS, identify_hub
from tapestry_assets.sources.hub_target_data import find_standard_paths
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_models.errors import TapestryError

MAX_CANDIDATE_FILES = 20


def draft_hub_description(source: str, output_directory: Path) -> tuple[str, list[str]]:
    """Return YAML text for the hub at `source`, to be saved in `output_directory`, and its assumptions."""
    is_url = bool(GIT_URL.match(source))
    hub = source if is_url else os.path.relpath(Path(source).resolve(), output_directory.resolve())
    content: dict[str, Any] = {
        "name": _choose_name(source if is_url else Path(source).resolve().name),
        "hub": hub,
    }
    with (
        TemporaryDirectory() as directory,
        open_hub_clone(Home(Path(directory)), source, URL_CREDENTIALS.sub("", source), True) as clone,
    ):
        assumptions = _add_guesses(content, clone)
        try:
            described = describe_hub(clone, HubDescription(**content), None)
        except TapestryError as error:
            return format_yaml(content), [*assumptions, f"The draft needs an edit before ingest: {error}"]
        domain = described.domain
        # Skip the horizons whose week ended a week or more before the deadline, as their data is public.
        first_horizon = (domain.deadlines.offset_days - domain.horizon_offset_days) // 7
        if first_horizon > domain.horizons[0]:
            with suppress(TapestryError):
                horizons = [first_horizon + index for index in range(len(domain.horizons))]
                described = describe_hub(clone, HubDescription(**content | {"horizons": horizons}), None)
    domain = described.domain
    content |= {
        "horizon_offset_days": domain.horizon_offset_days,
        "horizons": list(domain.horizons),
        "targets": {
            target.name: {"unit": target.unit} | ({"pathogen": target.pathogen} if target.pathogen else {})
            for target in domain.targets
        },
    }
    return format_yaml(content), [*assumptions, *_describe_derived_settings(described)]


def _choose_name(text: str) -> str:
    words = re.findall(r"[a-z0-9]+", PurePosixPath(text).name.lower().removesuffix(".git"))
    return suggest_domain_name(
        (word for word in words if word not in ("forecast", "forecasting", "hub", "main")), "hub"
    )


def _add_guesses(content: dict[str, Any], clone: HubClone) -> list[str]:
    """Add the keys that `hub-config/` does not state to `content`, and return a sentence on each."""
    with suppress(TapestryError, KeyError):
        name = identify_hub(clone, IngestOverrides())
        content |= {"name": name, **BUILT_IN_DESCRIPTIONS[name]}
        return [f"This hub is built in as {name}: `tapestry ingest` takes its clone without a description."]
    admin, tasks = read_hub_files(clone, content["hub"])
    files, assumptions = list_forecast_files(clone, admin.model_output_dir), []
    for key in ("ensemble", "baseline"):
        if model := _choose_model(files, key):
            content[key] = model
            assumptions.append(f"{key}: {model} is the hub's own {key}, judging by its name.")
        elif key == "ensemble":
            assumptions.append(
                "ensemble: no model has that word in its name, so scores are relative to `baseline`."
            )
    due_offset = find_usual_due_offset(filter_current_tasks(tasks))
    is_plausible = due_offset is not None and due_offset in PLAUSIBLE_DUE_OFFSETS
    content["deadline"] = {"offset_days": due_offset if is_plausible else -3, "time": "23:59"}
    origin = "the end of submissions_due" if is_plausible else "a guess, as submissions_due is implausible"
    assumptions.append(
        f"deadline: 23:59 on day {content['deadline']['offset_days']:+} from the round's date ({origin}). "
        "Check it against the hub's README: a later deadline than the real one makes backtests optimistic."
    )
    if not admin.timezone:
        content["timezone"] = "UTC"
        assumptions.append("timezone: UTC, because the hub states none.")
    if not any("time-series" in path for path in find_standard_paths(clone)) and (
        paths := _choose_data_files(content, clone)
    ):
        content["target_data"] = {"files": paths}
    return assumptions


def _choose_model(files: Sequence[ForecastFile], word: str) -> str | None:
    """Prefer a model of the hub's own team, then the one with the most files."""
    counts = Counter(file.model for file in files if word in file.model.lower())
    return max(counts, key=lambda model: ("hub" in model.lower(), counts[model]), default=None)


def _choose_data_files(content: dict[str, Any], clone: HubClone) -> list[str]:
    """Return a file for each target: the first that has it, by depth and then with "latest" in its name."""
    candidates = [path for path in clone.blobs if re.fullmatch(r"target-data/.*\.(csv|parquet)", path)]
    candidates.sort(key=lambda path: (path.count("/"), "latest" not in path, "oracle" in path))
    paths: list[str] = []
    signals: set[str] = set()
    for path in candidates[:MAX_CANDIDATE_FILES]:
        with suppress(TapestryError):
            described = describe_hub(clone, HubDescription(**content, target_data={"files": [path]}), None)
            if not signals.issuperset(described.domain.target_names):
                paths.append(path)
                signals.update(described.domain.target_names)
    return paths or candidates[:1]


def _describe_derived_settings(described: DescribedHub) -> Iterator[str]:
    domain, paths = described.domain, list(described.survey.blobs)
    files = ", ".join(paths[:3]) + (", ..." if len(paths) > 3 else "")
    if described.survey.has_as_of:
        yield f"target_data: {files}; each as_of is the time at which its rows became public."
    elif domain.has_release_history:
        yield f"target_data: {files}; each commit is a release."
    else:
        yield f"target_data: {files} has no history: each ingest is a release; backtests are optimistic."
    yield (
        f"horizons: {list(domain.horizons)} are scored. Rounds are named by a "
        f"{domain.get_reference_date(0):%A}, and horizon 0's week ends on day "
        f"{domain.horizon_offset_days:+} from it, in {domain.timezone}."
    )
    for target in domain.targets:
        yield f"targets: {target.name!r} is a {target.unit}, of pathogen {target.pathogen or 'unknown'}."
    if domain.group_columns:
        yield f"Each value of {', '.join(domain.group_columns)} is forecast as a group of its location."
    yield from described.notes
