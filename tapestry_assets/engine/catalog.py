"""Keeps Dagster's catalog equal to the artifact store: what exists is shown, and what is stale is marked."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import dagster as dg

from tapestry_assets.engine.events import EventRecorder, to_asset_key
from tapestry_assets.engine.freshness import Resolver
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.scheduler import build, update_reference
from tapestry_assets.files import hash_parts
from tapestry_models.errors import TapestryError


def synchronize_catalog(
    graph: Graph, instance: dg.DagsterInstance, kept: Mapping[AssetPartition, dict[str, Any]]
) -> None:
    """Record an event for each partition whose latest event disagrees with the artifact store.

    `kept` lists partitions with files outside that store, and the metadata to show even if they are stale.
    """
    resolver, recorder = Resolver(graph), EventRecorder(graph, instance)
    for node in dict.fromkeys([*_list_known_partitions(graph, instance), *kept]):
        try:
            manifest = resolver.resolve(node)
        except TapestryError as error:  # Its recipe, design or fold has been removed or made invalid.
            recorder.mark_stale(node, str(error).rstrip("."), (), kept.get(node, {}))
            continue
        if manifest:
            update_reference(graph, node, manifest)
            recorder.on_fresh(node, manifest)
        else:
            recorder.mark_stale(node, *_explain_staleness(resolver, node), kept.get(node, {}))


def refresh_eager_stages(graph: Graph, instance: dg.DagsterInstance) -> None:
    """Recompute the materialized data stages, so that only descendants whose inputs changed stay stale."""
    nodes = [node for node in graph.list_materialized() if graph.stages[node.asset].is_eager]
    with suppress(TapestryError):  # What cannot be computed is marked stale.
        build(graph, nodes, listener=EventRecorder(graph, instance))


def hash_catalog_state(graph: Graph, instance: dg.DagsterInstance) -> str:
    """Hash the freshness of every materialized partition and the length of the event log."""
    resolver, parts = Resolver(graph), [str(instance.event_log_storage.get_maximum_record_id())]
    for node in graph.list_materialized():
        with suppress(TapestryError):
            parts += [str(node), manifest.fingerprint.key if (manifest := resolver.resolve(node)) else ""]
    return hash_parts(*parts)


def _explain_staleness(resolver: Resolver, node: AssetPartition) -> tuple[str, list[str]]:
    """Return why `node` is stale, and the parent assets that cause it."""
    if (latest := resolver.graph.store.read_latest(node)) is None:
        return "its artifact was deleted, or an earlier version of Tapestry built it", []
    if resolver.has_changed_definition(node, latest.manifest.fingerprint):
        return "its settings, code or libraries have changed", []
    if parents := resolver.find_changed_parents(node, latest.manifest.fingerprint):
        return f"{', '.join(parents)} changed or must be rebuilt", parents
    return "the data or settings that it reads from the home have changed", []


def _list_known_partitions(graph: Graph, instance: dg.DagsterInstance) -> list[AssetPartition]:
    """Return the partitions that have an artifact or an event, each after its parents."""
    nodes = []
    for name, stage in graph.stages.items():
        key = to_asset_key(name, graph.home.domain)
        if stage.partitioning:
            recorded = instance.get_materialized_partitions(key)
        else:
            recorded = {""} if instance.get_latest_materialization_event(key) else set()
        partitions = {*recorded, *graph.store.list_partitions(name)}
        nodes += [AssetPartition(name, partition) for partition in sorted(partitions)]
    return nodes
