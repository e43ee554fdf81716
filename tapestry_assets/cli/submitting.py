"""Options and output shared by the commands that write or read hub files."""

import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tapestry_models.errors import TapestryError

DATE_FORMATS = ["%Y-%m-%d"]

Out = Annotated[
    Path, Option("--out", file_okay=False, help="The output directory, with one subdirectory per hub.")
]
OneRecipe = Annotated[list[str] | None, Option("--recipe", help="A recipe's name. Default: pooled.")]
OneSeed = Annotated[list[int] | None, Option("--seed", min=0, max=2**31, help="Default: 42.")]
Hubs = Annotated[list[str] | None, Option("--hub", help="Such as flusight; repeats. Default: all.")]
RoundDate = Annotated[
    datetime | None,
    Option("--date", formats=DATE_FORMATS, help="The round's reference date. Default: the coming round."),
]
RoundArgument = Annotated[
    datetime, Argument(metavar="ROUND", formats=DATE_FORMATS, help="The round's reference date.")
]
EditionNumber = Annotated[int | None, Option("--edition", min=1, help="The edition's number.")]


def resolve_recipe_and_seed(recipes: list[str] | None, seeds: list[int] | None) -> tuple[str, int]:
    """Reject a repeated --recipe or --seed, which other commands accept, rather than ignore it."""
    from tapestry_models.recipes.named import DEFAULT_RECIPE, DEFAULT_SEEDS

    if len(set(recipes or ())) > 1 or len(set(seeds or ())) > 1:
        raise TapestryError("Hub files hold one forecast: give one --recipe and one --seed.")
    return (recipes or [DEFAULT_RECIPE])[0], (seeds or DEFAULT_SEEDS)[0]


def print_notes(notes: Iterable[object], label: str = "Note") -> None:
    for text in notes:
        print(f"{label}: {text}", file=sys.stderr)
