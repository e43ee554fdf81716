"""Store a table that has no release times as a release at its ingest time."""

import pandas as pd

from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.store.database import open_releases
from tapestry_assets.store.writing import Transaction

SNAPSHOT_KIND = "snapshot"

# A row is compared with its own source's newest value. An empty one is new only if it withdraws a value.
_NEW_ROWS_QUERY = """
    WITH own AS (
        SELECT signal, location, week_end, arg_max_null(value, standing) AS value, true AS is_stored
        FROM statements WHERE source = $source GROUP BY ALL
    )
    SELECT incoming.row
    FROM incoming
    LEFT JOIN own USING (signal, location, week_end)
    LEFT JOIN stored_latest AS latest USING (signal, location, week_end)
    WHERE if(
        own.is_stored,
        own.value IS DISTINCT FROM incoming.value,
        coalesce(incoming.value, latest.value) IS NOT NULL
    )
    ORDER BY row
"""


def select_snapshot_changes(
    transaction: Transaction, rows: pd.DataFrame, summary: IngestSummary
) -> pd.DataFrame:
    """Return the `rows` that differ from the earlier versions of their file."""
    with open_releases(transaction.home, transaction.entries) as database:
        database.register("incoming", transaction.to_indexed_table(rows, SNAPSHOT_KIND))
        indices = database.execute(_NEW_ROWS_QUERY, {"source": transaction.entry.source}).df()["row"]
    summary.existing_row_count += int(rows["value"].count() - rows["value"].iloc[indices].count())
    summary.record_count("dated", "rows at this ingest, because the table has no release times", len(indices))
    return rows.iloc[indices]
