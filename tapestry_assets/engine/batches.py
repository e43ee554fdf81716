"""Grouping of partitions into tasks."""

from collections.abc import Hashable, Sequence

from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.freshness import DEFAULT_DEVICE
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import AssetPartition, parse_fold_name

type Batch = tuple[AssetPartition, ...]


def group_into_batches(
    graph: Graph, nodes: Sequence[AssetPartition], options: ExecutionOptions
) -> list[Batch]:
    """Group partitions with equal batch keys, in order of first appearance. Any other is a batch of one."""
    stages = {node: graph.get_stage(node) for node in nodes}
    batch_size = options.choose_batch_size(sum(stage.batching is not None for stage in stages.values()))
    batches: list[list[AssetPartition]] = []
    open_batches: dict[Hashable, list[AssetPartition]] = {}
    for node, stage in stages.items():
        key: Hashable = node
        if stage.batching and batch_size > 1:
            batch_key = stage.batching.get_key(stage.settings, options.device or DEFAULT_DEVICE)
            # Members of a batch share a fold, so that they have equally many episodes.
            key = node if batch_key is None else (batch_key, parse_fold_name(node.partition))
        if key not in open_batches or len(open_batches[key]) == batch_size:
            open_batches[key] = []
            batches.append(open_batches[key])
        open_batches[key].append(node)
    return [tuple(batch) for batch in batches]
