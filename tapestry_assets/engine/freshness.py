"""Freshness: the fingerprint that each partition must have now, and the stored artifact that has it."""

from dataclasses import replace
from functools import cache

from tapestry_assets.engine.artifacts import Artifact, Fingerprint, Manifest
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.model_versions import hash_model
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.stage import Dependency, Stage, StageContext
from tapestry_assets.engine.versions import (
    hash_code,
    hash_libraries,
)
from tapestry_assets.files import hash_parts
from tapestry_assets.store.visibility import check_no_limit
from tapestry_models.errors import TapestryError
from tapestry_models.recipes.fits import ModelSpec

DEFAULT_DEVICE = "cpu"


class Resolver:
    """A snapshot of freshness. Plug-in code and external inputs are hashed once, so create one per build.

    With `device=None`, a partition stays fresh on whichever device last materialized it.
    """

    def __init__(self, graph: Graph, device: str | None = None) -> None:
        check_no_limit("A backtest result, which spans a whole season,")
        self.graph, self.device = graph, device
        self._manifests: dict[AssetPartition, Manifest | None] = {}
        # Moved deadlines reach a partition through its parents' content, so that other rounds stay fresh.
        self._domain_digest = replace(graph.domain, deadlines=replace(graph.deadlines, moved=())).digest
        self._model_hashes: dict[str, str] = {}
        self._hash_external = cache(lambda hash_external: hash_external(graph.home))

    def resolve(self, node: AssetPartition) -> Manifest | None:
        """Return the manifest of the fresh artifact of `node`, or None if it must be computed."""
        if node not in self._manifests:
            self._manifests[node] = self._find_manifest(node)
        return self._manifests[node]

    def load(self, node: AssetPartition) -> Artifact:
        if (manifest := self.resolve(node)) is None:
            raise TapestryError(f"{node} is missing or stale. Run the command again to rebuild it.")
        return self.graph.store.require(manifest.fingerprint.key)

    def create_context(self, node: AssetPartition, worker_count: int = 1) -> StageContext | None:
        """Return the argument of the stage's function for `node`, or None while a parent is not fresh."""
        if (fingerprint := self.compute_fingerprint(node)) is None:
            return None
        inputs = {
            name: {parent.partition: self.load(parent) for parent in parents}
            for name, parents in self.graph.map_inputs(node).items()
        }
        settings = self.graph.get_stage(node).settings
        return StageContext(self.graph.home, self.graph.domain, fingerprint, settings, inputs, worker_count)

    def accept(self, node: AssetPartition, manifest: Manifest) -> None:
        """Register the artifact that has just been computed for `node`."""
        self._manifests[node] = manifest

    def invalidate(self, node: AssetPartition) -> None:
        """Forget a lookup of `node`, because its parents have been computed since."""
        self._manifests.pop(node, None)

    def compute_fingerprint(self, node: AssetPartition, device: str | None = None) -> Fingerprint | None:
        """Return the fingerprint that `node` must have, or None while a parent is not fresh."""
        parents = self._hash_inputs(node)
        if None in parents.values():
            return None
        stage = self.graph.get_stage(node)
        return Fingerprint(
            kind=stage.kind,
            partition=node.partition,
            code=self._hash_stage_code(stage),
            domain=self._domain_digest,
            settings=_dump_settings(stage),
            device=(stage.uses_device and (device or self.device)) or DEFAULT_DEVICE,
            external=self._hash_external(stage.hash_external) if stage.hash_external else "",
            parents={name: version for name, version in parents.items() if version},
        )

    def find_changed_parents(self, node: AssetPartition, stored: Fingerprint) -> list[str]:
        """Return the parent assets that are stale, or whose content differs from that in `stored`."""
        dependencies = self.graph.get_stage(node).dependencies
        versions = self._hash_inputs(node)
        changed = (name for name, version in versions.items() if version != stored.parents.get(name, ""))
        return list(dict.fromkeys(dependencies[name].asset for name in changed))

    def has_changed_definition(self, node: AssetPartition, stored: Fingerprint) -> bool:
        """Return whether the code, libraries or settings of `node` differ from those in `stored`."""
        stage = self.graph.get_stage(node)
        return (stored.code, stored.settings) != (self._hash_stage_code(stage), _dump_settings(stage))

    def _find_manifest(self, node: AssetPartition) -> Manifest | None:
        devices = [self.device]
        if self.device is None and self.graph.get_stage(node).uses_device:
            latest = self.graph.store.read_latest(node)
            devices.insert(0, latest.manifest.fingerprint.device if latest else None)
        for device in dict.fromkeys(devices):
            fingerprint = self.compute_fingerprint(node, device)
            if fingerprint and (artifact := self.graph.store.read(fingerprint.key)):
                return artifact.manifest
        return None

    def _hash_inputs(self, node: AssetPartition) -> dict[str, str | None]:
        dependencies = self.graph.get_stage(node).dependencies
        inputs = self.graph.map_inputs(node)
        return {name: self._hash_input(dependencies[name], parents) for name, parents in inputs.items()}

    def _hash_input(self, dependency: Dependency, parents: list[AssetPartition]) -> str | None:
        """Return "" for an input with no partition, and None for one with a stale partition."""
        parts = []
        for parent in parents:
            if (manifest := self.resolve(parent)) is None:
                return None
            version = manifest.slice_versions.get(dependency.slice_name or "", manifest.version)
            parts += [parent.partition, version]
        return hash_parts(*parts) if parts else ""

    def _hash_stage_code(self, stage: Stage) -> str:
        models = map(self._hash_model, stage.models)
        return hash_parts(
            stage.compute.__name__, hash_code(stage.compute.__module__), *models, hash_libraries()
        )

    def _hash_model(self, spec: ModelSpec) -> str:
        if spec.digest not in self._model_hashes:
            self._model_hashes[spec.digest] = hash_model(spec, self.graph.home)
        return self._model_hashes[spec.digest]


def _dump_settings(stage: Stage) -> str:
    return stage.settings.model_dump_json() if stage.settings else ""
