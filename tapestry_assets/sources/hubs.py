"""Ingest a hub's clone: its config, target data and submitted forecasts."""

from functools import partial
from pathlib import Path

from tapestry_assets.files import hash_parts
from tapestry_assets.settings.home import Home
from tapestry_assets.sources import hub_truth
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_config import resolve_references
from tapestry_assets.sources.hub_domain import DescribedHub
from tapestry_assets.sources.hub_due_dates import add_due_dates
from tapestry_assets.sources.hub_extra_targets import add_extra_targets
from tapestry_assets.sources.hub_forecasts import add_forecasts_concurrently, list_forecast_files
from tapestry_assets.sources.hub_history import check_history, check_newest_commit
from tapestry_assets.sources.hub_survey import TargetDataSurvey
from tapestry_assets.sources.ingest_context import IngestContext
from tapestry_assets.sources.releases import RowErrorFactory
from tapestry_assets.store.writing import Transaction, open_transaction
from tapestry_models.data.cdc import CDC
from tapestry_models.data.hubs import CONFIG_FILES, TASKS_FILE, Hub
from tapestry_models.errors import TapestryError


def ingest_cdc_hub(home: Home, clone: HubClone, hub: Hub, context: IngestContext) -> None:
    """Store the content of the clone's head and history that is not stored yet."""
    summary = context.summary
    check_newest_commit(clone, context.overrides)
    check_history(clone.repository, hub, clone.source, context.overrides)
    parsers = {
        path: partial(hub_truth.parse_cdc_snapshot, signal)
        for path, signal in hub_truth.VERSIONED_FILES[hub.name].items()
    }
    with open_transaction(home, hub.name, context.command_id) as transaction:
        transaction.begin_edition(clone.repository.commit_time)
        files = list_forecast_files(clone)
        with add_forecasts_concurrently(transaction, clone, files, CDC, hub, summary):
            hub_truth.add_commits(transaction, clone, parsers, CDC, summary)
            hub_truth.add_cdc_time_series(transaction, hub, clone, summary, context.overrides)
            _add_config_files(transaction, clone)
            add_due_dates(transaction, clone.repository, CDC, hub, summary)
        add_extra_targets(transaction, clone, files, summary)


def ingest_described_hub(
    home: Home, clone: HubClone, described: DescribedHub, context: IngestContext, has_new_settings: bool
) -> None:
    """`ingest_cdc_hub` for any other hub. Files are read again if the domain has gained a series since.

    With `has_new_settings`, `target_data` has changed, and must give the stored values.
    """
    domain, summary = described.domain, context.summary
    hub = domain.hubs[0]
    version = hash_parts(repr((sorted(domain.location_keys), sorted(domain.target_names), domain.levels)))
    check_newest_commit(clone, context.overrides)
    with open_transaction(home, hub.name, context.command_id) as transaction:
        transaction.begin_edition(clone.repository.commit_time)
        with add_forecasts_concurrently(transaction, clone, described.files, domain, hub, summary, version):
            build_error = _build_conflict_error if has_new_settings else None
            _add_target_data(transaction, clone, described.survey, context, version, build_error)
            _add_config_files(transaction, clone)
            if described.follows_due_dates:
                add_due_dates(transaction, clone.repository, domain, hub, summary)


def _add_target_data(
    transaction: Transaction,
    clone: HubClone,
    survey: TargetDataSurvey,
    context: IngestContext,
    domain_version: str,
    build_error: RowErrorFactory,
) -> None:
    reader, domain, summary = survey.reader, survey.reader.domain, context.summary
    version = hash_parts(domain_version, reader.settings.model_dump_json(exclude_defaults=True))
    blob_versions = {f"{path}@{blob}": version for path, blob in survey.blobs.items()}
    if not survey.has_as_of:
        parsers = {path: partial(reader.read_rows, path) for path in survey.blobs}
        hub_truth.add_commits(transaction, clone, parsers, domain, summary, version, build_error)
    elif not blob_versions.items() <= transaction.get_seen_versions().items():
        rows = reader.read_newest_rows(clone, survey.blobs, summary)
        hub_truth.add_dated_rows(
            transaction, rows, blob_versions, domain, summary, context.overrides, build_error
        )


def _build_conflict_error(row: int, cause: str) -> TapestryError:
    return TapestryError(f"target_data: the changed settings contradict the stored releases: {cause}")


def _add_config_files(transaction: Transaction, clone: HubClone) -> None:
    blobs = {path: clone.blobs[path] for path in CONFIG_FILES if path in clone.blobs}
    for path in transaction.find_outdated_keys(blobs):
        content = clone.read_file(path)
        transaction.add_file(
            resolve_references(content) if path == TASKS_FILE else content, "config", Path(path).name
        )
        transaction.entry.seen[path] = blobs[path]
