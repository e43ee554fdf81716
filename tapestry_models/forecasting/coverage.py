"""Which tasks of a forecast table are a recipe's own, and the notes that say so."""

import pandas as pd

from tapestry_models.data.domain import Domain
from tapestry_models.notes import add_note
from tapestry_models.recipes.external import Command, Plugin, Replay
from tapestry_models.recipes.recipe import Ensemble, Recipe

FALLBACK_NOTE, OMITTED_NOTE = "The baseline replaces missing forecasts of", "The recipe does not forecast"
MAX_LISTED_LOCATIONS = 4


def select_reported_rows(table: pd.DataFrame, recipe: Recipe, domain: Domain) -> pd.DataFrame:
    """Return the rows of `table` that count as the forecasts of `recipe`, and add notes on the rest.

    A built-in forecaster keeps every task of its `targets`. Any other loses the targets that it never
    forecasts, and stored forecasts lose every task that they lack.
    """
    targets = set(recipe.select_targets(domain))
    if isinstance(recipe.forecaster, Plugin | Command | Ensemble | Replay):
        targets &= set(table.loc[~table["is_fallback"], "signal"])
    if omitted := [name for name in domain.target_names if name not in targets]:
        add_note(f"{OMITTED_NOTE} {', '.join(omitted)}. Its scores and files cover only its other targets.")
    table = table[table["signal"].isin(targets) & ~(table["is_fallback"] & recipe.is_partial)]
    _note_fallbacks(table, domain)
    return table.reset_index(drop=True)


def is_coverage_note(note: str) -> bool:
    """Return whether `note` is from `select_reported_rows`, and so does not hold for an ensemble."""
    return note.startswith((FALLBACK_NOTE, OMITTED_NOTE))


def _note_fallbacks(table: pd.DataFrame, domain: Domain) -> None:
    """Add a note with the locations, or the share of the tasks, that have the baseline's forecasts."""
    names = {item.key: item.abbreviation or item.key for item in domain.locations if item.is_scored}
    descriptions = []
    for target, rows in table[table["location"].isin(names)].groupby("signal", sort=False):
        if locations := [names[key] for key in rows.loc[rows["is_fallback"], "location"].unique()]:
            share = f"{rows['is_fallback'].mean():.0%}"
            descriptions.append(
                f"{target} ({', '.join(locations) if len(locations) <= MAX_LISTED_LOCATIONS else share})"
            )
    if descriptions:
        add_note(f"{FALLBACK_NOTE} {', '.join(descriptions)}.")
