"""Score files and entrants, and compare models."""

from collections.abc import Mapping
from functools import partial
from itertools import combinations
from typing import Any

import pandas as pd

from tapestry_assets.api.calls import (
    FilePath,
    OneOrMany,
    attach_notes,
    refuse_in_models,
    resolve_options,
    to_existing_paths,
    to_list,
)
from tapestry_assets.assets.backtests import load_hub_tasks
from tapestry_assets.assets.comparisons import compare_sources
from tapestry_assets.assets.model_sources import Model, resolve_folds, resolve_sources
from tapestry_assets.assets.tasks import list_task_seasons
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.settings.domains import open_home, read_domain
from tapestry_assets.store.queries import query_hub_forecasts
from tapestry_assets.submissions import scoring
from tapestry_models.errors import TapestryError
from tapestry_models.recipes.named import DEFAULT_SEEDS
from tapestry_models.scoring.breakdowns import BREAKDOWNS, resolve_breakdowns


@refuse_in_models
@attach_notes
def score_files(
    paths: OneOrMany[FilePath], by: OneOrMany[str] = (), *, categories: bool = False, domain: str = "cdc"
) -> pd.DataFrame:
    """Return the rows of `tapestry score --json` for files in the hub's format, or directories of them.

    `by` splits them by `horizon`, `location` or `round`. `categories` scores FluSight's extra targets.
    """
    home, files = open_home(domain), to_existing_paths(paths)
    if categories:
        return scoring.score_categories(home, files, to_list(by))
    seasons = list_task_seasons(home, read_domain(home))
    return scoring.score_files(home, files, seasons, partial(load_hub_tasks, home), to_list(by))


@refuse_in_models
@attach_notes
def score_entrants(
    season: str | None = None, by: OneOrMany[str] = (), *, domain: str = "cdc"
) -> pd.DataFrame:
    """Return the rows of `score_files` for every ingested hub model in `season`, by default the latest."""
    home = open_home(domain)
    (fold,) = resolve_folds(home, [], to_list(season))
    if (table := query_hub_forecasts(home, fold.season)).empty:
        raise TapestryError(
            f"No hub model's forecasts of {fold.season} are ingested in domain {home.domain}."
        )
    return scoring.rank_forecasts(
        home, table.groupby("model"), [fold.season], partial(load_hub_tasks, home), to_list(by)
    )


@refuse_in_models
@attach_notes
def compare_models(
    *models: Model,
    seasons: OneOrMany[str] | None = None,
    seeds: OneOrMany[int] | None = None,
    by: OneOrMany[str] = BREAKDOWNS,
    all_pairs: bool = False,
    settings: Mapping[str, Any] | None = None,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Compare each of `models` with the last on their shared tasks. Return the rows of `compare --json`.

    A model is a recipe's name, an ingested entrant's, a path of hub files, or a forecaster object, whose
    recipe keys are `settings`. `by` lists the breakdowns. `all_pairs` compares each with every later one.
    """
    home, breakdowns = open_home(domain), resolve_breakdowns(to_list(by))
    sources = resolve_sources(home, models, resolve_options(options), settings)
    if len(sources) < 2:
        raise TapestryError(f"A comparison needs at least two models; got {len(sources)}.")
    pairs = combinations(sources, 2) if all_pairs else ((source, sources[-1]) for source in sources[:-1])
    folds = resolve_folds(home, sources, to_list(seasons))
    return compare_sources(
        home, list(pairs), folds, list(dict.fromkeys(to_list(seeds) or DEFAULT_SEEDS)), breakdowns
    )
