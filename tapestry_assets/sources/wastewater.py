"""Convert a table of wastewater samples to releases of the study's index."""

import numpy as np
import pandas as pd

from tapestry_assets.sources.releases import build_release_rows, filter_hub_locations
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import TableLayout
from tapestry_assets.sources.tables import Table
from tapestry_assets.store.database import open_releases
from tapestry_assets.store.writing import Transaction
from tapestry_models.data.wastewater import MIN_SITES, MIN_WEEKS, compute_index_releases
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.signals import COVARIATE_GROUPS

SAMPLES = TableLayout(
    "a table of wastewater samples",
    dict.fromkeys(("signal", "location", "site", "day", "released", "concentration"), ()),
    optional=dict.fromkeys(("source", "pcr_target", "method"), ()),
)
SIGNALS = COVARIATE_GROUPS["wastewater"]
MAX_RELEASES = 2_000  # The index is recomputed at each release time.


def read_index(table: Table, summary: IngestSummary) -> pd.DataFrame:
    """Return the release rows of the index."""
    samples, blocks = _read_samples(table, summary), []
    for signal, signal_samples in samples.groupby("signal", observed=True):
        if len(index := compute_index_releases(signal_samples)):
            blocks.append(build_release_rows(signal, **dict(index.items())))
        for location, unused in signal_samples[~signal_samples["location"].isin(index["location"])].groupby(
            "location", observed=True
        ):
            summary.record_dropped_rows(
                "samples of a location with too few for an index", len(unused), f"{signal} in {location}"
            )
    if not blocks:
        raise TapestryError(
            f"{table.name} has too few samples for an index; expected {MIN_SITES} sites in one location "
            f"with {MIN_WEEKS} weeks of positive samples each. Keep all samples in one file."
        )
    return pd.concat(blocks, ignore_index=True)


def check_single_index_source(transaction: Transaction, rows: pd.DataFrame, layout: str) -> None:
    """Raise if `rows`, read with `layout`, would mix wastewater indices of different scales.

    A signal cannot have both an index computed from samples and a precomputed one, and two files of samples
    cannot cover the same signal and location.
    """
    if not (signals := [signal for signal in rows["signal"].unique() if signal in SIGNALS]):
        return
    from_samples = layout == SAMPLES.name
    sample_sources = {entry.source for entry in transaction.entries if SAMPLES.name in entry.seen.values()}
    with open_releases(transaction.home, transaction.entries) as database:
        query = "SELECT DISTINCT signal, location, source FROM releases WHERE signal IN ? ORDER BY ALL"
        stored = database.execute(query, [signals]).fetchall()
    covered = set(rows[["signal", "location"]].drop_duplicates().itertuples(index=False, name=None))
    for signal, location, source in stored:
        if (source in sample_sources) != from_samples:
            raise TapestryError(
                f"{signal} already comes from {source!r}, and an index of samples cannot be mixed with "
                "a precomputed one. To replace that source, `tapestry undo` it first."
            )
        if from_samples and source != transaction.entry.source and (signal, location) in covered:
            raise TapestryError(
                f"{signal} in {location} already comes from the samples in {source!r}. An index needs all "
                "of a location's samples, so add these to that file and ingest it again."
            )


def _read_samples(table: Table, summary: IngestSummary) -> pd.DataFrame:
    table, locations = filter_hub_locations(table, "location", summary, strict=True)
    samples = pd.DataFrame(
        {
            "signal": table.read_categories(
                "signal", lambda text: resolve_name("signal", text, SIGNALS), SIGNALS
            ),
            "location": locations,
            **{
                name: table.read_categories(name) if name in table else ""
                for name in ("site", *SAMPLES.optional)
            },
            "day": table.read_dates("day"),
            "released": table.read_timestamps("released"),
            "concentration": table.read_numbers("concentration"),
        }
    )
    checks = {
        "no site": samples["site"] == "",
        "a release before its day": samples["released"] < samples["day"].dt.tz_localize("UTC"),
        "a negative or infinite concentration": (samples["concentration"] < 0)
        | np.isinf(samples["concentration"]),
    }
    for cause, is_invalid in checks.items():
        if is_invalid.any():
            raise table.build_row_error(
                np.argmax(is_invalid), f"the sample has {cause}. Nothing from this file was stored."
            )
    if (count := samples["released"].nunique()) > MAX_RELEASES:
        raise TapestryError(
            f"{table.name} has {count:,} release times; the limit is {MAX_RELEASES:,}. "
            "Round them up to the next day or week."
        )
    is_repeated = samples.duplicated()
    summary.record_dropped_rows("repeated rows", is_repeated.sum())
    return samples[~is_repeated]
