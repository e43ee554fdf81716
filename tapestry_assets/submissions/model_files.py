"""Find forecast files in the hubs' format, group them by model and read them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tapestry_assets.sources.forecast_files import find_misdated_rows, read_model_output, to_forecast_table
from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError
from tapestry_models.hub.extra_target_scores import SIGNAL_NAMES
from tapestry_models.notes import add_note
from tapestry_models.scoring.tasks import get_quantiles, has_valid_quantiles

SUFFIXES = (".csv", ".parquet")
MAX_FILES = 100_000


def group_files_by_model(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """A model's name is its files' name without the date. In a hub's clone only `model-output` counts."""
    models = defaultdict(list)
    for path in {file.resolve(): file for root in paths for file in _list_forecast_files(root)}.values():
        is_in_hub = path.absolute().parent.parent.name == "model-output"
        name = re.sub(r"^\d{4}-\d\d-\d\d[-_]?", "", path.stem)
        models[path.absolute().parent.name if is_in_hub or not name else name].append(path)
    return dict(sorted(models.items()))


def _list_forecast_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in path.rglob("[!.]*") if file.suffix.lower() in SUFFIXES and file.is_file()]
    files = [file for file in files if "model-output" in file.relative_to(path).parts] or files
    if not 0 < len(files) <= MAX_FILES:
        raise TapestryError(
            f"{path} holds {len(files):,} CSV or Parquet files; it must hold 1 to {MAX_FILES:,}."
        )
    return sorted(files)


def read_forecasts(paths: Sequence[Path], domain: Domain = CDC) -> pd.DataFrame:
    """Return the complete weekly quantile forecasts in one model's files, without duplicates."""
    table = pd.concat(
        [_read_weekly_forecasts(path, domain).assign(file=str(path)) for path in paths], ignore_index=True
    )
    is_complete = np.isfinite(get_quantiles(table, domain)).all(axis=1)
    _note_tasks(table[~is_complete], "lack a level or give it two values, and are not scored")
    _note_tasks(
        table[is_complete & ~has_valid_quantiles(table, domain)],
        "have crossing or out-of-range quantiles, and are scored as given",
    )
    return table[is_complete].drop(columns="file").drop_duplicates()


def read_extra_targets(paths: Sequence[Path]) -> pd.DataFrame:
    """Return the rows of FluSight's extra targets in one model's files."""
    tables = (read_model_output(path) for path in paths)
    types = dict.fromkeys(("target", "location", "output_type", "output_type_id"), object)
    rows = [table[table["target"].isin(SIGNAL_NAMES)].astype(types) for table in tables]
    return pd.concat(rows, ignore_index=True).drop_duplicates()


def _read_weekly_forecasts(path: Path, domain: Domain) -> pd.DataFrame:
    rows = read_model_output(path, domain)
    known_targets = {target.lower() for hub in domain.hubs for target in hub.targets.values()}
    for target in rows["target"].cat.categories:
        if target in SIGNAL_NAMES and domain.is_cdc:
            add_note(
                "The files also hold FluSight's rate change or peak targets. Score those with --categories."
            )
        elif target not in known_targets:
            add_note(f"Rows of the unknown target {target!r} are not scored.")
    for output_type in sorted(set(rows["output_type"].cat.categories) - {"quantile", "sample", "pmf"}):
        add_note(f"Rows of the output type {output_type!r} are not scored.")
    if misdated_count := find_misdated_rows(rows, domain).sum():
        add_note(
            f"In {misdated_count:,} row(s) of {path}, target_end_date contradicts the horizon. "
            "The horizon is used."
        )
    return to_forecast_table(rows, domain)


def _note_tasks(rows: pd.DataFrame, problem: str) -> None:
    if len(rows):
        first = rows.iloc[0]
        example = (
            f"{first['signal']}, location {first['location']}, horizon {first['horizon']} in {first['file']}"
        )
        add_note(f"{len(rows):,} task(s) {problem}. The first is {example}.")
