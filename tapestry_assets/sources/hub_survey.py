"""Read the first and newest releases of a hub's target data, from which its domain is derived."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd

from tapestry_assets.settings.descriptions import TargetData
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_identity import IDENTITIES, read_identity
from tapestry_assets.sources.hub_target_data import TargetDataReader, find_newest_blobs, read_date_column
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.store.writing import RELEASE_KEY
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import TASKS_FILE
from tapestry_models.errors import TapestryError


@dataclass(frozen=True)
class TargetDataSurvey:
    reader: TargetDataReader
    blobs: dict[str, str]  # The newest version of each file, by path.
    has_as_of: bool  # If true, those versions hold every release. Otherwise each commit is one.
    newest_rows: pd.DataFrame
    first_rows: pd.DataFrame  # Each signal's first release, which no later release can change.


def survey_target_data(clone: HubClone, domain: Domain, settings: TargetData) -> TargetDataSurvey:
    reader = TargetDataReader(domain, settings, read_date_column(clone))
    blobs, summary = find_newest_blobs(clone, settings), IngestSummary(clone.source)
    rows = reader.read_newest_rows(clone, blobs, summary).dropna(subset="value")
    _check_rows(rows, list(blobs), summary)
    signals = {str(path): set(names) for path, names in rows["signal"].groupby(level=0)}
    reader = replace(
        reader, sole_signals={path: min(names) for path, names in signals.items() if len(names) == 1}
    )
    # A hub that overwrites its only `as_of` keeps its history in git.
    has_as_of = bool(rows["released"].notna().any()) and (
        rows["released"].nunique() > 1
        or all(len(clone.repository.list_versions(path)) <= 1 for path in blobs)
    )
    if has_as_of and (identity := read_identity(clone)) and identity.title == IDENTITIES["flusight"].title:
        raise TapestryError(
            "target_data: FluSight's as_of dates are days before publication, so backtests would leak. "
            "List its files of admissions and ED visits in target_data.files, or use the domain cdc."
        )
    if has_as_of:
        early_rows = rows
    else:
        early_rows = pd.concat(
            _read_early_commits(clone, reader, path, names) for path, names in signals.items()
        )
    first_times = early_rows.groupby("signal", observed=True)["released"].transform("min")
    first_rows = early_rows[early_rows["released"].to_numpy() == first_times.to_numpy()]
    return TargetDataSurvey(reader, blobs, has_as_of, rows, first_rows)


def _read_early_commits(
    clone: HubClone, reader: TargetDataReader, path: str, signals: set[str]
) -> pd.DataFrame:
    """Return the rows of the oldest commits of `path`, until each of `signals` has occurred."""
    tables: list[pd.DataFrame] = []
    for version in clone.repository.list_versions(path):
        with suppress(TapestryError):  # An unreadable version is reported when it is ingested.
            content = clone.read_file(path, version.blob)
            rows = reader.read_rows(path, path, content, version.time, IngestSummary(path)).dropna(
                subset="value"
            )
            tables.append(rows)
            if not (signals := signals - set(rows["signal"].unique())):
                break
    return pd.concat(tables)


def _check_rows(rows: pd.DataFrame, paths: Sequence[str], summary: IngestSummary) -> None:
    files = ", ".join(paths[:3])
    if rows.empty:
        raise TapestryError(
            f"target_data: {files} has no value for a target and location of {TASKS_FILE}."
            + "".join(f" It has {count:,} {text}." for (_, text), count in summary.counts.items())
        )
    distinct = rows.drop_duplicates([*RELEASE_KEY, "value"]).reset_index(level=0, names="path")
    if distinct.duplicated(["path", *RELEASE_KEY], keep=False).mean() > 0.5:
        raise TapestryError(
            f"target_data: {files} has several values for most targets, locations and weeks. Select rows "
            "with target_data.filters, or name the release time in target_data.columns.released."
        )
    if rows["week_end"].dt.weekday.value_counts(normalize=True).iloc[0] < 0.5:
        raise TapestryError(f"target_data: the dates in {files} are not weekly.")
