"""The marks that say which edition of a round a team sent to each hub."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.submissions.editions import SUBMITTED, Edition, get_edition, list_kept_rounds, lock_round
from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.recipes.config import FrozenConfig


class SentFile(FrozenConfig):
    reference: date
    hub: str
    model: str
    edition: int
    marked_at: AwareDatetime

    def open_edition(self, home: Home) -> Edition:
        return get_edition(home, self.reference, self.edition)


_SENT_FILES = TypeAdapter(list[SentFile])


def mark_sent(
    home: Home, reference: date, edition: int | None = None, hubs: Sequence[str] = ()
) -> list[SentFile]:
    """Mark an edition's files as sent, in place of any earlier mark of the same hub and model."""
    selected = get_edition(home, reference, edition)
    models = dict(selected.list_submissions())
    names = [resolve_name(f"hub of edition {selected.number}", hub, models) for hub in hubs] or models
    marks = {
        (hub, models[hub]): SentFile(
            reference=reference,
            hub=hub,
            model=models[hub],
            edition=selected.number,
            marked_at=datetime.now(UTC),
        )
        for hub in names
    }
    with lock_round(home, reference):
        earlier = {(file.hub, file.model): file for file in read_sent_files(home, reference)}
        return _write_sent_files(home, reference, list((earlier | marks).values()))


def unmark_sent(home: Home, reference: date, hubs: Sequence[str] = ()) -> list[SentFile]:
    """Remove the round's marks of `hubs`, or of all. Return those that remain."""
    if not read_sent_files(home, reference):
        raise TapestryError(f"No edition of round {reference} is marked as sent.")
    with lock_round(home, reference):
        files = read_sent_files(home, reference)
        names = [resolve_name("marked hub", hub, {file.hub for file in files}) for hub in hubs]
        return _write_sent_files(home, reference, [file for file in files if names and file.hub not in names])


def read_sent_files(home: Home, reference: date) -> list[SentFile]:
    path = _get_marks_path(home, reference)
    try:
        return _SENT_FILES.validate_json(path.read_bytes()) if path.exists() else []
    except ValidationError as error:
        raise TapestryError(f"{path} is corrupt. Delete it, and mark the round as sent again.") from error


def list_sent_rounds(home: Home, domain: Domain, season: str) -> dict[date, list[SentFile]]:
    references = (day for day in list_kept_rounds(home) if domain.get_round_season(day) == season)
    return {reference: files for reference in references if (files := read_sent_files(home, reference))}


def read_sent_quantiles(home: Home, files: Sequence[SentFile]) -> pd.DataFrame:
    """Return `Edition.read_quantiles` of what one round's `files` hold, with a column `model`.

    The quantiles without a decision also cover the hubs that it excluded from the edition.
    """
    domain, tables = read_domain(home), []
    hub_names = {signal: domain.get_hub(signal).name for signal in domain.target_names}
    for number, file in {file.edition: file for file in files}.items():
        table = file.open_edition(home).read_quantiles()
        hubs = table["signal"].map(hub_names)
        is_sent = hubs.isin([other.hub for other in files if other.edition == number])
        is_withheld = ~hubs.isin(
            [
                *hubs[table["decision"] == SUBMITTED],
                *(other.hub for other in files if other.model == file.model),
            ]
        )
        tables.append(table[is_sent | is_withheld].assign(model=file.model))
    return pd.concat(tables).drop_duplicates(["model", "decision", "signal", "location", "horizon"])


def _get_marks_path(home: Home, reference: date) -> Path:
    return home.rounds / str(reference) / "sent.json"


def _write_sent_files(home: Home, reference: date, files: list[SentFile]) -> list[SentFile]:
    write_atomically(_get_marks_path(home, reference), _SENT_FILES.dump_json(files, indent=1))
    return files
