"""The artifact store: artifacts by key, and a reference from each asset partition to its latest key.

Every file is written atomically and data files are named by their checksum, so no lock is needed.
"""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import ValidationError

from tapestry_assets.engine.artifacts import Artifact, Manifest
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.files import hash_parts, write_atomically
from tapestry_assets.settings.home import Home
from tapestry_assets.store.visibility import check_no_limit
from tapestry_models.errors import TapestryError

RETENTION_SECONDS = 24 * 3600  # An unreferenced artifact outlives any command that may still read it.
REFERENCE_SUFFIX = ".key"


class ArtifactStore:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._artifacts, self._references = home.assets / "artifacts", home.assets / "references"

    def get_data_path(self, manifest: Manifest) -> Path:
        return self._artifacts / manifest.fingerprint.key / f"{manifest.checksum}.{manifest.format}"

    def read(self, key: str) -> Artifact | None:
        """Return the artifact, or None if it is missing or fails its checksums."""
        check_no_limit("A stored asset")
        try:
            checksum, _, text = (self._artifacts / key / "manifest").read_bytes().partition(b"\n")
            if checksum != hash_parts(text).encode():
                return None
            manifest = Manifest.model_validate_json(text)
            content = self.get_data_path(manifest).read_bytes()
        except FileNotFoundError, NotADirectoryError, ValidationError:
            return None
        return Artifact(manifest, content) if hash_parts(content) == manifest.checksum else None

    def require(self, key: str) -> Artifact:
        if (artifact := self.read(key)) is None:
            raise TapestryError(
                f"Artifact {self._artifacts / key} was deleted or corrupted while in use. "
                "Run the command again to rebuild it."
            )
        return artifact

    def write(self, artifact: Artifact) -> None:
        path, text = self.get_data_path(artifact.manifest), artifact.manifest.model_dump_json(indent=2)
        write_atomically(path, artifact.content)
        write_atomically(path.with_name("manifest"), f"{hash_parts(text)}\n{text}")

    def read_reference(self, node: AssetPartition) -> str | None:
        """Return the key that `node` was last materialized with, whether or not it is still fresh."""
        try:
            return self._get_reference_path(node).read_text("ascii", "replace").replace("\0", "")
        except FileNotFoundError:
            return None

    def read_latest(self, node: AssetPartition) -> Artifact | None:
        key = self.read_reference(node)
        return self.read(key) if key else None

    def require_latest(self, node: AssetPartition) -> Artifact:
        return self.require(self.read_reference(node) or str(node))

    def write_reference(self, node: AssetPartition, key: str) -> None:
        if previous := self.read_reference(node):
            with suppress(FileNotFoundError):
                os.utime(self._artifacts / previous)  # Its retention period starts now.
        write_atomically(self._get_reference_path(node), key)

    def list_partitions(self, asset: str) -> list[str]:
        """Return the partitions of `asset` that have been materialized."""
        paths = (self._references / asset).glob(f"*{REFERENCE_SUFFIX}")
        return sorted(unquote(path.name.removesuffix(REFERENCE_SUFFIX)) for path in paths)

    def delete_unreferenced(self, kind: str) -> None:
        """Delete the artifacts of `kind` that have had no reference for `RETENTION_SECONDS`."""
        references = (self._references / kind).rglob(f"*{REFERENCE_SUFFIX}")
        referenced = {self._artifacts / path.read_text("ascii", "replace") for path in references}
        for directory in {*(self._artifacts / kind).glob("*")} - referenced:
            with suppress(FileNotFoundError):  # Another process may be deleting it too.
                if directory.stat().st_mtime < time.time() - RETENTION_SECONDS:
                    shutil.rmtree(directory)

    def _get_reference_path(self, node: AssetPartition) -> Path:
        return self._references / node.asset / f"{quote(node.partition, safe='')}{REFERENCE_SUFFIX}"
