"""From the store to vintages."""

import pandas as pd

from tapestry_assets.assets.vintage_tables import summarize_provenance
from tapestry_assets.engine.partitions import BY_SEASON
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_assets.files import hash_file, hash_parts
from tapestry_assets.settings.home import Home, get_packaged_path
from tapestry_assets.store import queries


def compute_releases(context: StageContext) -> StageOutput:
    targets, last_releases = context.domain.target_names, queries.query_last_releases(context.home)
    timestamps = pd.to_datetime([last_releases.get(signal, pd.NaT) for signal in targets], utc=True)
    return StageOutput(
        pd.DataFrame({"signal": targets, "last_release": timestamps}),
        facts={"store": context.fingerprint.external},
        notes=queries.list_store_notes(context.home),
    )


def compute_vintages(context: StageContext) -> StageOutput:
    rows = queries.query_vintages(context.home, context.partition)
    return StageOutput(rows, summarize_provenance(rows, context.domain))


def hash_store_and_views(home: Home) -> str:
    """Hash the store's content and deadlines, and the SQL views that read them."""
    scripts = sorted(get_packaged_path("sql").rglob("*.sql"))
    return hash_parts(queries.hash_store(home), *map(hash_file, scripts))


STAGES = [
    Stage(
        "releases",
        "data",
        "Every ingested release. `tapestry ingest` adds to it; this table has each target's latest.",
        compute_releases,
        hash_external=hash_store_and_views,
        is_eager=True,
    ),
    Stage(
        "vintages",
        "data",
        "A season's weeks as they were known at each round's deadline, from the SQL in `sql/`.",
        compute_vintages,
        BY_SEASON,
        {"releases": Dependency("releases")},
        hash_external=hash_store_and_views,
        contract="Vintages",
        is_eager=True,
    ),
]
