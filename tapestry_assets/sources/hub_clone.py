"""The head of a hub's clone, whose files are read by path."""

from dataclasses import dataclass
from pathlib import Path

from tapestry_assets.sources.git import Repository
from tapestry_assets.sources.table_files import check_size
from tapestry_models.errors import TapestryError


@dataclass(frozen=True)
class HubClone:
    source: str  # Names the clone in messages.
    repository: Repository
    blobs: dict[str, str]  # By path.
    has_history: bool = True  # False if Tapestry committed a plain directory's content at each ingest.

    @classmethod
    def open(cls, source: str, directory: Path, has_history: bool = True) -> HubClone:
        try:
            repository = Repository.open(directory)
        except TapestryError as error:
            raise TapestryError(
                f"{source} is not the root directory of a hub's git clone. To ingest tables, pass their file "
                f"paths; for a hub with no git history, run `tapestry init` on it. ({error})"
            ) from error
        return cls(
            source, repository, {file.path: file.blob for file in repository.list_files()}, has_history
        )

    def read_file(self, path: str, blob: str | None = None) -> bytes:
        """Read `path` at the head, or its version `blob`."""
        blob = blob or self.blobs[path]
        check_size(f"{self.source}: {path}", self.repository.get_blob_sizes([blob])[blob])
        return self.repository.read_blob(blob)
