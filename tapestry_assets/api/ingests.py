"""Describe a new domain, and add data to the store."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import pandas as pd

from tapestry_assets.api.calls import FilePath, OneOrMany, refuse_in_models, to_list
from tapestry_assets.settings.descriptions import parse_timezone
from tapestry_assets.settings.domains import open_home
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.drafts import write_draft
from tapestry_assets.sources.hub_identity import IDENTITIES
from tapestry_assets.sources.ingest import ingest, ingest_public, ingest_stored_sources
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.sources.summary import IngestSummary
from tapestry_models.data.domain import CDC_NAME
from tapestry_models.errors import TapestryError, resolve_name


@refuse_in_models
def draft_domain(source: FilePath, output_path: FilePath | None = None) -> pd.DataFrame:
    """Draft a domain's YAML file from a table or a hub's clone. Return `domain, path, assumptions`."""
    draft = write_draft(str(source), None if output_path is None else Path(output_path))
    return pd.DataFrame([{"domain": draft.name, "path": draft.path, "assumptions": draft.assumptions}])


@refuse_in_models
def ingest_sources(
    sources: OneOrMany[FilePath] | None = None,
    *,
    released: str | datetime | None = None,
    timezone: str | None = None,
    ignored_columns: OneOrMany[str] | None = None,
    allow_future: bool = False,
    allow_scale_change: bool = False,
    hub: str | None = None,
    trust_commit_times: bool = False,
    on_summary: Callable[[IngestSummary], None] = lambda summary: None,
    domain: str = "cdc",
) -> pd.DataFrame:
    """Store hub clones, domain descriptions and tables. With no `sources`, read the domain's usual ones.

    Return one row per source: `source, domain, rows, forecast_files, ingest_ids, summary`. A source that
    fails raises once the others are stored. `on_summary` is called as each one finishes.
    """
    # A source may create the domain, so it need not exist yet.
    home = open_home(domain) if sources is None else Home.default().select_domain(domain.strip().lower())
    overrides = IngestOverrides(
        allow_future=allow_future,
        allow_scale_change=allow_scale_change,
        trust_commit_times=trust_commit_times,
        ignored_columns=tuple(to_list(ignored_columns)),
        timezone=None if timezone is None else parse_timezone(timezone),
        hub=None if hub is None else resolve_name("hub", hub, IDENTITIES),
    )
    if sources is not None:
        summaries = ingest(home, to_list(sources), released, on_summary, overrides)
    elif home.domain != CDC_NAME:
        summaries = ingest_stored_sources(home, released, on_summary, overrides)
    elif released is not None:
        raise TapestryError("--released applies to the files given as arguments, and none was given.")
    else:
        summaries = ingest_public(home, on_summary, overrides)
    rows = [
        (
            item.source,
            item.domain,
            item.added_row_count,
            item.forecast_file_count,
            sorted(item.ingest_ids),
            str(item),
        )
        for item in summaries
    ]
    frame = pd.DataFrame(
        rows, columns=["source", "domain", "rows", "forecast_files", "ingest_ids", "summary"]
    )
    frame.attrs["notes"] = [
        f"{option} had no effect on these sources." for option in overrides.list_unused_options()
    ]
    return frame
