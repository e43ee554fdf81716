"""Vintage rows as stages pass them to each other."""

from collections.abc import Iterable
from functools import lru_cache

import pandas as pd

from tapestry_assets.engine.artifacts import Artifact, InputProvenance
from tapestry_models.data.archive import VINTAGE_COLUMNS, Archive
from tapestry_models.data.domain import Domain
from tapestry_models.data.training import list_row_seasons


def concatenate_vintages(artifacts: Iterable[Artifact]) -> pd.DataFrame:
    tables = [artifact.read_table() for artifact in artifacts]
    non_empty = [table for table in tables if len(table)] or tables[:1]
    return pd.concat(non_empty, ignore_index=True)[list(VINTAGE_COLUMNS)]


@lru_cache(maxsize=2)  # A worker forecasts many recipes from the same inputs.
def decode_archive(artifact: Artifact, domain: Domain) -> Archive:
    return Archive.from_vintages(artifact.read_table(), domain)


def summarize_provenance(vintages: pd.DataFrame, domain: Domain) -> InputProvenance:
    last_week, last_release = vintages["week_end"].max(), vintages["released"].max()
    return InputProvenance(
        rows=len(vintages),
        undated_rows=int(vintages["released"].isna().sum()),
        seasons=list_row_seasons(vintages, domain),
        last_week=None if pd.isna(last_week) else last_week.date().isoformat(),
        last_release=None if pd.isna(last_release) else last_release.isoformat(),
    )
