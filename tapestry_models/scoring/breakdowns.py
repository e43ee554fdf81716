"""The table of paired comparisons: overall and by season, horizon, phase and location, on both scales."""

from collections.abc import Mapping, Sequence

import pandas as pd

from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.notes import add_note
from tapestry_models.scoring.bootstrap import MIN_ROUNDS, PairedChange
from tapestry_models.scoring.pairs import SCORE_BY_SCALE, PairedScores

OVERALL = "overall"
BREAKDOWNS = ("season", "horizon", "phase", "location")
RENAMED = {"task_count": "tasks", "first": "relative_wis", "second": "control_relative_wis"}
COLUMNS = ["model", "control", "scale", "by", *BREAKDOWNS, "signal", *RENAMED.values(), *PairedChange._fields]


def resolve_breakdowns(options: Sequence[str]) -> list[str]:
    """Accept comma-separated names, and `signal`, by which every row is split anyway."""
    names = {
        resolve_name("breakdown", name, ("signal", *BREAKDOWNS))
        for text in options
        for name in text.split(",")
    }
    return [name for name in BREAKDOWNS if name in names]


def compare_breakdowns(
    tasks: pd.DataFrame,
    scores: Mapping[str, Sequence[pd.DataFrame]],
    pairs: Sequence[tuple[str, str]],
    breakdowns: Sequence[str],
    domain: Domain,
) -> pd.DataFrame:
    """Return `COLUMNS` for each pair of a model and its control. `tasks` has a column per breakdown."""
    tables = []
    for scale, column in SCORE_BY_SCALE.items():
        if tasks[f"ensemble_{column}"].isna().all():
            add_note("The log scale is defined for counts, and these targets have none.")
            continue
        paired = PairedScores(tasks, scores, domain, scale)
        for model, control in pairs:
            for breakdown in (OVERALL, *breakdowns):
                rows = paired.compare_groups(model, control, [] if breakdown == OVERALL else [breakdown])
                if len(rows):
                    tables.append(rows.assign(model=model, control=control, scale=scale, by=breakdown))
                elif scale == "natural":
                    add_note(f"{model} and {control} share no scored task.")
    if not tables:
        raise TapestryError("There is nothing to compare: no pair of these models shares a scored task.")
    table = pd.concat(tables, ignore_index=True).rename(columns=RENAMED).reindex(columns=COLUMNS)
    if table["low"].isna().any():
        add_note(f"A row with fewer than {MIN_ROUNDS} rounds has no interval.")
    return table.astype(dict.fromkeys(BREAKDOWNS, object) | {"horizon": "Int64"})
