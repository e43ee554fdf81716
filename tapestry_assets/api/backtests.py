"""Backtests, and their forecasts, samples, scores, files and report.

A `season` is a fold, by default the latest that can be scored. A forecaster object, such as one defined in a
notebook, is fitted again on each call; `settings` are its recipe keys, such as `targets`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tapestry_assets.api.calls import (
    Day,
    FilePath,
    OneOrMany,
    attach_notes,
    parse_optional_day,
    refuse_in_models,
    resolve_options,
    to_list,
)
from tapestry_assets.assets import backtests, exports
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.model_sources import Model, format_caveats, resolve_folds, resolve_source
from tapestry_assets.assets.object_backtests import backtest_object
from tapestry_assets.assets.samples import draw_round_samples
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.settings.domains import open_home, read_domain
from tapestry_assets.sources.names import resolve_location_code, resolve_signal
from tapestry_models.data.folds import get_fold
from tapestry_models.data.location_keys import expand_location_keys
from tapestry_models.errors import TapestryError
from tapestry_models.recipes.named import DEFAULT_RECIPE, DEFAULT_SEEDS


@refuse_in_models
def backtest(
    recipes: OneOrMany[Model] | None = None,
    seasons: OneOrMany[str] | None = None,
    seeds: OneOrMany[int] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Return the rows of `tapestry backtest --json`, for recipes' names and then for forecaster objects."""
    home, options, models = open_home(domain), resolve_options(options), to_list(recipes) or [DEFAULT_RECIPE]
    names = [model for model in models if isinstance(model, str)]
    objects = [model for model in models if not isinstance(model, str)]
    if settings and not objects:
        raise TapestryError(
            "`settings` applies only to a forecaster object. Define a recipe in recipes.yaml."
        )
    keys = backtests.resolve_backtests(home, names or ["baseline"], to_list(seasons), to_list(seeds))
    summaries = [
        backtest_object(home, forecaster, fold, seed, options, **settings or {}).summary
        for forecaster in objects
        for fold, seed in dict.fromkeys((key.fold, key.seed) for key in keys)
    ]
    stored = [backtests.run_backtests(home, keys, options)] if names else []
    return pd.concat([*stored, *summaries], ignore_index=True)


@refuse_in_models
def backtest_nowcasts(
    recipes: OneOrMany[str] | None = None,
    seasons: OneOrMany[str] | None = None,
    seeds: OneOrMany[int] | None = None,
    *,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Return the rows of `tapestry backtest --nowcasts --json`: errors by signal and age."""
    home = open_home(domain)
    keys = backtests.resolve_backtests(home, to_list(recipes), to_list(seasons), to_list(seeds))
    return backtests.score_nowcasts(home, keys, resolve_options(options))


@refuse_in_models
@attach_notes
def forecasts(
    recipe: Model = DEFAULT_RECIPE,
    season: str | None = None,
    seed: int = DEFAULT_SEEDS[0],
    *,
    settings: Mapping[str, Any] | None = None,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Return one row of quantiles per signal, round, location and horizon.

    `recipe` is a recipe's name, an ingested entrant's, a path of one model's files, or a forecaster object.
    """
    home = open_home(domain)
    source = resolve_source(home, recipe, resolve_options(options), settings)
    (fold,) = resolve_folds(home, [source], to_list(season))
    table = expand_location_keys(source.load_forecasts(fold, seed), fold.domain)
    table.attrs |= {
        "domain": home.domain,
        "model": source.name,
        "caveats": format_caveats(home, [source], [fold]),
    }
    return table


@refuse_in_models
@attach_notes
def scores(
    recipe: Model = DEFAULT_RECIPE,
    season: str | None = None,
    seed: int = DEFAULT_SEEDS[0],
    *,
    settings: Mapping[str, Any] | None = None,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Return one row per scored task: WIS, its components, coverage and the reference model's WIS.

    `recipe` is a recipe's name, an ingested entrant's, a path of one model's files, or a forecaster object.
    """
    home = open_home(domain)
    source = resolve_source(home, recipe, resolve_options(options), settings)
    (fold,) = resolve_folds(home, [source], to_list(season))
    return expand_location_keys(source.load_scores(fold, seed), fold.domain)


@refuse_in_models
@attach_notes
def draw_samples(
    recipe: str = DEFAULT_RECIPE,
    reference_date: Day | None = None,
    seed: int = DEFAULT_SEEDS[0],
    *,
    signals: OneOrMany[str] | None = None,
    locations: OneOrMany[str] | None = None,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Return the trajectories of a round, by default the coming one, before any decision is applied.

    The columns are `reference_date, signal, location, [groups], sample, horizon, value, is_fallback`.
    """
    home = open_home(domain)
    described = read_domain(home)
    samples = draw_round_samples(
        build_graph(home),
        parse_optional_day(reference_date),
        recipe,
        seed,
        [resolve_signal(described.target_names, signal) for signal in to_list(signals)],
        [resolve_location_code(described, location) for location in to_list(locations)],
        resolve_options(options),
    )
    return expand_location_keys(samples, described)


@refuse_in_models
@attach_notes
def export_backtest(
    output_directory: FilePath,
    recipe: str = DEFAULT_RECIPE,
    seasons: OneOrMany[str] | None = None,
    seed: int = DEFAULT_SEEDS[0],
    *,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Write a backtest as hub files. Return one row per file: `recipe, season, seed, path`."""
    home, options = open_home(domain), resolve_options(options)
    keys = backtests.resolve_backtests(home, [recipe], to_list(seasons), [seed])
    if len({get_fold(key.fold, read_domain(home)).season for key in keys}) < len(keys):
        raise TapestryError("Two of these folds cover the same rounds. Export them to separate directories.")
    rows = [
        (*key, path)
        for key in keys
        for path in exports.export_backtest(home, key, Path(output_directory), options)
    ]
    return pd.DataFrame(rows, columns=["recipe", "season", "seed", "path"])


@refuse_in_models
def write_report(
    output_path: FilePath, *, domain: str = "cdc", options: ExecutionOptions | None = None
) -> pd.DataFrame:
    """Write the offline HTML report of every stored backtest. Return one row, with its `path`."""
    backtests.materialize_report(build_graph(open_home(domain)), Path(output_path), resolve_options(options))
    return pd.DataFrame({"path": [Path(output_path)]})
