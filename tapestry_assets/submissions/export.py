"""Export a backtest as hub files."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from tapestry_assets.settings.home import Home
from tapestry_assets.settings.team import read_team
from tapestry_assets.submissions.delivery import Files, build_submission_file, write_files
from tapestry_assets.submissions.hub_config import HubConfig, read_ingested_config
from tapestry_assets.submissions.hub_files import (
    InvalidSubmissionError,
    build_metadata_file,
    resolve_hub_round,
)
from tapestry_models.data.archive import Archive
from tapestry_models.data.hubs import Hub
from tapestry_models.data.views import View, build_view
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.hub.hub_columns import to_hub_columns
from tapestry_models.hub.quantile_tables import to_quantile_array
from tapestry_models.hub.round_forecast import RoundForecast, build_round_forecast, select_submitted_locations
from tapestry_models.hub.rules import build_default_rules
from tapestry_models.hub.tables import build_submission_rows
from tapestry_models.notes import add_note
from tapestry_models.recipes.recipe import Recipe


class Backtest(NamedTuple):
    recipe_name: str
    recipe: Recipe
    forecasts: pd.DataFrame
    archive: Archive
    load_fitted_recipe: Callable[[], FittedRecipe]  # Called only if a hub requires more than quantiles.


def write_backtest(home: Home, backtest: Backtest, output_directory: Path) -> list[Path]:
    """Write every round's quantiles, for the targets that the recipe itself forecasts."""
    domain, team, forecasts = backtest.archive.domain, read_team(home), backtest.forecasts
    configs = {hub: read_ingested_config(home, hub.name) for hub in domain.hubs}
    forecasts = forecasts[forecasts["signal"].isin(forecasts.loc[~forecasts["is_fallback"], "signal"])]
    written: list[Path] = []
    hubs: dict[Hub, HubConfig] = {}  # Those that got a file.
    for timestamp, rows in tqdm(forecasts.groupby("reference_date"), "Rounds", leave=False, disable=None):
        view = build_view(
            backtest.archive, domain.get_round_index(timestamp.date()), backtest.recipe.protocol
        )
        quantiles = to_quantile_array(rows, domain)
        forecast = RoundForecast(domain, view.reference_date, select_submitted_locations(view), quantiles)
        for hub, config in configs.items():
            if domain.is_cdc:
                files = build_cdc_file(hub, forecast, team.model_id)
            else:
                files = _build_validated_file(hub, config, forecast, team.model_id, backtest, view)
            written += write_files(home, files, output_directory)
            hubs |= {hub: config} if files else {}
    for hub, config in hubs.items():
        written += write_files(
            home, build_metadata_file(hub, config, team, backtest.recipe_name), output_directory
        )
    return written


def build_cdc_file(hub: Hub, forecast: RoundForecast, model: str) -> Files:
    """CDC's rounds are written whether or not the hub lists them."""
    rules = build_default_rules(hub, forecast.reference_date)
    if (rows := build_submission_rows(hub, forecast, rules)).empty:
        return {}
    table = to_hub_columns(rows, forecast.domain, forecast.reference_date, rules)
    return build_submission_file(hub, model, forecast.reference_date, table)


def _build_validated_file(
    hub: Hub, config: HubConfig, forecast: RoundForecast, model: str, backtest: Backtest, view: View
) -> Files:
    if config.tasks and config.tasks.get_round_rules(str(forecast.reference_date)) is None:
        add_note(f"Rounds that the {hub.name} hub's tasks.json does not list are left out.")
        return {}
    hub_round = resolve_hub_round(view.domain, hub, config, forecast.reference_date)
    has_forecast = np.isfinite(forecast.quantiles).any(axis=(1, 3))
    # A hub's ensemble can have scored tasks in locations that had no data by the deadline.
    is_submitted = has_forecast & (forecast.is_submitted if hub.is_local else True)
    try:
        return hub_round.build_submission(replace(forecast, is_submitted=is_submitted), model)[1]
    except InvalidSubmissionError:  # The hub requires outputs that only trajectories give, such as samples.
        forecast = build_round_forecast(backtest.load_fitted_recipe(), view)
        return hub_round.build_submission(replace(forecast, is_submitted=is_submitted), model)[1]
