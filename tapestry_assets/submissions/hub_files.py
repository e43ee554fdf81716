"""One hub's rules for a round, and its validated files."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from tapestry_assets.settings.team import Team
from tapestry_assets.submissions import delivery
from tapestry_assets.submissions.hub_config import HubConfig
from tapestry_assets.submissions.metadata_checks import find_metadata_violations
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import Hub
from tapestry_models.errors import TapestryError
from tapestry_models.hub.configured_checks import CheckArguments, get_built_in_checks
from tapestry_models.hub.hub_columns import to_hub_columns
from tapestry_models.hub.output_checks import Violation
from tapestry_models.hub.round_forecast import RoundForecast
from tapestry_models.hub.rules import RoundRules, build_default_rules, build_local_rules
from tapestry_models.hub.tables import build_submission_rows, clip_to_bounds
from tapestry_models.hub.validation import find_violations
from tapestry_models.notes import add_note

MAX_LISTED_VIOLATIONS = 20


class InvalidSubmissionError(TapestryError):
    """A file would fail its hub's checks."""


@dataclass(frozen=True)
class HubRound:
    domain: Domain
    hub: Hub
    reference: date
    config: HubConfig
    rules: RoundRules
    checks: list[CheckArguments]

    def add_required_series(self, is_submitted: np.ndarray) -> np.ndarray:
        """Return the mask `[target, location]` with the locations and groups that the hub requires too."""
        is_submitted, columns = is_submitted.copy(), (self.hub.location_column, *self.domain.group_columns)
        cells = np.array([(location.code, *location.groups) for location in self.domain.locations]).T
        for signal, target in self.hub.targets.items():
            mask = is_submitted[self.domain.target_names.index(signal)]
            for task in self.rules.list_target_tasks(target):
                required = [task.task_ids[name].required if name in task.task_ids else [] for name in columns]
                conditions = [
                    np.isin(values, names or values[mask])
                    for values, names in zip(cells, required, strict=True)
                ]
                mask |= np.all(conditions, axis=0) & any(required)
        return is_submitted

    def build_submission(self, forecast: RoundForecast, model: str) -> tuple[pd.DataFrame, delivery.Files]:
        """Return the rows in their internal columns, and their file. With no rows there is no file."""
        rows = build_submission_rows(self.hub, forecast, self.rules)
        if rows.empty:
            return rows, {}
        populations = self.config.populations
        rows = clip_to_bounds(rows, self.checks, populations)
        table = to_hub_columns(rows, self.domain, self.reference, self.rules)
        violations = find_violations(
            table, str(self.reference), self.rules, populations, self.checks, self.domain.horizon_offset_days
        )
        _raise_violations(self.hub, violations)
        return rows, delivery.build_submission_file(self.hub, model, self.reference, table)


def resolve_hub_round(domain: Domain, hub: Hub, config: HubConfig, reference: date) -> HubRound:
    if config.validations is None:
        checks = get_built_in_checks(hub, domain.get_round_season(reference))
    else:
        checks = config.validations.parse_checks(str(reference))
    return HubRound(domain, hub, reference, config, _resolve_rules(domain, hub, config, reference), checks)


def _resolve_rules(domain: Domain, hub: Hub, config: HubConfig, reference: date) -> RoundRules:
    if hub.is_local:
        return build_local_rules(domain, reference)
    if config.tasks and (rules := config.tasks.get_round_rules(str(reference))):
        return rules
    problem = (
        f"The {hub.name} hub's tasks.json {'does not list this round' if config.tasks else 'is unavailable'}"
    )
    if domain.is_cdc:
        add_note(f"{problem}, so the file was checked against the built-in rules.")
        return build_default_rules(hub, reference)
    if config.tasks is None:
        raise TapestryError(f"{problem}, so its columns are unknown. Ingest a version that has one.")
    add_note(f"{problem}, so the file follows the rules of the nearest listed round.")
    return config.tasks.extend_to_round(domain, reference)


def build_metadata_file(hub: Hub, config: HubConfig, team: Team, recipe: str) -> delivery.Files:
    """Return the model's validated metadata, unless there is no hub or `team` lacks a required key."""
    if hub.is_local:
        return {}
    if missing_keys := team.list_missing_keys(hub, config.metadata_schema):
        add_note(f"Writing as {team.model_id}, without metadata: set {', '.join(missing_keys)} in team.yaml.")
        return {}
    metadata = team.build_metadata(hub, recipe, config.metadata_schema)
    if config.metadata_schema is not None:
        _raise_violations(hub, find_metadata_violations(metadata, team.model_id, config.metadata_schema))
    return delivery.build_metadata_file(hub, team.model_id, metadata)


def _raise_violations(hub: Hub, violations: list[Violation]) -> None:
    if violations:
        listed = "\n  ".join(map(str, violations[:MAX_LISTED_VIOLATIONS]))
        raise InvalidSubmissionError(
            f"Nothing was written: the {hub.name} hub's files have {len(violations)} violation(s)."
            f"\n  {listed}"
        )
