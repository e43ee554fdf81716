"""Store values that have no release time, without changing the undated history that is already stored.

The first undated values of a signal, location and season are known from that season's end. A later ingest
that changes one, or adds a week after the season has ended, is a revision, known from its ingest time.
"""

from datetime import UTC, datetime

import numpy as np
import pandas as pd

from tapestry_assets.settings.domains import format_domain_option
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.store.database import open_releases
from tapestry_assets.store.writing import Transaction

REVISION_KIND = "undated revision"

_CLASSIFICATION_QUERY = f"""
    WITH stored AS (FROM statements WHERE released IS NULL OR kind = '{REVISION_KIND}'),
    cells AS (
        SELECT
            incoming.row,
            bool_or(stored.released IS NULL) AS has_history,
            bool_and(stored.value = incoming.value) AS is_consistent,
            arg_max(stored.value = incoming.value, stored.released) FILTER (stored.source = incoming.source)
                AS equals_own_revision,
            bool_or(stored.source = incoming.source AND stored.value = incoming.value) AS equals_own_value
        FROM incoming JOIN stored USING (signal, location, week_end)
        GROUP BY incoming.row
    ),
    closed_seasons AS (
        SELECT DISTINCT signal, location, season, true AS is_closed
        FROM stored JOIN calendar USING (week_end)
        WHERE released IS NULL AND season_ended <= $now AND source NOT IN $sources_of_command
    )
    SELECT CASE
        WHEN has_history IS NOT TRUE AND is_closed IS NULL THEN 'first'
        WHEN coalesce(equals_own_revision, equals_own_value) THEN 'stored'
        WHEN has_history AND is_consistent THEN 'copy'
        ELSE 'revision'
    END AS status
    FROM incoming
    JOIN calendar USING (week_end)
    LEFT JOIN cells USING (row)
    LEFT JOIN closed_seasons USING (signal, location, season)
    ORDER BY row
"""


def add_undated_revisions(
    transaction: Transaction, rows: pd.DataFrame, kind: str, summary: IngestSummary
) -> pd.DataFrame:
    """Store the undated `rows` that are revisions, and return the rows that remain to be stored."""
    is_undated = rows["released"].isna().to_numpy()
    statuses = np.full(len(rows), "dated", object)
    statuses[is_undated] = _classify_rows(transaction, rows[is_undated], kind)
    summary.existing_row_count += int((statuses == "stored").sum())
    if len(revisions := rows[statuses == "revision"]):
        transaction.add_releases(revisions.assign(released=pd.Timestamp.now(UTC)), REVISION_KIND)
        summary.added_row_count += len(revisions)
        summary.record_count(
            "dated",
            "rows at this ingest, because they revise stored undated history",
            len(revisions),
            "--released sets another time; to replace that history, "
            f"`tapestry undo{format_domain_option(transaction.home.domain)}` its source first",
        )
    return rows[(statuses != "stored") & (statuses != "revision")]


def add_settled_releases(transaction: Transaction, rows: pd.DataFrame, summary: IngestSummary) -> None:
    """Store a download's old weeks again with no release time, so that backtests can train on them.

    Revisions are skipped, because the download's dated rows already hold them.
    """
    rows = rows[rows["value"].notna()].drop(columns="edition", errors="ignore")
    rows = rows.assign(released=rows["released"].where(np.zeros(len(rows), bool)))
    if len(rows := rows[_classify_rows(transaction, rows, "download") == "first"]):
        transaction.add_releases(rows, "download")
        summary.record_count("kept", "rows as undated history too", len(rows))


def _classify_rows(transaction: Transaction, rows: pd.DataFrame, kind: str) -> np.ndarray:
    """Label each undated row.

    `first`: new history. `stored`: this source's current value. `copy`: equal to another source's history.
    `revision`: any other row.
    """
    if rows.empty:
        return np.array([], object)
    # History that is split across the files of one command counts as one first ingest.
    command_id = transaction.entry.command
    earlier_sources = {entry.source for entry in transaction.entries if entry.command != command_id}
    new_sources = [entry.source for entry in transaction.entries if entry.source not in earlier_sources]
    with open_releases(transaction.home, transaction.entries) as database:
        database.register("incoming", transaction.to_indexed_table(rows, kind))
        parameters = {"now": datetime.now(UTC), "sources_of_command": new_sources}
        return database.execute(_CLASSIFICATION_QUERY, parameters).df()["status"].to_numpy(object)
