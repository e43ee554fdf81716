"""Dagster's partition mappings, compared with the engine's own traversal."""

import dagster as dg

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.definitions import build_definitions
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_models.data.folds import HISTORY

# Their parents depend on stored state or on a run's config, so Dagster lists a superset.
DYNAMIC_ASSETS = {"leaderboard", "report", "scorecard", "submissions", "sweep"}


def test_dagster_maps_every_partition_to_the_engines_parents(home):
    graph, asset_graph = build_graph(home), build_definitions(home).resolve_asset_graph()
    actual, expected = {}, {}
    for name in graph.stages.keys() - DYNAMIC_ASSETS:
        child = asset_graph.get(dg.AssetKey.from_user_string(name))
        for partition in child.partitions_def.get_partition_keys() if child.partitions_def else [None]:
            node = AssetPartition(name, str(partition or ""))
            expected[node] = {parent for parents in graph.map_inputs(node).values() for parent in parents}
            actual[node] = {
                AssetPartition(parent.asset_key.to_user_string(), str(parent.partition_key or ""))
                for parent in asset_graph.get_parents_partitions(child.key, partition).parent_partitions
            }
    for node in [node for node in expected if node.asset == "hub_tasks"]:
        assert expected.pop(node) <= actual.pop(node)  # It reads one seed of the baseline, if any.
    assert actual == expected
    seasons = {parent.partition for parent in actual[AssetPartition("training_panel", "2024-25")]}
    assert seasons == {HISTORY, "2022-23", "2023-24"}
