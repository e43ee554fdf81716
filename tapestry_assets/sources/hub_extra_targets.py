"""Store the extra targets of FluSight's ensemble, against which the report scores each recipe's."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from tapestry_assets.sources.forecast_files import build_output_layout, parse_model_output
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_forecasts import ForecastFile
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.table_files import check_size, parse_table
from tapestry_assets.store.extra_targets import CONTENT_TYPE, SCHEMA
from tapestry_assets.store.writing import Transaction, to_arrow
from tapestry_models.data.cdc import CDC
from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.errors import TapestryError
from tapestry_models.hub.extra_target_scores import SIGNAL_NAMES
from tapestry_models.weeks import get_season


def add_extra_targets(
    transaction: Transaction, clone: HubClone, files: Sequence[ForecastFile], summary: IngestSummary
) -> None:
    """Store one part per season. The files have their own `seen` keys, so an older store gains them too."""
    by_key = {f"{CONTENT_TYPE} {file.round}": file for file in files if file.model == FLUSIGHT.ensemble}
    outdated = {
        key: by_key[key]
        for key in transaction.find_outdated_keys({key: file.blob for key, file in by_key.items()})
    }
    if not outdated:
        return
    sizes, tables = (
        clone.repository.get_blob_sizes(file.blob for file in outdated.values()),
        defaultdict(list),
    )
    with clone.repository.open_blob_reader() as read_blob:
        for key, file in outdated.items():
            transaction.entry.seen[key] = file.blob
            try:
                check_size(file.path, sizes[file.blob])
                table = parse_table(file.path, read_blob(file.blob), build_output_layout(CDC))
                if len(table := table.filter_rows(table.read_categories("target").isin(SIGNAL_NAMES))):
                    rows = parse_model_output(table)
                    tables[get_season(file.round)].append(
                        rows[rows["reference_date"] == pd.Timestamp(file.round)]
                    )
            except TapestryError as error:
                summary.record_rejected_rows(
                    "files of the ensemble with unreadable extra targets", 1, str(error)
                )
    for season, parts in tables.items():
        rows = pd.concat(parts).assign(edition=transaction.entry.edition)
        transaction.add_table(to_arrow(rows, SCHEMA), CONTENT_TYPE, FLUSIGHT.ensemble, season)
