"""Ingest sources into the store. Each is atomic, and a failure does not stop the others."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tapestry_assets.settings.descriptions import (
    DESCRIPTION_SUFFIXES,
    GIT_URL,
    read_description,
    read_stored_description,
)
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.clones import URL_CREDENTIALS
from tapestry_assets.sources.described_domains import ingest_clone, ingest_description, ingest_domain_file
from tapestry_assets.sources.domain_definitions import find_stored_domain
from tapestry_assets.sources.ingest_context import IngestContext
from tapestry_assets.sources.live.rate_limit import RateLimiter
from tapestry_assets.sources.live.state_files import get_state_path
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.user_files import ingest_file
from tapestry_assets.store.manifest import read_entries
from tapestry_assets.store.queries import get_newest_weeks, hash_store, is_synthetic
from tapestry_assets.store.writing import create_command_id
from tapestry_models.data.domain import CDC_NAME
from tapestry_models.errors import TapestryError

IngestStep = Callable[[Home, IngestContext], None]
PullStep = Callable[[Home, str, IngestSummary], None]  # Takes the command ID and the summary to update.


def ingest(
    home: Home,
    sources: Sequence[str],
    released: datetime | str | None = None,
    on_summary: Callable[[IngestSummary], None] = lambda summary: None,
    overrides: IngestOverrides | None = None,
) -> list[IngestSummary]:
    """Ingest hub clones (path or URL), domain descriptions, release tables and CDC downloads.

    A description or a clone selects its own domain, and a table goes to `home.domain`. `released` dates the
    rows that have no release time.
    """
    steps: dict[str, IngestStep] = {
        URL_CREDENTIALS.sub("", source): partial(_ingest_source, source) for source in map(str, sources)
    }
    return _run_steps(home, steps, on_summary, overrides, released)


def ingest_stored_sources(
    home: Home,
    released: datetime | str | None = None,
    on_summary: Callable[[IngestSummary], None] = lambda summary: None,
    overrides: IngestOverrides | None = None,
) -> list[IngestSummary]:
    """Read the sources that the selected domain's stored description names again."""

    def ingest_again(home: Home, context: IngestContext) -> None:
        ingest_description(home, read_stored_description(home), context)

    return _run_steps(home, {home.domain: ingest_again}, on_summary, overrides, released)


def ingest_public(
    home: Home,
    on_summary: Callable[[IngestSummary], None] = lambda summary: None,
    overrides: IngestOverrides | None = None,
) -> list[IngestSummary]:
    """Ingest the live sources that the default recipe uses, and record each one's status."""
    from tapestry_assets.sources.live import cdc, delphi, settings  # Slow to import, and seldom needed.

    live_settings = settings.read_settings()
    client = delphi.DelphiClient(live_settings, RateLimiter(get_state_path(home, "delphi-requests")))
    overrides = overrides or IngestOverrides()
    steps: dict[str, PullStep] = {
        "FluSight hub": partial(_pull_hub, live_settings.flusight_url, "flusight", overrides),
        "COVID-19 hub": partial(_pull_hub, live_settings.covid_url, "covid", overrides),
        "RSV hub": partial(_pull_hub, live_settings.rsv_url, "rsv", overrides),
        "NHSN preliminary": partial(cdc.pull_nhsn, live_settings, cdc.NHSN_PRELIMINARY),
        "NHSN official": partial(cdc.pull_nhsn, live_settings, cdc.NHSN_OFFICIAL),
        "NSSP": partial(cdc.pull_nssp, live_settings),
        "RESP-NET": partial(cdc.pull_networks, live_settings),
        **{f"Delphi {name} archive": partial(delphi.pull_archive, client, name) for name in delphi.ARCHIVES},
        **{f"Delphi {name}": partial(delphi.pull_snapshot, client, name) for name in delphi.SNAPSHOTS},
    }
    return _run_steps(
        home, {name: partial(_run_and_record, step) for name, step in steps.items()}, on_summary
    )


def ingest_and_list_problems(home: Home) -> list[str]:
    """Read the domain's usual sources, unattended. Returns a message for each failed or stale one."""
    summaries: list[IngestSummary] = []
    failures = []
    try:
        if home.domain == CDC_NAME:
            ingest_public(home, summaries.append)
        else:
            ingest_stored_sources(home, on_summary=summaries.append)
    except TapestryError as error:
        failures = str(error).splitlines()
    return failures + [
        f"{summary.source} is stale: {summary.stale_cause}" for summary in summaries if summary.stale_cause
    ]


def _run_and_record(step: PullStep, home: Home, context: IngestContext) -> None:
    from tapestry_assets.sources.live.status import record_failure, record_success  # Slow to import.

    summary = context.summary
    try:
        step(home, context.command_id, summary)
    except (TapestryError, OSError) as error:
        record_failure(home, summary.source, str(error), datetime.now(UTC))
        raise
    summary.stale_cause = record_success(home, summary.source, summary.newest_weeks, datetime.now(UTC))


def _pull_hub(
    url: str,
    hub_name: str,
    overrides: IngestOverrides,
    home: Home,
    command_id: str,
    summary: IngestSummary,
) -> None:
    _ingest_source(url, home, IngestContext(command_id, summary, overrides))
    summary.newest_weeks = get_newest_weeks(home, hub_name)


def _run_steps(
    home: Home,
    steps: dict[str, IngestStep],
    on_summary: Callable[[IngestSummary], None],
    overrides: IngestOverrides | None = None,
    released: datetime | str | None = None,
) -> list[IngestSummary]:
    """Run every step, then raise if any failed."""
    if find_stored_domain(home):
        hash_store(home)  # Report a corrupt store once instead of once per source.
    if is_synthetic(home.select_domain(CDC_NAME)):
        raise TapestryError(
            f"{home.root} contains the synthetic world. Set TAPESTRY_HOME to another directory."
        )
    command_id, failures = create_command_id(), []
    summaries: list[IngestSummary] = []
    for name, step in steps.items():
        summary = IngestSummary(name, home.domain)
        try:
            step(
                home,
                IngestContext(command_id, summary, overrides or IngestOverrides(), released, len(steps) == 1),
            )
        except (TapestryError, OSError) as error:
            failures.append(str(error) if str(error).startswith(name) else f"{name}: {error}")
        else:
            entries = read_entries(home.select_domain(summary.domain))
            summary.ingest_ids = {entry.id for entry in entries if entry.command == command_id}.difference(
                *(earlier.ingest_ids for earlier in summaries if earlier.domain == summary.domain)
            )
            summaries.append(summary)
            on_summary(summary)
    if failures:
        header = [f"{len(failures)} of {len(steps)} sources were not ingested."] if len(steps) > 1 else []
        raise TapestryError("\n".join(header + failures))
    return summaries


def _ingest_source(source: str, home: Home, context: IngestContext) -> None:
    path = Path(source)
    if GIT_URL.match(source) or (source and path.is_dir()):
        ingest_clone(home, source, context)
    elif not path.is_file():
        raise TapestryError("no such file or directory; expected a path or a git URL.")
    elif path.suffix.lower() in DESCRIPTION_SUFFIXES:
        ingest_description(home, read_description(path), context)
    elif home.domain == CDC_NAME:
        released = context.get_release_option(home)
        ingest_file(home, path, context.command_id, context.summary, released, context.overrides)
    else:
        ingest_domain_file(home, path, context)
