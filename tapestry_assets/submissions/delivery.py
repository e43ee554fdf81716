"""Encode submission files, and write them to an output directory."""

import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import pandas as pd
from filelock import FileLock

from tapestry_assets.csv_cells import escape_cell
from tapestry_assets.files import hash_file, replace_atomically, write_atomically
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.yaml_files import format_yaml
from tapestry_models.data.domain import CDC_NAME
from tapestry_models.data.hubs import Hub
from tapestry_models.errors import TapestryError
from tapestry_models.notes import add_note

Files = dict[Path, bytes]  # By path relative to the output directory.
QUOTED_CHARACTERS = re.compile(r'[,"\r\n]')
TEMPORARY_FILE_PATTERN = f".{'[0-9a-f]' * 32}.tmp"  # Matches only `replace_atomically`'s files.


def get_submission_path(hub: Hub, model: str, reference: date) -> Path:
    return Path(hub.name, "model-output", model, f"{reference}-{model}.csv")


def get_page_path(reference: date, domain_name: str = CDC_NAME) -> Path:
    """Other domains' pages carry their name, because several may share an output directory."""
    return Path(f"{reference}{'' if domain_name == CDC_NAME else f'-{domain_name}'}-review.html")


def build_submission_file(hub: Hub, model: str, reference: date, table: pd.DataFrame) -> Files:
    """A hub's names stay as its configuration spells them. A user's own are escaped for spreadsheets.

    Encoding each distinct cell once is several times as fast as `DataFrame.to_csv`.
    """

    def encode_cell(cell: str) -> str:
        text = escape_cell(cell) if hub.is_local else cell
        return f'"{text.replace('"', '""')}"' if QUOTED_CHARACTERS.search(text) else text

    columns = [
        [
            encode_cell(name),
            *(cells if name == "value" else cells.astype("category").map(encode_cell)).tolist(),
        ]
        for name, cells in table.items()
    ]
    text = "\n".join([*map(",".join, zip(*columns, strict=True)), ""])
    return {get_submission_path(hub, model, reference): text.encode()}


def build_metadata_file(hub: Hub, model: str, metadata: Mapping[str, object]) -> Files:
    text = format_yaml(metadata)
    return {Path(hub.name, "model-metadata", f"{model}.yml"): text.encode()}


def write_files(home: Home, files: Files, output_directory: Path, removed: Iterable[Path] = ()) -> list[Path]:
    """Write `files` under `output_directory`. If any write fails, no existing file is replaced.

    An existing file with different content is first backed up in the home, as is one in `removed`.
    """
    removed = [name for name in removed if (output_directory / name).is_file()]
    for name in (*files, *removed):
        if not (output_directory / name).parent.resolve().is_relative_to(output_directory.resolve()):
            raise TapestryError(
                f"{(output_directory / name).parent} is a link that leads out of {output_directory}."
            )
    backup_directory = home.rounds / "replaced"

    def back_up(path: Path) -> None:
        write_atomically(backup_directory / hash_file(path)[:12] / path.name, path.read_bytes())

    home.rounds.mkdir(parents=True, exist_ok=True)
    with FileLock(home.rounds / ".lock"), ExitStack() as pending:
        for directory in {(output_directory / name).parent for name in files}:
            for orphan in directory.glob(TEMPORARY_FILE_PATTERN):
                orphan.unlink()
        for name, content in files.items():
            path = output_directory / name
            if path.is_file() and not path.is_symlink() and path.read_bytes() != content:
                back_up(path)
                if path.suffix != ".html":
                    add_note(
                        f"Replaced different files in {output_directory}. Backups are in {backup_directory}."
                    )
            pending.enter_context(replace_atomically(path)).write_bytes(content)
        for path in (output_directory / name for name in removed):
            back_up(path)
            path.unlink()
            add_note(f"Removed {path}, whose hub is now excluded. A backup is in {backup_directory}.")
    return [output_directory / name for name in files]
