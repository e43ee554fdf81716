"""One interface to the forecasts and scores of a recipe, an entrant, files or a forecaster object."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from tapestry_assets.assets.backtests import find_default_fold, load_hub_tasks, load_table
from tapestry_assets.assets.object_backtests import ObjectBacktest, backtest_object
from tapestry_assets.assets.tasks import list_task_seasons
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import get_recipe, load_recipes
from tapestry_assets.store import queries
from tapestry_assets.store.domains import load_domain
from tapestry_assets.submissions.model_files import group_files_by_model, read_forecasts
from tapestry_assets.submissions.scoring import score_model
from tapestry_models.data.archive import to_round_indices
from tapestry_models.data.folds import Fold, get_fold
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.weeks import get_season_weeks


class ArrayForecaster(Protocol):
    def fit(self, training: Any, seed: int, /) -> Any: ...

    def predict(self, state: Any, view: Any, samples: int, rng: Any, /) -> Any: ...


class FrameForecaster(Protocol):
    @property
    def predict_frame(self) -> Callable[..., pd.DataFrame]: ...


type Model = str | PathLike[str] | ArrayForecaster | FrameForecaster


@dataclass(frozen=True)
class RecipeSource:
    name: str
    home: Home
    options: ExecutionOptions
    is_realtime: bool

    def load_forecasts(self, fold: Fold, seed: int) -> pd.DataFrame:
        return load_table(self.home, BacktestKey(self.name, fold.name, seed), "forecasts", self.options)

    def load_scores(self, fold: Fold, seed: int) -> pd.DataFrame:
        return load_table(self.home, BacktestKey(self.name, fold.name, seed), "scores", self.options)


@dataclass(frozen=True)
class ObjectSource:
    name: str
    run_backtest: Callable[[str, int], ObjectBacktest]  # Takes a fold's name and a seed.
    is_realtime: bool

    def load_forecasts(self, fold: Fold, seed: int) -> pd.DataFrame:
        return self.run_backtest(fold.name, seed).forecasts

    def load_scores(self, fold: Fold, seed: int) -> pd.DataFrame:
        return self.run_backtest(fold.name, seed).scores


@dataclass(frozen=True)
class SubmittedSource:
    """An entrant or files. Their forecasts do not depend on the seed."""

    name: str
    home: Home
    read_season: Callable[[Fold], pd.DataFrame]
    is_realtime: bool = True

    def load_forecasts(self, fold: Fold, seed: int) -> pd.DataFrame:
        if (table := self.read_season(fold)).empty:
            raise TapestryError(f"{self.name} has no complete quantile forecast in {fold.season}.")
        return table

    def load_scores(self, fold: Fold, seed: int) -> pd.DataFrame:
        table, tasks = self.load_forecasts(fold, seed), load_hub_tasks(self.home, fold.name)
        return score_model(self.name, table, tasks, fold.domain)


type ModelSource = RecipeSource | ObjectSource | SubmittedSource


def resolve_sources(
    home: Home, models: Sequence[Model], options: ExecutionOptions, settings: Mapping[str, Any] | None
) -> list[ModelSource]:
    """Return the sources of `models`, under distinct names. A directory may hold several models."""
    if settings and all(isinstance(model, str | PathLike) for model in models):
        raise TapestryError(
            "`settings` applies only to a forecaster object. Define a recipe in recipes.yaml."
        )
    resolved = [
        (model, source) for model in models for source in _resolve_model(home, model, options, settings or {})
    ]
    counts, sources = Counter(source.name for _, source in resolved), []
    for position, (model, source) in enumerate(resolved, 1):
        if counts[source.name] > 1 and not isinstance(source, RecipeSource) and model != source.name:
            origin = position if isinstance(source, ObjectSource) else model
            source = replace(source, name=f"{source.name} ({origin})")
        sources.append(source)
    return sources


def resolve_source(
    home: Home, model: Model, options: ExecutionOptions, settings: Mapping[str, Any] | None
) -> ModelSource:
    source, *others = resolve_sources(home, [model], options, settings)
    if others:
        raise TapestryError(f"{model} holds {len(others) + 1} models, such as {source.name}; expected one.")
    return source


def resolve_folds(home: Home, sources: Sequence[ModelSource], seasons: Sequence[str]) -> list[Fold]:
    """Return the folds `seasons` in order. The default is the latest that every entrant and file covers."""
    domain = load_domain(home)
    submitted = [source for source in sources if isinstance(source, SubmittedSource)]
    if seasons or not submitted:
        folds = {get_fold(name, domain) for name in seasons or [find_default_fold(home)]}
        return sorted(folds, key=lambda fold: fold.name)
    for season in reversed(list_task_seasons(home, domain)):
        if all(len(source.read_season(get_fold(season, domain))) for source in submitted):
            return [get_fold(season, domain)]
    names = " and ".join(source.name for source in submitted)
    raise TapestryError(f"No season that can be scored has forecasts of {names}.")


def format_caveats(home: Home, sources: Sequence[ModelSource], folds: Sequence[Fold]) -> str:
    """Return the short labels that any table or figure of these results must carry."""
    is_optimistic = any(fold.lacks_release_history for fold in folds)
    labels = [
        *(["synthetic data"] if queries.is_synthetic(home) else []),
        *(f"{fold.name} is retrospective" for fold in folds if fold.is_retrospective),
        *(["optimistic: no release history"] if is_optimistic else []),
        *(f"{source.name} is not real-time" for source in sources if not source.is_realtime),
    ]
    return "; ".join(labels)


def _resolve_model(
    home: Home, model: Model, options: ExecutionOptions, settings: Mapping[str, Any]
) -> list[ModelSource]:
    """A string is a recipe's name, else an entrant's, else a path."""
    if not isinstance(model, str | PathLike):
        run_backtest = partial(backtest_object, home, model, options=options, **settings)
        return [
            ObjectSource(
                type(model).__name__, run_backtest, settings.get("protocol", "realtime") == "realtime"
            )
        ]
    recipes, entrants = load_recipes(home), queries.list_hub_models(home)
    is_name = isinstance(model, str) and (
        model.lower() in map(str.lower, [*entrants, *recipes])
        or (Path(model).name == model and not Path(model).exists())
    )
    if not is_name:
        return _read_files(home, Path(model))
    if (name := resolve_name("recipe, entrant or path", str(model), [*entrants, *recipes])) in recipes:
        return [RecipeSource(name, home, options, get_recipe(home, name)[1].realtime)]
    return [SubmittedSource(name, home, cache(partial(_query_entrant, home, name)))]


def _query_entrant(home: Home, name: str, fold: Fold) -> pd.DataFrame:
    return queries.query_model_forecasts(home, fold.season, name).drop(columns="model")


def _read_files(home: Home, path: Path) -> list[ModelSource]:
    if not path.exists():
        raise TapestryError(f"{path}: no such file or directory.")
    domain = load_domain(home)
    return [
        SubmittedSource(name, home, partial(_select_season, read_forecasts(paths, domain)))
        for name, paths in group_files_by_model([path]).items()
    ]


def _select_season(table: pd.DataFrame, fold: Fold) -> pd.DataFrame:
    rounds, season = to_round_indices(table["reference_date"], fold.domain), get_season_weeks(fold.season)
    return table[(season.start <= rounds) & (rounds < season.stop)].reset_index(drop=True)
