"""Decorators and argument conversions that the API's functions share."""

import sys
from collections.abc import Callable, Iterable
from datetime import date
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tapestry_assets.sources.parsing import parse_time_argument
from tapestry_assets.store.visibility import check_no_limit
from tapestry_models.errors import TapestryError
from tapestry_models.notes import collect_notes

if TYPE_CHECKING:
    from tapestry_assets.engine.executors import ExecutionOptions

type Day = str | date
type FilePath = str | PathLike[str]
type OneOrMany[Item] = Item | Iterable[Item]


def attach_notes[**Parameters](
    function: Callable[Parameters, pd.DataFrame],
) -> Callable[Parameters, pd.DataFrame]:
    """Put the notes added during a call in the result's `attrs["notes"]`, or on its error."""

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> pd.DataFrame:
        with collect_notes() as notes:
            try:
                frame = function(*args, **kwargs)
            except TapestryError as error:
                for note in notes:
                    error.add_note(note)
                raise
        frame.attrs["notes"] = list(dict.fromkeys([*frame.attrs.get("notes", ()), *notes]))
        return frame

    return call


def refuse_in_models[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Raise LeakError if a model under a visibility limit calls `function`."""

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        check_no_limit(f"`api.{function.__name__}`")
        return function(*args, **kwargs)

    return call


def to_list(value: Any) -> list[Any]:
    """Convert a `OneOrMany` argument. None is empty."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def to_existing_paths(paths: OneOrMany[FilePath]) -> list[Path]:
    converted = [Path(path) for path in to_list(paths)]
    if missing := [path for path in converted if not path.exists()]:
        raise TapestryError(f"{missing[0]}: no such file or directory.")
    return converted


def format_day(day: Day) -> str:
    """A timestamp at midnight, as a DataFrame holds dates, is its date."""
    return str(day).removesuffix(" 00:00:00")


def parse_day(day: Day) -> date:
    return parse_time_argument(format_day(day), allow_time=False).date()


def parse_optional_day(day: Day | None) -> date | None:
    return None if day is None else parse_day(day)


def resolve_options(options: ExecutionOptions | None) -> ExecutionOptions:
    from tapestry_assets.engine.executors import ExecutionOptions  # Slow to import, and queries need none.

    return options or ExecutionOptions(show_progress=sys.stderr.isatty())
