"""Leaks that the partition mappings allow, or that the artifacts recorded."""

import pandas as pd

from tapestry_assets.audit.verdict import format_timestamp
from tapestry_assets.engine.lineage import Lineage
from tapestry_models.data.folds import get_stored_weeks


def find_mapping_leaks(lineage: Lineage) -> list[str]:
    return [
        f"{node}: its partition mappings reach season {season}, which the fold forbids."
        for node, reachable in lineage.reachable.items()
        for season in sorted(reachable - lineage.get_permitted_seasons(node))
    ]


def find_recorded_leaks(lineage: Lineage, has_cutoff: bool) -> list[str]:
    leaks, cutoff = [], lineage.fold.get_cutoff(lineage.graph.deadlines)
    last_week = lineage.graph.domain.get_week_end(
        get_stored_weeks(lineage.fold.training_seasons[-1])[-1]
    ).isoformat()
    for node, provenance in lineage.read_provenance().items():
        forbidden = sorted({*provenance.seasons} - lineage.get_permitted_seasons(node))
        leaks += [f"{node} read season {season}." for season in forbidden]
        if not lineage.graph.stages[node.asset].is_trained:
            continue
        if provenance.last_week and provenance.last_week > last_week:
            leaks.append(f"{node} read the week ending {provenance.last_week}.")
        if has_cutoff and provenance.last_release and pd.Timestamp(provenance.last_release) > cutoff:
            leaks.append(
                f"{node} read the release of {format_timestamp(provenance.last_release)}, after the cutoff."
            )
    return leaks
