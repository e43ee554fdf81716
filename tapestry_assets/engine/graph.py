"""A home's stages, and the walk of their partition mappings."""

from collections.abc import Iterable

from tapestry_assets.engine.partitions import AssetPartition, parse_fold_name
from tapestry_assets.engine.stage import Dependency, Stage
from tapestry_assets.engine.storage import ArtifactStore
from tapestry_assets.settings.home import Home
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain


class Graph:
    """Stages by name, each after its parents."""

    def __init__(self, home: Home, domain: Domain, stages: Iterable[Stage]) -> None:
        self.home, self.domain, self.store = home, domain, ArtifactStore(home)
        self.stages = {stage.name: stage for stage in stages}
        self._specialized: dict[AssetPartition, Stage] = {}

    @property
    def deadlines(self) -> Deadlines:
        return self.domain.deadlines

    def add_stages(self, stages: Iterable[Stage]) -> Graph:
        """Return a copy with further stages. One with an existing name replaces that stage."""
        return Graph(self.home, self.domain, [*self.stages.values(), *stages])

    def get_stage(self, node: AssetPartition) -> Stage:
        stage = self.stages[node.asset]
        if stage.specialize and node not in self._specialized:
            self._specialized[node] = stage.specialize(stage, node.partition)
        return self._specialized.get(node, stage)

    def map_inputs(self, node: AssetPartition) -> dict[str, list[AssetPartition]]:
        """Return the partitions that feed `node`, by input name."""
        return {
            name: [AssetPartition(dependency.asset, key) for key in self._select(dependency, node.partition)]
            for name, dependency in self.get_stage(node).dependencies.items()
        }

    def collect_ancestry(self, nodes: Iterable[AssetPartition]) -> dict[AssetPartition, list[AssetPartition]]:
        """Map `nodes` and their ancestors to their parents, in topological order."""
        ancestry: dict[AssetPartition, list[AssetPartition]] = {}

        def visit(node: AssetPartition) -> None:
            if node not in ancestry:
                parents = [parent for mapped in self.map_inputs(node).values() for parent in mapped]
                for parent in parents:
                    visit(parent)
                ancestry[node] = parents

        for node in nodes:
            visit(node)
        return ancestry

    def list_materialized(self) -> list[AssetPartition]:
        """Return every partition that has been materialized, whether or not it is still fresh."""
        return [
            AssetPartition(name, partition)
            for name in self.stages
            for partition in self.store.list_partitions(name)
        ]

    def _select(self, dependency: Dependency, partition: str) -> Iterable[str]:
        if dependency.select:
            return dependency.select(partition)
        partitioning = self.stages[dependency.asset].partitioning
        if partitioning is None:
            return [""]
        return [partition if partitioning.has_seeds else parse_fold_name(partition)]
