"""Paired comparisons of recipes, entrants, files and forecaster objects."""

from collections.abc import Sequence

import pandas as pd

from tapestry_assets.assets.backtests import load_hub_tasks, run_backtests
from tapestry_assets.assets.model_sources import ModelSource, RecipeSource, SubmittedSource, format_caveats
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.settings.home import Home
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import Fold
from tapestry_models.data.location_keys import expand_location_keys
from tapestry_models.errors import TapestryError
from tapestry_models.notes import add_note, collect_notes
from tapestry_models.scoring.breakdowns import compare_breakdowns
from tapestry_models.scoring.phases import classify_phases
from tapestry_models.scoring.tasks import KEYS


def compare_sources(
    home: Home,
    pairs: Sequence[tuple[ModelSource, ModelSource]],
    folds: Sequence[Fold],
    seeds: Sequence[int],
    breakdowns: Sequence[str],
) -> pd.DataFrame:
    """Return `compare_breakdowns` of each pair of a model and its control, with a column `caveats`."""
    if len({fold.season for fold in folds}) < len(folds):
        raise TapestryError("Two of these folds cover the same rounds. Compare on one of them at a time.")
    domain, sources = (
        folds[0].domain,
        list({source.name: source for pair in pairs for source in pair}.values()),
    )
    with collect_notes() as task_notes:
        tasks = pd.concat([_load_tasks(home, fold) for fold in folds], ignore_index=True)
    for note in task_notes:
        add_note(note)
    if recipes := [
        source for source in sources if isinstance(source, RecipeSource)
    ]:  # In one parallel build.
        keys = [
            BacktestKey(recipe.name, fold.name, seed)
            for recipe in recipes
            for fold in folds
            for seed in seeds
        ]
        run_backtests(home, keys, recipes[0].options)
    scores = {
        source.name: [
            pd.concat([_load_scores(source, fold, seed, task_notes) for fold in folds], ignore_index=True)
            for seed in (seeds[:1] if isinstance(source, SubmittedSource) else seeds)
        ]
        for source in sources
    }
    table = compare_breakdowns(
        tasks, scores, [(model.name, control.name) for model, control in pairs], breakdowns, domain
    )
    table = expand_location_keys(table, domain).assign(caveats=format_caveats(home, sources, folds))
    table.attrs = {"domain": domain.name, "seasons": [fold.name for fold in folds]}
    return table


def _load_tasks(home: Home, fold: Fold) -> pd.DataFrame:
    tasks = _encode_keys(load_hub_tasks(home, fold.name), fold.domain)
    return tasks.assign(season=fold.name, phase=classify_phases(tasks, fold.domain))


def _load_scores(source: ModelSource, fold: Fold, seed: int, task_notes: Sequence[str]) -> pd.DataFrame:
    """Keep only what a comparison reads, and attribute the model's own notes to it."""
    scores = source.load_scores(fold, seed)
    for note in scores.attrs.pop("notes", ()):
        if note not in task_notes:
            add_note(f"{source.name}: {note}")
    return _encode_keys(scores[[*KEYS, "wis", "log_wis"]], fold.domain)


def _encode_keys(table: pd.DataFrame, domain: Domain) -> pd.DataFrame:
    """Categories take a fraction of the memory of strings."""
    categories = {"signal": domain.target_names, "location": domain.location_keys}
    return table.astype({column: pd.CategoricalDtype(values) for column, values in categories.items()})
