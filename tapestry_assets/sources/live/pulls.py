"""Store a pull of a table that has only current values and no version history."""

import hashlib
from datetime import date

import numpy as np
import pandas as pd

from tapestry_assets.settings.home import Home
from tapestry_assets.sources.releases import validate_releases
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.undated import add_settled_releases
from tapestry_assets.store.database import open_releases, to_frame
from tapestry_assets.store.writing import Transaction, open_transaction
from tapestry_models.errors import TapestryError

CELL_KEY = ["signal", "location", "week_end"]

# Rows whose value differs from this source's latest stored value.
_CHANGED_ROWS_QUERY = """
    SELECT row FROM pull
    LEFT JOIN (
        SELECT signal, location, week_end, arg_max_null(value, standing) AS value
        FROM statements WHERE source = ? GROUP BY ALL
    ) AS own USING (signal, location, week_end)
    WHERE pull.value IS DISTINCT FROM own.value
"""


def store_pull(
    home: Home,
    command_id: str,
    source: str,
    rows: pd.DataFrame,
    last_settled_week: date,
    summary: IngestSummary,
) -> None:
    """Store the changed `rows`. Weeks up to `last_settled_week` are also stored as undated history."""
    rows = validate_releases(rows, summary)
    if not rows["value"].notna().any():
        raise TapestryError("the response has no valid value.")
    newest_weeks = rows.dropna(subset="value").groupby("signal", observed=True)["week_end"].max()
    summary.newest_weeks = {str(signal): week.date() for signal, week in newest_weeks.items()}
    hashes = pd.util.hash_pandas_object(rows[[*CELL_KEY, "value"]], index=False).sort_values()
    content_hash = hashlib.sha256(hashes.to_numpy().tobytes()).hexdigest()
    with open_transaction(home, source, command_id) as transaction:
        if transaction.get_seen_versions().get(summary.source) != content_hash:
            _add_changes(transaction, rows, summary)
            add_settled_releases(
                transaction, rows[rows["week_end"] <= pd.Timestamp(last_settled_week)], summary
            )
            transaction.entry.seen[summary.source] = content_hash


def _add_changes(transaction: Transaction, rows: pd.DataFrame, summary: IngestSummary) -> None:
    pull = transaction.to_indexed_table(rows, "download")
    with open_releases(transaction.home, transaction.entries) as database:
        database.register("pull", pull)
        changed_indices = to_frame(database.sql(_CHANGED_ROWS_QUERY, params=[transaction.entry.source]))[
            "row"
        ]
    summary.added_row_count += len(changed_indices)
    summary.existing_row_count += len(rows) - len(changed_indices)
    if len(changed_indices):
        transaction.add_releases(rows, "download", np.isin(np.arange(len(rows)), changed_indices))
