"""Stages as Dagster asset definitions, with the engine's partitions and mappings."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import dagster as dg

from tapestry_assets.engine.contracts import get_contract
from tapestry_assets.engine.events import (
    CURRENT_CODE_VERSION,
    LEAK_CHECK,
    EventRecorder,
    has_exact_mapping,
    list_known_seeds,
    qualify_name,
    to_asset_key,
)
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.instance import claim_run
from tapestry_assets.engine.metadata import build_metadata, convert_metadata
from tapestry_assets.engine.partitions import AssetPartition, Partitioning
from tapestry_assets.engine.runs import materialize, use_listener
from tapestry_assets.engine.scheduler import BuildResult
from tapestry_assets.engine.stage import Dependency, Stage
from tapestry_assets.files import hash_parts
from tapestry_models.errors import TapestryError


class ActionResult(NamedTuple):
    build: BuildResult
    metadata: dict[str, Any]  # Added to the artifact's own.


type Action = Callable[[Graph, AssetPartition, dict[str, Any]], ActionResult]  # Takes the run's config.


def materialize_partition(graph: Graph, node: AssetPartition, config: dict[str, Any]) -> ActionResult:
    return ActionResult(materialize(graph, [node], ExecutionOptions(device=None)), {})


def define_asset(
    graph: Graph,
    name: str,
    action: Action = materialize_partition,
    config_type: type[dg.Config] | None = None,
    description: str | None = None,
) -> dg.AssetsDefinition:
    """Define the asset of stage `name`. Its run first computes any stale ancestors, and records them."""
    stage, key = graph.stages[name], to_asset_key(name, graph.home.domain)
    partitions = define_partitions(graph, stage.partitioning) if stage.partitioning else None
    # Members of an ensemble may share a parent. Dagster takes it once, with the widest mapping.
    dependencies = sorted(stage.dependencies.values(), key=lambda dependency: dependency.select is not None)
    parents = {dependency.asset: dependency for dependency in dependencies}
    check = dg.AssetCheckSpec(
        LEAK_CHECK,
        asset=key,
        partitions_def=partitions,
        description="No week or release that the fold forbids.",
    )

    @dg.asset(
        key=key,
        group_name=qualify_name(stage.group, graph.home.domain),
        description=description or stage.description,
        partitions_def=partitions,
        deps=[_define_dependency(graph, stage, dependency) for dependency in parents.values()],
        code_version=CURRENT_CODE_VERSION,
        config_schema=config_type.to_config_schema().as_field() if config_type else None,
        dagster_type=get_contract(stage.contract, graph.domain) if stage.contract else None,
        check_specs=[check] if stage.is_guarded else None,
    )
    def materialize_asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        node = AssetPartition(name, str(context.partition_key) if partitions else "")
        with record_run(graph, context.op_execution_context, node) as recorder:
            result, metadata = action(graph, node, context.op_execution_context.op_config)
            artifact = result.resolver.load(node)
        yield dg.Output(
            artifact,
            metadata=build_metadata(stage, artifact) | convert_metadata(metadata),
            data_version=dg.DataVersion(artifact.manifest.version),
            tags=recorder.build_fresh_tags(node, artifact.manifest),
        )
        if stage.is_guarded:
            yield dg.AssetCheckResult(passed=True)

    return materialize_asset


@contextmanager
def record_run(
    graph: Graph, context: dg.OpExecutionContext, output: AssetPartition | None = None
) -> Iterator[EventRecorder]:
    """Record the block's builds in the run of `context`, and convert `TapestryError` to a plain failure."""
    claim_run(graph.home, context.instance, context.run)
    recorder = EventRecorder(graph, context.instance, context, output)
    try:
        with use_listener(recorder):
            yield recorder
    except TapestryError as error:
        context.log.error(str(error))
        raise dg.Failure(str(error), allow_retries=False) from None


def define_partitions(graph: Graph, partitioning: Partitioning) -> dg.PartitionsDefinition:
    keys = dg.StaticPartitionsDefinition(partitioning.list_keys(graph.domain))
    if not partitioning.has_seeds:
        return keys
    seeds = dg.StaticPartitionsDefinition([str(seed) for seed in list_known_seeds(graph)])
    return dg.MultiPartitionsDefinition({"season": keys, "seed": seeds})


def hash_definitions(graph: Graph) -> str:
    """Hash the assets, edges and partitions that a loaded UI holds a snapshot of."""
    parts = [graph.domain.name, *graph.domain.location_keys, str(list_known_seeds(graph))]
    for stage in graph.stages.values():
        parts += [
            stage.name,
            stage.description,
            *(dependency.asset for dependency in stage.dependencies.values()),
        ]
        parts += stage.partitioning.list_keys(graph.domain) if stage.partitioning else []
    return hash_parts(*parts)


def _define_dependency(graph: Graph, stage: Stage, dependency: Dependency) -> dg.AssetDep:
    mapping: dg.PartitionMapping | None = None
    if not has_exact_mapping(graph, stage, dependency):
        mapping = dg.AllPartitionMapping()
    elif dependency.select and stage.partitioning:
        children = defaultdict(list)
        for child in stage.partitioning.list_keys(graph.domain):
            for parent in dependency.select(child):
                children[parent].append(child)
        mapping = dg.StaticPartitionMapping(children)
    return dg.AssetDep(to_asset_key(dependency.asset, graph.home.domain), partition_mapping=mapping)
