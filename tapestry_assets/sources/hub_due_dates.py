"""Store a hub's due dates, from the git history of its `tasks.json`."""

import json
from contextlib import suppress
from datetime import date, timedelta

from tapestry_assets.sources.git import Repository
from tapestry_assets.sources.hub_config import resolve_references
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import check_size
from tapestry_assets.store.deadlines import get_due_dates_part_name
from tapestry_assets.store.writing import Transaction
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import TASKS_FILE, Hub
from tapestry_models.errors import TapestryError
from tapestry_models.hub.due_dates import ConfigVersion, derive_due_dates, parse_due_dates


def add_due_dates(
    transaction: Transaction, repository: Repository, domain: Domain, hub: Hub, summary: IngestSummary
) -> None:
    """Derive the due dates again whenever `tasks.json` has a commit that was not read for them."""
    part_name, deadlines = get_due_dates_part_name(domain), domain.deadlines
    commits = repository.list_versions(TASKS_FILE)
    if not commits or not transaction.find_outdated_keys({part_name: commits[-1].commit}):
        return
    blobs = {commit.blob for commit in commits}
    repository.fetch_blobs(repository.find_missing_blobs(TASKS_FILE) & blobs)
    sizes, versions = repository.get_blob_sizes(blobs), []
    for commit in commits:
        # Skip an unparsable version, so that its predecessor still applies.
        with suppress(ValueError, TapestryError):
            check_size(TASKS_FILE, sizes[commit.blob])
            text = resolve_references(repository.read_blob(commit.blob)).decode("utf-8-sig")
            versions.append(
                ConfigVersion(
                    commit.time, parse_due_dates(text, hub.round_column, deadlines.reference_weekday)
                )
            )
    transaction.entry.seen[part_name] = commits[-1].commit
    if due_dates := derive_due_dates(versions, deadlines):
        content = json.dumps({str(reference): str(day) for reference, day in due_dates.items()})
        transaction.add_file(content.encode(), "config", part_name)
        _report_moved_rounds(due_dates, deadlines, summary)


def _report_moved_rounds(due_dates: dict[date, date], deadlines: Deadlines, summary: IngestSummary) -> None:
    usual_offset = timedelta(days=deadlines.offset_days)
    if moved := [reference for reference, day in due_dates.items() if day - reference != usual_offset]:
        latest = f"the latest: round {moved[-1]} is due on {due_dates[moved[-1]]}"
        summary.record_count("found", "moved deadline(s) in tasks.json", len(moved), latest)
