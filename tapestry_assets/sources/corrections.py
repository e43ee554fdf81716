"""Replace the stored rows that a file corrects. The replaced parts stay on disk, so `undo` restores them."""

import pandas as pd

from tapestry_assets.settings.domains import format_domain_option
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.store.conflicts import SAME_KEY, list_release_parts, open_release_parts
from tapestry_assets.store.database import RELEASES
from tapestry_assets.store.manifest import filter_active_entries
from tapestry_assets.store.writing import Transaction

# Compares the source's stored rows with the file. A part holds rows of one version of the file. If it has the
# file's newest release, and the file repeats a key of that part or of an earlier release, the file corrects
# that version, and the rows that it omits are removed. Other omitted rows stay.
_COMPARISON_QUERY = f"""
    CREATE TABLE compared AS
    WITH joined AS (
        SELECT
            stored.*,
            stored.released IS NOT NULL AND stored.kind = $kind AS is_dated,
            incoming.signal IS NOT NULL AS is_in_file,
            is_in_file AND incoming.value IS DISTINCT FROM stored.value AS is_changed,
            stored.released = (SELECT max(released) FROM incoming) AS is_newest
        FROM stored LEFT JOIN incoming ON {SAME_KEY}
    )
    SELECT *, is_changed OR (
        is_dated AND NOT is_in_file AND if(
            $is_complete,
            bool_or(is_changed) OVER (),
            digest IN $digests_with_path
                AND bool_or(is_dated AND is_newest) OVER part
                AND (bool_or(is_in_file) OVER part OR bool_or(is_in_file AND NOT is_newest) OVER ())
        )
    ) AS is_removed
    FROM joined
    WINDOW part AS (PARTITION BY digest)
"""

# A download's old weeks have an undated copy of their first release, which is removed with that release.
_UNDATED_COPIES_QUERY = """
    UPDATE compared SET is_removed = true
    WHERE released IS NULL AND kind = 'download' AND (signal, location, week_end, value) IN (
        SELECT (signal, location, week_end, arg_min_null(value, released)) FROM compared WHERE is_dated
        GROUP BY signal, location, week_end HAVING arg_min(is_removed, released)
    )
"""

_COUNTS_QUERY = """
    SELECT
        count(*) FILTER (is_changed),
        count(*) FILTER (is_dated AND is_removed AND NOT is_changed),
        count(*) FILTER (is_dated AND NOT is_in_file AND NOT is_removed),
        count(DISTINCT (signal, location, week_end, released)) FILTER (
            is_in_file AND NOT is_changed AND digest IN (SELECT digest FROM compared WHERE is_removed)
        ),
        coalesce(list(DISTINCT digest ORDER BY digest) FILTER (is_removed), []),
        bool_or(is_newest)
    FROM compared
"""

_RETAINED_ROWS_QUERY = f"""
    SELECT {", ".join(RELEASES.names)} FROM compared
    WHERE digest = ? AND NOT is_in_file AND NOT is_removed ORDER BY signal, week_end, location, released
"""


def remove_corrected_rows(
    transaction: Transaction, rows: pd.DataFrame, kind: str, summary: IngestSummary, is_complete: bool
) -> None:
    """Replace each of the source's parts that `rows` correct by its rows that are not in the file.

    The caller then adds `rows`. `is_complete` means that every row depends on the file's whole history, as a
    wastewater index does. Such a file replaces all of its rows, and only if it has no new release.
    """
    rows, parts = rows[rows["released"].notna()], list_release_parts(transaction.source_entries)
    if rows.empty or not parts:
        return
    # An entry of format 1 has no path, so rows that the file omits may be those of another file.
    digests_with_path = [part.digest for entry, part in parts if entry.path]
    with open_release_parts(transaction.home, parts) as database:
        database.register("incoming", transaction.to_release_table(rows, kind))
        parameters = {"kind": kind, "is_complete": is_complete, "digests_with_path": digests_with_path}
        database.execute(_COMPARISON_QUERY, parameters).execute(_UNDATED_COPIES_QUERY)
        (counts,) = database.execute(_COUNTS_QUERY).fetchall()
        changed_count, omitted_count, retained_count, unchanged_count, digests, has_newest_release = counts
        if is_complete and not has_newest_release:
            return
        for digest in digests:
            if len(retained := database.sql(_RETAINED_ROWS_QUERY, params=[digest]).to_arrow_table()):
                transaction.add_table(retained.cast(RELEASES), "releases")
    summary.record_count(
        "kept", "rows from earlier versions of this file that it no longer has", retained_count
    )
    if not digests:
        return
    transaction.entry.replaces.extend(
        (entry.id, part.digest) for entry, part in parts if part.digest in digests
    )
    transaction.entries = filter_active_entries([*transaction.ledger, transaction.entry])
    hint = f"`tapestry undo{format_domain_option(transaction.home.domain)}` restores them"
    summary.record_count("replaced", "values from an earlier version of this file", changed_count, hint)
    summary.record_count("removed", "rows that this corrected file no longer has", omitted_count, hint)
    summary.removed_row_count += changed_count + omitted_count
    # The caller stores the unchanged rows of the replaced parts again, and counts them as added.
    summary.added_row_count -= unchanged_count
    summary.existing_row_count += unchanged_count
