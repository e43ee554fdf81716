"""Each round's numbered editions in the home.

`rounds/<date>/<n>/` holds an edition's files. Beside it, `<n>.json` is its record, and `<n>.parquet` holds
its weekly quantiles and those that it would have had without each decision.
"""

import shutil
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path

import pandas as pd
from filelock import FileLock
from pydantic import ValidationError

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.domains import format_command
from tapestry_assets.settings.home import Home
from tapestry_assets.submissions.delivery import Files, get_page_path
from tapestry_assets.submissions.records import EditionRecord
from tapestry_models.errors import TapestryError
from tapestry_models.notes import add_note, collect_notes

SUBMITTED = 0  # The `decision` of the quantiles that are in the files.


@dataclass(frozen=True)
class Edition:
    directory: Path

    @property
    def number(self) -> int:
        return int(self.directory.name)

    @property
    def reference(self) -> date:
        return date.fromisoformat(self.directory.parent.name)

    @cached_property
    def record(self) -> EditionRecord | None:
        """None for an edition that version 0.1 stored."""
        path = self.directory.with_suffix(".json")
        try:
            return EditionRecord.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValidationError as error:
            raise TapestryError(f"The record {path} is corrupt. Restore it from a backup.") from error

    @property
    def made_at(self) -> datetime:
        if self.record:
            return self.record.made_at
        return datetime.fromtimestamp(min(path.stat().st_mtime for path in self.directory.iterdir()), UTC)

    def describe(self) -> str:
        plan = self.record and self.record.plan
        origin = f"{plan.recipe}, seed {plan.seed}" if plan else "recipe not recorded"
        return f"edition {self.number} of round {self.reference} ({origin})"

    def list_submissions(self) -> list[tuple[str, str]]:
        """Return the hub and the model of each submission file."""
        paths = sorted(self.directory.glob("*/model-output/*/*.csv"))
        return [(path.parents[2].name, path.parent.name) for path in paths]

    def read_files(self) -> Files:
        """Return the hubs' files, which are all but the review page."""
        paths = sorted(path for path in self.directory.glob("*/**/*") if path.is_file())
        return {path.relative_to(self.directory): path.read_bytes() for path in paths}

    def read_quantiles(self) -> pd.DataFrame:
        """Return a forecast table with a column `decision`: `SUBMITTED`, or the ID of the one left out."""
        if self.record:
            return pd.read_parquet(self.directory.with_suffix(".parquet"))
        from tapestry_assets.submissions.model_files import read_forecasts

        with collect_notes():
            table = read_forecasts(sorted(self.directory.glob("*/model-output/*/*.csv")))
        return table.assign(decision=SUBMITTED)

    def write_page(self, page: str, domain_name: str) -> None:
        write_atomically(self.directory / get_page_path(self.reference, domain_name), page)


def store_edition(
    home: Home, reference: date, files: Files, record: EditionRecord, quantiles: pd.DataFrame
) -> Edition:
    """Store the hubs' files as the round's next edition, unless its newest edition has the same ones."""
    with lock_round(home, reference):
        newest = find_newest_edition(home, reference)
        earlier_files = newest.read_files() if newest else {}
        if newest and earlier_files == files:
            if newest.record is None:
                _write_record(
                    newest.directory, record.model_copy(update={"made_at": newest.made_at}), quantiles
                )
            return Edition(newest.directory)
        if newest and any(earlier_files.get(name, content) != content for name, content in files.items()):
            add_note(f"These files differ from the round's earlier ones, which stay in {newest.directory}.")
        directory = home.rounds / str(reference) / str(newest.number + 1 if newest else 1)
        staging_directory = directory.with_name(".draft")
        shutil.rmtree(staging_directory, ignore_errors=True)
        for name, content in files.items():
            write_atomically(staging_directory / name, content)
        _write_record(directory, record, quantiles)
        return Edition(staging_directory.rename(directory))


def lock_round(home: Home, reference: date) -> FileLock:
    return FileLock(home.rounds / str(reference) / ".lock")


def list_kept_rounds(home: Home) -> list[date]:
    return [date.fromisoformat(path.name) for path in sorted(home.rounds.glob("????-??-??"))]


def list_editions(home: Home, reference: date) -> list[Edition]:
    editions = [Edition(path) for path in (home.rounds / str(reference)).glob("*") if path.name.isdecimal()]
    return sorted(editions, key=lambda edition: edition.number)


def find_newest_edition(home: Home, reference: date) -> Edition | None:
    return next(reversed(list_editions(home, reference)), None)


def get_edition(home: Home, reference: date, number: int | None) -> Edition:
    """Return edition `number` of a round. It may be None only if the round has one edition."""
    editions = list_editions(home, reference)
    if not editions:
        command = format_command(home, f"forecast --date {reference} --out DIR")
        raise TapestryError(f"Round {reference} has no edition in {home.rounds}. Make one with {command}.")
    if len(matches := [edition for edition in editions if number in (None, edition.number)]) == 1:
        return matches[0]
    lines = "".join(
        f"\n  {edition.describe()}, made {edition.made_at:%Y-%m-%d %H:%M} UTC, "
        f"for {', '.join(hub for hub, _ in edition.list_submissions())}"
        for edition in editions
    )
    problem = f"has no edition {number}" if number else f"has {len(editions)} editions"
    raise TapestryError(f"Round {reference} {problem}. Choose one with --edition:{lines}")


def _write_record(directory: Path, record: EditionRecord, quantiles: pd.DataFrame) -> None:
    write_atomically(directory.with_suffix(".parquet"), quantiles.to_parquet(index=False))
    write_atomically(directory.with_suffix(".json"), record.model_dump_json(indent=1))
