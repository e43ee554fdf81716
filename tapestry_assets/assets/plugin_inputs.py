"""A plug-in may read the stored hub forecasts through SQL, so its results depend on them."""

from dataclasses import replace
from functools import partial

from tapestry_assets.engine.partitions import parse_fold_name
from tapestry_assets.engine.stage import Stage
from tapestry_assets.files import hash_parts
from tapestry_assets.settings.home import Home
from tapestry_assets.store.manifest import read_entries
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import get_fold
from tapestry_models.data.training import has_cutoff


def depend_on_hub_forecasts(stage: Stage, domain: Domain, realtime: bool) -> Stage:
    """Key each partition by the seasons that it can see, so that a weekly ingest does not repeat a fit."""

    def specialize(stage: Stage, partition: str) -> Stage:
        fold = get_fold(parse_fold_name(partition), domain)
        last_season = fold.training_seasons[-1] if stage.is_trained else fold.season
        limit = last_season if has_cutoff(fold, realtime) else None
        return replace(stage, hash_external=partial(_hash_hub_forecasts, limit))

    return stage.add_specialization(specialize)


def _hash_hub_forecasts(last_season: str | None, home: Home) -> str:
    files = (file for entry in read_entries(home) for file in entry.parts if file.holds == "forecasts")
    return hash_parts(*(file.digest for file in files if last_season is None or file.season <= last_season))
