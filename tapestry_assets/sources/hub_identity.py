"""Identify a clone as a built-in hub. Target names do not suffice, because other hubs reuse them."""

import json
import re
import shlex
from typing import Any, NamedTuple

from tapestry_assets.sources import hub_truth
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.sources.table_files import normalize_header
from tapestry_models.data.hubs import ADMIN_FILE, HUBS, TASKS_FILE, Hub
from tapestry_models.errors import TapestryError


class HubIdentity(NamedTuple):
    """The hub's `name` and its repository as `owner/name`. An empty field is one that is not stated."""

    title: str
    repository: str


IDENTITIES = {
    "flusight": HubIdentity("US CDC FluSight", "cdcepi/FluSight-forecast-hub"),
    "covid": HubIdentity("COVID-19 Forecast Hub", "CDCgov/covid19-forecast-hub"),
    "rsv": HubIdentity("RSV Forecast Hub", "CDCgov/rsv-forecast-hub"),
    "metrocast": HubIdentity("Flu MetroCast", "reichlab/flu-metrocast"),
    "respicast": HubIdentity(
        "European Syndromic Indicators Forecasting Hub", "european-modelling-hubs/syndromicDiseaseForecastHub"
    ),
}


# The descriptions of the built-in domains other than `cdc`, without `name` and `hub`.
BUILT_IN_DESCRIPTIONS: dict[str, dict[str, Any]] = {
    "metrocast": {
        "ensemble": "epiENGAGE-ensemble_mean",
        "baseline": "epiENGAGE-baseline",
        "deadline": {"offset_days": -3, "time": "20:00"},
        "horizon_offset_days": 0,
        "horizons": [0, 1, 2, 3],
        "target_data": {"files": ["target-data/latest-data.csv"]},
    },
    "respicast": {
        "ensemble": "respicast-hubEnsemble",
        "baseline": "respicast-quantileBaseline",
        "deadline": {"offset_days": 0, "time": "23:59"},
        "horizon_offset_days": -10,
        "horizons": [1, 2, 3, 4],
        "target_data": {
            "files": ["target-data/latest-ILI_incidence.csv", "target-data/latest-ARI_incidence.csv"]
        },
    },
}


def identify_hub(clone: HubClone, overrides: IngestOverrides) -> str:
    """Return the key of `IDENTITIES` that matches the hub's `admin.json`, or else files that only it has."""
    if (identity := read_identity(clone)) is None:
        names = [hub.name for hub in _find_hubs_by_files(clone)]
        cause = f"it has no readable {ADMIN_FILE}, and the files of {len(names)} of CDC's hubs"
    else:
        names = [name for name, expected in IDENTITIES.items() if _matches_identity(identity, expected)]
        cause = f"its {ADMIN_FILE} names {identity.title[:80]!r}, in repository {identity.repository[:80]!r}"
    if len(names) == 1:
        if overrides.hub and overrides.hub != names[0]:
            raise TapestryError(
                f"{clone.source} is the hub {names[0]}, which contradicts --hub {overrides.hub}."
            )
        return names[0]
    if overrides.apply_option("--hub") and overrides.hub:
        return overrides.hub
    raise TapestryError(
        f"{clone.source} is not the FluSight, COVID-19 or RSV hub, MetroCast or RespiCast: {cause}. Nothing "
        f"was stored. To describe it as a new domain, run `tapestry init {shlex.quote(clone.source)}`. "
        f"If it is a copy of one of those, pass --hub with one of {', '.join(IDENTITIES)}."
    )


def read_identity(clone: HubClone) -> HubIdentity | None:
    return parse_identity(clone.read_file(ADMIN_FILE)) if ADMIN_FILE in clone.blobs else None


def parse_repository_name(url: str) -> str:
    """Return the lower-case `owner/name` at the end of `url`."""
    return "/".join(re.split("[/:]", url.lower().rstrip("/").removesuffix(".git"))[-2:])


def parse_identity(content: bytes | str) -> HubIdentity | None:
    """Read any version of the hubverse schema, which has changed the repository's keys twice."""
    try:
        admin = json.loads(content)
        fields = admin.get("repository") or {}
        if isinstance(fields, str):
            fields = {"url": fields}
        path = "/".join(fields[key] for key in ("owner", "name", "repository") if key in fields)
        url = fields.get("url") or admin.get("repository_url") or path
        identity = HubIdentity(str(admin.get("name", "")), parse_repository_name(url))
    except ValueError, AttributeError, TypeError:
        return None
    return identity if any(identity) else None


def _matches_identity(identity: HubIdentity, expected: HubIdentity) -> bool:
    return all(
        not stated or normalize_header(stated) == normalize_header(value)
        for stated, value in zip(identity, expected, strict=True)
    )


def _find_hubs_by_files(clone: HubClone) -> list[Hub]:
    """Match the hubs' own target files and ensembles, or the time series of a copy that has no config."""
    hubs = [
        hub
        for hub in HUBS.values()
        if clone.blobs.keys() & hub_truth.VERSIONED_FILES[hub.name].keys()
        or any(path.startswith(f"model-output/{hub.ensemble}/") for path in clone.blobs)
    ]
    if hubs or TASKS_FILE in clone.blobs:
        return hubs
    return hub_truth.find_hubs_with_time_series(clone)
