"""Write, reproduce and score weekly rounds."""

from pathlib import Path
from typing import Literal

import pandas as pd

from tapestry_assets.api.calls import (
    Day,
    FilePath,
    OneOrMany,
    attach_notes,
    parse_day,
    parse_optional_day,
    refuse_in_models,
    resolve_options,
    to_list,
)
from tapestry_assets.assets import reproduction, rounds, scorecard
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.submissions import RoundRequest
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.settings.domains import open_home
from tapestry_assets.submissions.delivery import write_files
from tapestry_assets.submissions.scorecard import TABLE_COLUMNS
from tapestry_models.errors import resolve_name
from tapestry_models.recipes.named import DEFAULT_RECIPE, DEFAULT_SEEDS


@refuse_in_models
def write_round(
    output_directory: FilePath,
    reference_date: Day | None = None,
    recipe: str = DEFAULT_RECIPE,
    seed: int = DEFAULT_SEEDS[0],
    *,
    hubs: OneOrMany[str] | None = None,
    allow_stale: bool = False,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Write the validated submissions and review page of a round, by default the coming one.

    Return one row per file: `round, deadline, edition, edition_directory, path`. `attrs["warnings"]` lists
    what to check before sending.
    """
    request = RoundRequest(recipe=recipe, seed=seed, allow_stale=allow_stale, hubs=tuple(to_list(hubs)))
    written = rounds.write_round(
        open_home(domain),
        parse_optional_day(reference_date),
        request,
        Path(output_directory),
        resolve_options(options),
    )
    files = pd.DataFrame(
        {
            "round": pd.Timestamp(written.edition.reference),
            "deadline": written.deadline,
            "edition": written.edition.number,
            "edition_directory": written.edition.directory,
            "path": written.paths,
        }
    )
    files.attrs = {"warnings": written.warnings, "notes": written.notes}
    return files


@refuse_in_models
@attach_notes
def reproduce_round(
    reference_date: Day,
    edition: int | None = None,
    *,
    output_directory: FilePath | None = None,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Make the files of `edition`, by default those sent, again from their record.

    Return one row per file: `edition, description, path, is_identical`, and the code's `differences`.
    """
    home, rows = open_home(domain), []
    for result in reproduction.reproduce_round(
        home, parse_day(reference_date), edition, resolve_options(options)
    ):
        rows += [
            (result.edition.number, result.edition.describe(), path, is_identical, result.differences)
            for path, is_identical in result.is_identical.items()
        ]
        if output_directory is not None:
            write_files(home, result.files, Path(output_directory))
    return pd.DataFrame(rows, columns=["edition", "description", "path", "is_identical", "differences"])


@refuse_in_models
def load_scorecard(
    season: str | None = None,
    table: Literal["summary", "rounds", "ranking", "decisions", "files"] = "summary",
    *,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Return one `table` of the scorecard of the files sent in `season`, by default the last with any."""
    name = resolve_name("table", table, TABLE_COLUMNS)
    card = scorecard.load_scorecard(build_graph(open_home(domain)), season, resolve_options(options))
    frame = getattr(card, name)
    frame.attrs["notes"] = card.notes
    return frame
