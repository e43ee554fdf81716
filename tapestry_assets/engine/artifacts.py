"""Artifacts: the encoded output of a stage, with a manifest that describes it."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from tapestry_assets.files import hash_parts

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

type ArtifactFormat = Literal["parquet", "safetensors", "json", "html"]


class InputProvenance(BaseModel):
    """A summary of the vintage rows behind an artifact."""

    rows: int = 0
    undated_rows: int = 0
    seasons: list[str] = []
    last_week: str | None = None
    last_release: str | None = None


class Fingerprint(BaseModel):
    """Everything that determines an artifact's content. Equal fingerprints share one artifact."""

    kind: str  # The first segment of the asset's name, such as `forecaster`.
    partition: str
    code: str
    domain: str
    settings: str
    device: str
    external: str
    parents: dict[str, str]  # A hash of the content of each input, by input name.

    @cached_property
    def key(self) -> str:
        return f"{self.kind}/{hash_parts(self.model_dump_json())}"


class Manifest(BaseModel):
    fingerprint: Fingerprint
    format: ArtifactFormat
    checksum: str
    row_count: int
    seconds: float
    provenance: InputProvenance | None = None
    notes: list[str] = []
    facts: dict[str, Any] = {}
    slice_versions: dict[str, str] = {}  # Hashes of parts of the content, for `Dependency.slice_name`.

    @cached_property
    def version(self) -> str:
        """The content hash that children's fingerprints hold."""
        return hash_parts(self.checksum, self.model_dump_json(include={"provenance", "notes", "facts"}))


@dataclass(frozen=True, eq=False)
class Artifact:
    """Artifacts compare by content, so that caches of decoded data can be keyed on them."""

    manifest: Manifest
    content: bytes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Artifact) and other.manifest.version == self.manifest.version

    def __hash__(self) -> int:
        return hash(self.manifest.version)

    def read_table(self) -> pd.DataFrame:
        import pyarrow as pa
        import pyarrow.parquet as pq

        return pq.ParquetFile(pa.BufferReader(self.content)).read().to_pandas()

    def read_state(self) -> dict[str, np.ndarray]:
        from safetensors.numpy import load

        return dict(sorted(load(self.content).items()))

    def read_json(self) -> Any:
        return json.loads(self.content)


def encode_value(value: Any, artifact_format: ArtifactFormat) -> bytes:
    match artifact_format:
        case "parquet":
            return value.to_parquet(index=False)
        case "safetensors":
            import numpy as np
            from safetensors.numpy import save

            return save({name: np.asarray(array, order="C") for name, array in value.items()})
        case "json":
            return json.dumps(value).encode()
        case "html":
            return value.encode()
