"""Store a built round as an edition, with its review page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tapestry_assets.settings.home import Home
from tapestry_assets.submissions.delivery import get_page_path
from tapestry_assets.submissions.editions import Edition, store_edition
from tapestry_assets.submissions.records import EditionRecord
from tapestry_assets.submissions.review.page import render_review_page
from tapestry_assets.submissions.round import BuiltRound, find_round_anomalies, load_previous_round
from tapestry_assets.submissions.round_content import RoundContent
from tapestry_assets.submissions.scorecard import Scorecard
from tapestry_assets.submissions.sent import read_sent_files
from tapestry_models.errors import TapestryError
from tapestry_models.hub.anomalies import Anomaly
from tapestry_models.hub.anomaly_groups import format_warnings, group_anomalies
from tapestry_models.notes import collect_notes


class StoredRound(NamedTuple):
    edition: Edition
    paths: list[Path]  # Relative to the edition's directory.
    warnings: list[str]
    notes: list[str]


def store_round(
    home: Home,
    built: BuiltRound,
    record: EditionRecord,
    stale_warnings: Sequence[Anomaly],
    earlier_notes: Sequence[str],
    scorecard: Mapping[str, Any] | None,
) -> StoredRound:
    """A rerun that gives the same hub files replaces only the page of their edition."""
    domain, reference, plan = built.view.domain, built.view.reference_date, record.plan
    if not built.files:
        raise TapestryError(" ".join([f"Round {reference} has nothing to submit.", *built.notes]))
    with collect_notes() as page_notes:
        anomalies = find_round_anomalies(home, built, stale_warnings)
        previous = load_previous_round(home, domain, reference, plan.team.model_id)
    notes = list(dict.fromkeys([*earlier_notes, *built.notes, *page_notes]))
    with collect_notes() as edition_notes:
        edition = store_edition(home, reference, built.files, record, built.build_quantile_table())
    card = Scorecard.from_dict(scorecard) if scorecard and scorecard["summary"] else None
    content = RoundContent(
        f"{plan.team.model_id}, round {reference}: {plan.recipe}, seed {plan.seed}",
        built.view,
        built.forecast,
        built.tables,
        built.signals,
        anomalies,
        notes,
        plan.decisions,
        edition.number,
        read_sent_files(home, reference),
        previous,
        card,
    )
    edition.write_page(render_review_page(content), domain.name)
    warnings = format_warnings(group_anomalies(anomalies, domain))
    return StoredRound(
        edition, [*built.files, get_page_path(reference, domain.name)], warnings, notes + edition_notes
    )
