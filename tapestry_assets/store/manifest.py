"""The manifest lists every stored file. Replacing it atomically commits an ingest.

The field names of `ManifestEntry` and `StoredFile` are the JSON keys of the stored format, so renaming one
requires a new `FORMAT_VERSION`. Format 1 lacks the fields from `id` on. It is read with their defaults,
and the next commit rewrites it as format 2.
"""

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from tapestry_assets.files import hash_file, write_atomically
from tapestry_assets.settings.domains import format_domain_option
from tapestry_assets.settings.home import Home
from tapestry_models.errors import TapestryError

FORMAT_VERSION = 2
LAST_YEAR = 2099  # Upper bound for stored weeks and release times.


@dataclass(frozen=True)
class StoredFile:
    """One stored file, named after its SHA-256."""

    digest: str
    holds: str  # The content type: "releases", "forecasts", "extra targets" or "config".
    name: str = ""  # The model of forecasts, or the file name of a hub's config.
    season: str = ""


@dataclass(frozen=True)
class ManifestEntry:
    """One ingest: the files that one command stored from one source."""

    source: str
    command: str  # The command ID, which is its start time. `undo` reverts the entries that share it.
    edition: int = 0  # Sort key for the versions of a hub.
    parts: list[StoredFile] = field(default_factory=list)
    seen: dict[str, str] = field(default_factory=dict)  # Inputs already read, mapped to their versions.
    id: int = 0  # Assigned on commit, and never reused.
    path: str = ""  # The absolute path of a local file, which identifies it as a source.
    replaces: list[tuple[int, str]] = field(default_factory=list)  # The entry ID and digest of each part.
    duplicates: list[tuple[int, str]] = field(default_factory=list)  # Parts that already hold all its rows.
    undone: str = ""  # The ID of the `undo` command, while the entry is undone.
    purged: bool = False

    @property
    def origin(self) -> str:
        return self.path or self.source

    @property
    def replaced_ids(self) -> set[int]:
        return {entry_id for entry_id, _ in self.replaces}


def read_entries(home: Home) -> list[ManifestEntry]:
    """Return the entries that make up the store's current content."""
    return filter_active_entries(read_ledger(home))


def filter_active_entries(ledger: Sequence[ManifestEntry]) -> list[ManifestEntry]:
    """Drop the undone entries, replaced parts, and the parts of an entry that only duplicates active ones."""
    entries = [entry for entry in ledger if not entry.undone]
    keys = {(entry.id, part.digest) for entry in entries for part in entry.parts}
    keys -= {key for entry in entries for key in entry.replaces}
    return [
        replace(entry, parts=[])
        if entry.duplicates and keys.issuperset(entry.duplicates)
        else replace(entry, parts=[part for part in entry.parts if (entry.id, part.digest) in keys])
        for entry in entries
    ]


def read_ledger(home: Home) -> list[ManifestEntry]:
    """Return every entry in commit order, including undone and purged ones."""
    path = get_manifest_path(home)
    if not path.exists() and not get_parts_directory(home).exists():
        return []
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT_VERSION:
            raise TapestryError(
                f"The store in {home.root} has format {manifest['format']}, and this version of Tapestry "
                f"reads format {FORMAT_VERSION}. Upgrade Tapestry, or change TAPESTRY_HOME."
            )
        if manifest["checksum"] != compute_checksum(manifest["entries"]):
            raise ValueError("its checksum does not match")
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise TapestryError(
            f"The store's manifest {path} is missing or corrupt. Restore it from a backup, "
            f"or move {home.store} away and ingest again."
        ) from error
    return _assign_ids([_parse_entry(record) for record in manifest["entries"]])


def _parse_entry(record: dict[str, Any]) -> ManifestEntry:
    parts = [StoredFile(**part) for part in record["parts"]]
    keys = {name: [tuple(key) for key in record.get(name, [])] for name in ("replaces", "duplicates")}
    fields: dict[str, Any] = {**record, **keys, "parts": parts}
    return ManifestEntry(**fields)


def _assign_ids(entries: Sequence[ManifestEntry]) -> list[ManifestEntry]:
    new_ids = itertools.count(max((entry.id for entry in entries), default=0) + 1)
    return [entry if entry.id else replace(entry, id=next(new_ids)) for entry in entries]


def write_entries(home: Home, entries: Sequence[ManifestEntry]) -> None:
    """Replace the whole ledger with `entries`."""
    records = [asdict(entry) for entry in _assign_ids(entries)]
    manifest = {"format": FORMAT_VERSION, "checksum": compute_checksum(records), "entries": records}
    write_atomically(get_manifest_path(home), json.dumps(manifest, indent=1) + "\n")


def compute_checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def get_manifest_path(home: Home) -> Path:
    return home.store / "manifest.json"


def get_parts_directory(home: Home) -> Path:
    return home.store / "parts"


def get_part_path(home: Home, part: StoredFile) -> Path:
    return get_parts_directory(home) / f"{part.digest}.{'txt' if part.holds == 'config' else 'parquet'}"


def get_verified_path(home: Home, entry: ManifestEntry, part: StoredFile) -> Path:
    """Return the path of `part` after verifying its SHA-256."""
    path = get_part_path(home, part)
    if not path.is_file() or hash_file(path) != part.digest:
        raise TapestryError(
            f"The stored file {path}, with {part.holds} from {entry.source!r}, is missing or corrupt. "
            "Restore it from a backup, or "
            + (
                ""
                if entry.undone
                else f"run `tapestry undo {entry.id}{format_domain_option(home.domain)}` and "
            )
            + "ingest that source again."
        )
    return path
