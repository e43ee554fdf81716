from typing import Annotated

from typer import Argument, Option

from tapestry_assets import api
from tapestry_assets.cli import ingest_options
from tapestry_assets.cli.options import DomainName


def run_ingest(
    sources: Annotated[
        list[str] | None,
        Argument(
            help="Hub clones (path or URL), YAML descriptions of domains, release tables, wastewater samples "
            "and CDC downloads. Default: the public sources, or those of the domain's description."
        ),
    ] = None,
    released: Annotated[
        str | None, Option(help="The release time of CDC downloads, and of table rows that have none.")
    ] = None,
    timezone: ingest_options.Timezone = None,
    ignore_column: ingest_options.IgnoreColumn = None,
    allow_future: ingest_options.AllowFuture = False,
    allow_scale_change: ingest_options.AllowScaleChange = False,
    hub: ingest_options.HubName = None,
    trust_commit_times: ingest_options.TrustCommitTimes = False,
    domain: DomainName = "cdc",
) -> None:
    """Add releases and hub forecasts to the store."""
    rows = api.ingest_sources(
        sources or None,
        released=released,
        timezone=timezone,
        ignored_columns=ignore_column,
        allow_future=allow_future,
        allow_scale_change=allow_scale_change,
        hub=hub,
        trust_commit_times=trust_commit_times,
        on_summary=lambda summary: print(summary, flush=True),
        domain=domain,
    )
    for note in rows.attrs["notes"]:
        print(f"Warning: {note}")
