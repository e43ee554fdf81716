"""One round, from a fitted recipe and a team's decisions to validated files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from tapestry_assets.settings.home import Home
from tapestry_assets.sources.live.status import find_source_warnings
from tapestry_assets.submissions import delivery
from tapestry_assets.submissions.editions import SUBMITTED, Edition, find_newest_edition
from tapestry_assets.submissions.hub_config import load_season_rules, read_ingested_config
from tapestry_assets.submissions.hub_files import build_metadata_file, resolve_hub_round
from tapestry_assets.submissions.late_releases import describe_late_release
from tapestry_assets.submissions.records import RoundPlan
from tapestry_assets.submissions.round_content import PreviousRound
from tapestry_assets.submissions.sent import read_sent_files, read_sent_quantiles
from tapestry_models.data.domain import Domain
from tapestry_models.data.views import View
from tapestry_models.errors import TapestryError
from tapestry_models.hub.anomalies import Anomaly, find_anomalies
from tapestry_models.hub.decided_round import DecidedRound, ModelLoader
from tapestry_models.hub.decisions import Exclusion, Mask
from tapestry_models.hub.quantile_tables import extract_quantiles, to_quantile_array, to_quantile_table
from tapestry_models.hub.round_forecast import RoundForecast, select_submitted_locations
from tapestry_models.notes import add_note, collect_notes


@dataclass(frozen=True)
class BuiltRound:
    files: delivery.Files
    excluded_paths: list[Path]  # The files of the hubs that a decision leaves with none.
    tables: dict[str, pd.DataFrame]  # By hub, in the internal columns.
    view: View
    forecast: RoundForecast
    decided: DecidedRound
    notes: Sequence[str] = ()

    @property
    def signals(self) -> list[str]:
        """The weekly targets in the files."""
        hubs = [hub for hub in self.view.domain.hubs if hub.name in self.tables]
        targets = {hub: set(self.tables[hub.name]["target"].unique()) for hub in hubs}
        return [signal for hub in hubs for signal, target in hub.targets.items() if target in targets[hub]]

    def build_quantile_table(self) -> pd.DataFrame:
        """Return what `Edition.read_quantiles` will."""
        domain = self.view.domain
        submitted = np.fmax.reduce([extract_quantiles(rows, domain) for rows in self.tables.values()])
        return pd.concat(
            to_quantile_table(quantiles, self.view.reference_date, domain).assign(decision=decision)
            for decision, quantiles in {
                SUBMITTED: submitted,
                **self.decided.compute_counterfactuals(),
            }.items()
        )


def build_round(home: Home, plan: RoundPlan, published: View, load_model: ModelLoader) -> BuiltRound:
    """Forecast a round, and validate its files. `published` is its view without the team's masks."""
    with collect_notes() as notes:
        return replace(_build_round(home, plan, published, load_model), notes=notes)


def _build_round(home: Home, plan: RoundPlan, published: View, load_model: ModelLoader) -> BuiltRound:
    domain, reference, model = published.domain, published.reference_date, plan.team.model_id
    hub_rounds = [
        resolve_hub_round(domain, hub, read_ingested_config(home, hub.name), reference)
        for hub in domain.hubs
        if hub.targets.keys() & plan.signals
    ]
    is_expected = select_submitted_locations(published)
    for hub_round in hub_rounds:
        is_expected = hub_round.add_required_series(is_expected)
    decided = DecidedRound(load_model, plan.recipe, published, plan.signals, is_expected, plan.decisions)
    season_rules = load_season_rules(home, domain.get_round_season(reference)) if domain.is_cdc else None
    view, forecast = decided.build_forecast(season_rules)
    files: delivery.Files = {}
    tables, excluded_paths = {}, []
    excluded = {
        signal
        for item in plan.decisions
        if isinstance(item, Exclusion)
        for signal in item.signals or plan.signals
    }
    for hub_round in hub_rounds:
        hub = hub_round.hub
        rows, submission = hub_round.build_submission(forecast, model)
        if submission:
            tables[hub.name] = rows
            files |= submission | build_metadata_file(hub, hub_round.config, plan.team, plan.recipe)
            continue
        add_note(f"The {hub.name} hub gets no file, because none of its targets is left.")
        if hub.targets.keys() & excluded:
            excluded_paths.append(delivery.get_submission_path(hub, model, reference))
    return BuiltRound(files, excluded_paths, tables, view, forecast, decided)


def find_round_anomalies(home: Home, built: BuiltRound, stale_warnings: Sequence[Anomaly]) -> list[Anomaly]:
    view, published, domain, signals = built.view, built.decided.published, built.view.domain, built.signals
    warned_signals = {warning.signal for warning in stale_warnings}
    # Their warnings would describe a file that the recipe does not write.
    unwritten = {
        signal for signal in built.decided.signals if domain.get_hub(signal).name not in built.tables
    }
    late_releases = [
        Anomaly(signal, None, message)
        for signal in signals
        if signal not in warned_signals and (message := describe_late_release(home, published, signal))
    ]
    deadline = domain.deadlines.get_deadline(view.reference_date)
    masks = [decision for decision in built.decided.decisions if isinstance(decision, Mask)]
    return [
        *(warning for warning in stale_warnings if warning.signal not in unwritten),
        *late_releases,
        *(find_source_warnings(home, deadline) if domain.is_cdc else ()),
        *find_anomalies(view, built.forecast, signals, masks),
    ]


def load_previous_round(home: Home, domain: Domain, reference: date, model: str) -> PreviousRound | None:
    """Return what `model` sent in the round before `reference`, or else that round's newest edition."""
    previous = reference - timedelta(weeks=1)
    try:
        files = [file for file in read_sent_files(home, previous) if file.model == model]
        newest = find_newest_edition(home, previous)
        if files:
            editions = list(dict.fromkeys(file.open_edition(home) for file in files))
            table, status = read_sent_quantiles(home, files), "as sent"
        elif newest and model in dict(newest.list_submissions()).values():
            editions, table, status = [newest], newest.read_quantiles(), "not marked as sent"
        else:
            return None
    except (TapestryError, OSError) as error:
        add_note(f"Cannot read the previous round's stored files: {error}")
        return None
    source = " and ".join(_describe_edition(edition, domain) for edition in editions)
    quantiles = to_quantile_array(table[table["decision"] == SUBMITTED], domain)
    return PreviousRound(quantiles, f"{source}, {status}")


def _describe_edition(edition: Edition, domain: Domain) -> str:
    is_late = edition.made_at > domain.deadlines.get_deadline(edition.reference)
    return edition.describe() + (", made after its deadline" if is_late else "")
