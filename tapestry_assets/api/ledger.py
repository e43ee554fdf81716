"""List, undo, redo and purge ingests. A selector is an ingest's ID, or its source's name or path."""

from collections.abc import Iterable

import pandas as pd

from tapestry_assets.api.calls import FilePath, refuse_in_models
from tapestry_assets.settings.domains import open_home
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.redo import redo_ingest
from tapestry_assets.sources.table_coverage import lock_and_update_coverage
from tapestry_assets.store import ledger
from tapestry_assets.store.manifest import ManifestEntry, read_ledger


@refuse_in_models
def list_ingests(*, domain: str = "cdc") -> pd.DataFrame:
    """Return every ingest: `id, time, rows, forecasts, status, source, corrects, description`."""
    home = open_home(domain)
    return _describe_entries(home, read_ledger(home))


@refuse_in_models
def undo_ingests(*selectors: int | FilePath, domain: str = "cdc") -> pd.DataFrame:
    """Revert ingests, by default those of the last call that stored any. Return their rows of the log."""
    home = open_home(domain)
    entries = ledger.undo_ingest(home, *map(str, selectors))
    lock_and_update_coverage(home)
    return _describe_entries(home, entries)


@refuse_in_models
def redo_ingests(*selectors: int | FilePath, domain: str = "cdc") -> pd.DataFrame:
    """Restore undone ingests, by default those of the last undo. Return their rows of the log."""
    home = open_home(domain)
    return _describe_entries(home, redo_ingest(home, *map(str, selectors)))


@refuse_in_models
def purge_ingests(
    *selectors: int | FilePath, is_confirmed: bool = False, domain: str = "cdc"
) -> pd.DataFrame:
    """Return undone ingests, by default all of them. With `is_confirmed`, delete them permanently."""
    home, names = open_home(domain), list(map(str, selectors))
    plan = ledger.plan_purge(home, *names)
    if is_confirmed:
        ledger.execute_purge(home, plan, *names)
    return _describe_entries(home, plan.entries)


def _describe_entries(home: Home, entries: Iterable[ManifestEntry]) -> pd.DataFrame:
    """Describe `entries` as they are now."""
    ids = {entry.id for entry in entries}
    rows = [
        (
            entry.id,
            ledger.format_time(entry),
            *(ledger.count_rows(home, entry, content_type) for content_type in ("releases", "forecasts")),
            ledger.get_status(entry),
            entry.origin,
            sorted(entry.replaced_ids),
            ledger.describe_entry(home, entry),
        )
        for entry in read_ledger(home)
        if entry.id in ids
    ]
    frame = pd.DataFrame(
        rows, columns=["id", "time", "rows", "forecasts", "status", "source", "corrects", "description"]
    )
    return frame.astype({"rows": "Int64", "forecasts": "Int64"}).assign(
        time=pd.to_datetime(frame["time"], utc=True)
    )
