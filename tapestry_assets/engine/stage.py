"""A stage: one asset of the graph, declared as a plain function with its settings and parents."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel

from tapestry_assets.engine.artifacts import (
    Artifact,
    ArtifactFormat,
    Fingerprint,
    InputProvenance,
    Manifest,
    encode_value,
)
from tapestry_assets.engine.partitions import Partitioning, parse_fold_and_seed, parse_fold_name
from tapestry_assets.files import hash_parts
from tapestry_assets.settings.home import Home
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import Fold, get_fold
from tapestry_models.forecasting.network.device import use_device
from tapestry_models.notes import collect_notes
from tapestry_models.recipes.fits import ModelSpec


@dataclass(frozen=True)
class StageContext:
    """The argument of a stage's function. `inputs` holds each parent's artifacts by partition."""

    home: Home
    domain: Domain
    fingerprint: Fingerprint
    settings: Any
    inputs: Mapping[str, Mapping[str, Artifact]]
    worker_count: int = 1  # How many processes the stage may run at once.

    def __getitem__(self, name: str) -> Artifact:
        """Return the artifact of an input that maps to a single partition."""
        (artifact,) = self.inputs[name].values()
        return artifact

    @property
    def deadlines(self) -> Deadlines:
        return self.domain.deadlines

    @property
    def partition(self) -> str:
        return self.fingerprint.partition

    @property
    def fold(self) -> Fold:
        return get_fold(parse_fold_name(self.partition), self.domain)

    @property
    def seed(self) -> int:
        return parse_fold_and_seed(self.partition)[1]

    @property
    def inherited_notes(self) -> list[str]:
        artifacts = (artifact for partitions in self.inputs.values() for artifact in partitions.values())
        return list(dict.fromkeys(note for artifact in artifacts for note in artifact.manifest.notes))


@dataclass(frozen=True)
class StageOutput:
    """A stage's value in its `Stage.format`, and what to record in its manifest."""

    value: Any
    provenance: InputProvenance | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()  # In addition to those collected from `add_note`.
    slice_versions: dict[str, str] = field(default_factory=dict)
    inherits_notes: bool = True


@dataclass(frozen=True)
class Dependency:
    """A parent asset. `select` maps a child partition to parent partitions; the default is the same fold."""

    asset: str
    select: Callable[[str], Sequence[str]] | None = None
    slice_name: str | None = None  # Depend only on this entry of the parent's `Manifest.slice_versions`.


@dataclass(frozen=True)
class Batching:
    """Partitions whose keys are equal and not None may be computed together."""

    get_key: Callable[[Any, str], Hashable | None]  # Takes the stage's settings and the device.
    compute: Callable[[Sequence[StageContext]], list[StageOutput]]


@dataclass(frozen=True)
class Stage:
    name: str
    group: str
    description: str
    compute: Callable[[StageContext], StageOutput]
    partitioning: Partitioning | None = None
    dependencies: Mapping[str, Dependency] = field(default_factory=dict)  # By input name.
    settings: BaseModel | None = None
    format: ArtifactFormat = "parquet"
    # The models whose code or files `compute` loads at run time, which no static analysis can find.
    models: Sequence[ModelSpec] = ()
    # Hashes what `compute` reads from the home, outside the graph.
    hash_external: Callable[[Home], str] | None = None
    # Adapts the stage to one partition, where settings or parents differ between partitions.
    specialize: Callable[[Stage, str], Stage] | None = None
    batching: Batching | None = None
    contract: str | None = None  # A name for `contracts.get_contract`.
    display: Callable[[Artifact], dict[str, Any]] | None = None  # Metadata for the UI.
    uses_device: bool = False
    is_guarded: bool = False  # It raises LeakError on data that its fold forbids.
    is_trained: bool = False  # It may hold nothing but its fold's training seasons.
    is_remote: bool = False  # It reads no file, so any worker can compute it.
    is_eager: bool = False  # It is cheap, so the UI recomputes it to learn which descendants are stale.
    is_retained: bool = False  # Its artifacts are kept even when no asset partition refers to them.
    is_listed: bool = True  # It is a Dagster asset. A sweep's own stages are not.
    estimated_seconds: float = 0.5

    @property
    def kind(self) -> str:
        return self.name.partition("/")[0]

    def add_specialization(self, specialize: Callable[[Stage, str], Stage]) -> Stage:
        """Return a copy that applies `specialize` after its present specialization."""
        first = self.specialize or (lambda stage, _: stage)
        return replace(self, specialize=lambda stage, key: specialize(first(stage, key), key))


@dataclass(frozen=True)
class Task:
    """The computation of one partition or one batch. It can be pickled and sent to a worker."""

    compute: Callable[[StageContext], StageOutput]
    batching: Batching | None
    format: ArtifactFormat
    models: Sequence[ModelSpec]
    device: str
    contexts: Sequence[StageContext]

    def __call__(self) -> list[Artifact]:
        start = time.perf_counter()
        with use_device(self.device), collect_notes() as notes:
            if self.batching and len(self.contexts) > 1:
                outputs = self.batching.compute(self.contexts)
            else:
                outputs = [self.compute(context) for context in self.contexts]
        seconds = (time.perf_counter() - start) / len(outputs)
        pairs = zip(self.contexts, outputs, strict=True)
        return [self._encode(context, output, notes, seconds) for context, output in pairs]

    def _encode(
        self, context: StageContext, output: StageOutput, notes: list[str], seconds: float
    ) -> Artifact:
        content = encode_value(output.value, self.format)
        inherited_notes = context.inherited_notes if output.inherits_notes else []
        manifest = Manifest(
            fingerprint=context.fingerprint,
            format=self.format,
            checksum=hash_parts(content),
            row_count=len(output.value),
            seconds=seconds,
            provenance=output.provenance,
            notes=list(dict.fromkeys([*inherited_notes, *notes, *output.notes])),
            facts=output.facts,
            slice_versions=output.slice_versions,
        )
        return Artifact(manifest, content)
