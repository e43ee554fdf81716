"""The stored forecasts that a `hub_model` or `files` recipe replays. They take the place of its fit."""

import pandas as pd

from tapestry_assets.engine.command_files import resolve_path
from tapestry_assets.engine.partitions import BY_FOLD_AND_SEED
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_assets.store import queries
from tapestry_assets.submissions.model_files import group_files_by_model, read_forecasts
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.forecasting.replay import index_forecast_table
from tapestry_models.recipes.costs import estimate_fit_seconds
from tapestry_models.recipes.external import HubModel
from tapestry_models.recipes.fits import FitSettings
from tapestry_models.scoring.tasks import KEYS


def compute_replay(context: StageContext) -> StageOutput:
    spec, season = context.settings.spec, context.fold.season
    if isinstance(spec, HubModel):
        model = resolve_name("hub model", spec.hub_model, queries.list_hub_models(context.home))
        table = queries.query_model_forecasts(context.home, season, model)
    else:
        table = _read_files(context, spec.files)
    note = f"It replays {spec.source}. Whether those used only public data cannot be checked."
    return StageOutput(index_forecast_table(table, context.domain), notes=[note])


def _read_files(context: StageContext, files: str) -> pd.DataFrame:
    if not (path := resolve_path(context.home, files)).exists():
        raise TapestryError(f"The forecast files {path} do not exist.")
    models = group_files_by_model([path])
    table = read_forecasts([file for paths in models.values() for file in paths], context.domain)
    if len(repeated := table[table.duplicated(KEYS)]):
        signal, reference, location, horizon = repeated[KEYS].iloc[0]
        raise TapestryError(
            f"{path} has several forecasts of {signal}, round {reference:%Y-%m-%d}, location {location}, "
            f"horizon {horizon}. It must hold one model's files; found {', '.join(list(models)[:5])}."
        )
    return table


def define_stage(name: str, settings: FitSettings, is_listed: bool) -> Stage:
    return Stage(
        name,
        "forecasters",
        f"The stored forecasts that `{name.partition('/')[2]}` replays.",
        compute_replay,
        BY_FOLD_AND_SEED,
        {"releases": Dependency("releases")},
        settings,
        "safetensors",
        models=(settings.spec,),
        is_listed=is_listed,
        estimated_seconds=estimate_fit_seconds(settings.spec),
    )
