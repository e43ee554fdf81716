"""Which seasons could feed each asset behind a backtest's forecasts, and which did."""

import pandas as pd

from tapestry_assets.engine.artifacts import InputProvenance
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import BY_SEASON, AssetPartition, BacktestKey, list_stored_seasons
from tapestry_models.data.folds import get_fold


class Lineage:
    """`reachable` maps each partition between the vintages and the forecasts to its possible seasons."""

    def __init__(self, graph: Graph, backtest: BacktestKey) -> None:
        self.graph, self.fold = graph, get_fold(backtest.fold, graph.domain)
        self.reachable: dict[AssetPartition, set[str]] = {}
        for node, parents in graph.collect_ancestry([backtest.get_recipe_partition("forecasts")]).items():
            if seasons := {season for parent in parents for season in self._get_seasons(parent)}:
                self.reachable[node] = seasons

    def get_permitted_seasons(self, node: AssetPartition) -> set[str]:
        """Trained assets may hold the training seasons, and the others the evaluated season as well."""
        evaluated = () if self.graph.stages[node.asset].is_trained else (self.fold.season,)
        return {*self.fold.training_seasons, *evaluated}

    def read_provenance(self) -> dict[AssetPartition, InputProvenance]:
        artifacts = {node: self.graph.store.read_latest(node) for node in self.reachable}
        return {
            node: artifact.manifest.provenance
            for node, artifact in artifacts.items()
            if artifact and artifact.manifest.provenance
        }

    def build_season_grid(self) -> pd.DataFrame:
        """Return assets by season, with the cells `forbidden`, `read`, `may read` or empty."""
        provenance = self.read_provenance()
        grid = pd.DataFrame(
            "", [node.asset for node in self.reachable], list_stored_seasons(self.graph.domain)
        )
        for node, reachable in self.reachable.items():
            read = set(provenance[node].seasons) if node in provenance else set()
            for season in reachable | read:
                state = "read" if season in read else "may read"
                is_permitted = season in self.get_permitted_seasons(node)
                grid.loc[node.asset, season] = state if is_permitted else "forbidden"
        return grid

    def _get_seasons(self, node: AssetPartition) -> set[str]:
        if self.graph.stages[node.asset].partitioning == BY_SEASON:
            return {node.partition}
        return self.reachable.get(node, set())
