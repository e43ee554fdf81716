"""The FluSight ensemble's rate change, peak week and peak size, stored apart from the weekly quantiles."""

import pandas as pd
import pyarrow as pa

from tapestry_assets.settings.home import Home
from tapestry_assets.store.database import connect_database, escape_glob, list_stored_paths, to_frame
from tapestry_assets.store.manifest import read_entries

CONTENT_TYPE = "extra targets"
SCHEMA = pa.schema(
    {
        "reference_date": pa.date32(),
        "target": pa.string(),
        "horizon": pa.float64(),  # Null for the peaks.
        "location": pa.string(),
        "output_type_id": pa.string(),
        "value": pa.float64(),
        "edition": pa.int64(),
    }
)


def list_extra_target_seasons(home: Home) -> set[str]:
    return {part.season for entry in read_entries(home) for part in entry.parts if part.holds == CONTENT_TYPE}


def query_extra_targets(home: Home, season: str) -> pd.DataFrame:
    """Return the rows of a season's rounds. Of a replaced file, only the newest version is used."""
    paths = list_stored_paths(home, read_entries(home), CONTENT_TYPE, lambda part: part.season == season)
    if not paths:
        return SCHEMA.empty_table().drop_columns("edition").to_pandas(date_as_object=False)
    query = """
        SELECT DISTINCT * EXCLUDE (edition) FROM read_parquet(?, hive_partitioning = false)
        QUALIFY edition = max(edition) OVER (PARTITION BY reference_date) ORDER BY ALL
    """
    with connect_database() as database:
        return to_frame(database.sql(query, params=[list(map(escape_glob, paths))]))
