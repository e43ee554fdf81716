"""Dagster events that mirror the engine's freshness.

Dagster infers staleness only one level deep, from the provenance tags of each partition's latest
materialization. These events set those tags explicitly, so the UI shows a partition as unsynced exactly
when the engine would recompute it.
"""

import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.definitions.data_version import SKIP_PARTITION_DATA_VERSION_DEPENDENCY_THRESHOLD
from sqlalchemy.exc import IntegrityError

from tapestry_assets.engine.artifacts import Artifact, Manifest
from tapestry_assets.engine.contracts import get_contract
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.metadata import build_metadata, convert_metadata
from tapestry_assets.engine.partitions import AssetPartition, parse_fold_and_seed
from tapestry_assets.engine.scheduler import BuildListener
from tapestry_assets.engine.stage import Dependency, Stage
from tapestry_assets.files import hash_parts
from tapestry_models.data.domain import CDC_NAME
from tapestry_models.errors import LeakError, TapestryError
from tapestry_models.recipes.named import DEFAULT_SEEDS

LEAK_CHECK = "nothing_from_the_future"
# The code version in every asset definition. It is constant, so a loaded UI needs no reload after an edit.
CURRENT_CODE_VERSION = "current"
STATE_TAG = "tapestry/state"
DATA_VERSION_TAG = "dagster/data_version"
# Event pointers before and after any stored event: the parent has, or has not, changed since.
POINTER_BEFORE_ALL, POINTER_AFTER_ALL = -1, sys.maxsize // 2


def to_asset_key(asset: str, domain_name: str = CDC_NAME) -> dg.AssetKey:
    """Return the key of `asset`, which every domain but `cdc` prefixes with its name."""
    key = dg.AssetKey.from_user_string(asset)
    return key if domain_name == CDC_NAME else key.with_prefix(domain_name)


def qualify_name(name: str, domain_name: str) -> str:
    """Return the name of a domain's group, job, op, schedule or sensor."""
    return name if domain_name == CDC_NAME else f"{domain_name.replace('-', '_')}__{name}"


def list_known_seeds(graph: Graph) -> list[int]:
    """Return the default seeds, and every other that a command has used."""
    used = (node.partition for node in graph.list_materialized() if "|" in node.partition)
    return sorted({*DEFAULT_SEEDS, *(parse_fold_and_seed(partition)[1] for partition in used)})


def has_exact_mapping(graph: Graph, stage: Stage, dependency: Dependency) -> bool:
    """Return whether a Dagster partition mapping can express `dependency` exactly."""
    partitionings = stage.partitioning, graph.stages[dependency.asset].partitioning
    is_static = all(partitioning and not partitioning.has_seeds for partitioning in partitionings)
    return dependency.select is None or (is_static and stage.specialize is None)


class EventRecorder(BuildListener):
    """Records a build in the Dagster instance, as events of a run if `context` is given."""

    def __init__(
        self,
        graph: Graph,
        instance: dg.DagsterInstance,
        context: dg.OpExecutionContext | None = None,
        output: AssetPartition | None = None,
    ) -> None:
        """`output` is the partition that the run itself reports, for which no event is recorded here."""
        self._graph, self._instance, self._context, self._output = graph, instance, context, output
        self._record: Callable[[Any], None] = (
            context.log_event if context else instance.report_runless_asset_event
        )

    def on_start(self, node: AssetPartition) -> None:
        if self._context and self._is_listed(node):
            self._context.log.info(f"Computing {node}")

    def on_computed(self, node: AssetPartition, artifact: Artifact) -> None:
        if self._is_listed(node) and (contract := self._graph.stages[node.asset].contract):
            result = get_contract(contract, self._graph.domain).type_check(None, artifact)  # type: ignore[arg-type]
            if not result.success:
                raise TapestryError(f"{node} violates the {contract} schema: {result.description}")

    def on_fresh(self, node: AssetPartition, manifest: Manifest) -> None:
        if not self._is_listed(node) or node == self._output:
            return
        tags = self.build_fresh_tags(node, manifest)
        if self._read_tags(node).get(STATE_TAG) != tags[STATE_TAG]:
            artifact = self._graph.store.require(manifest.fingerprint.key)
            self._record_materialization(node, build_metadata(self._graph.get_stage(node), artifact), tags)
            self._record_check(node, None)

    def on_leak(self, node: AssetPartition, error: LeakError) -> None:
        if self._is_listed(node):
            self._record_check(node, error)

    def mark_stale(
        self, node: AssetPartition, cause: str, changed_parents: Collection[str], metadata: dict[str, Any]
    ) -> None:
        """Make the UI show `node` as unsynced, with `cause` in place of its outdated results."""
        previous = self._read_tags(node)
        parents = [asset for asset in changed_parents if self._can_attribute_staleness(node, asset)]
        tags = self._build_tags(node, previous.get(DATA_VERSION_TAG, "unknown"), cause, parents)
        if not parents:
            tags["dagster/code_version"] = "outdated"
        if previous.get(STATE_TAG) != tags[STATE_TAG]:
            status = {"status": f"Stale: {cause}. Materialize to rebuild it."}
            self._record_materialization(node, convert_metadata(status | metadata), tags)

    def build_fresh_tags(self, node: AssetPartition, manifest: Manifest) -> dict[str, str]:
        return self._build_tags(node, manifest.version, f"{manifest.fingerprint.key} {manifest.version}", ())

    def _can_attribute_staleness(self, node: AssetPartition, parent_asset: str) -> bool:
        """Return whether Dagster compares `node` with a partition of `parent_asset` that has an event."""
        graph = self._graph
        stage, partitioning = graph.stages[node.asset], graph.stages[parent_asset].partitioning
        dependency = next((item for item in stage.dependencies.values() if item.asset == parent_asset), None)
        if dependency is None:
            return False
        if partitioning and not has_exact_mapping(graph, stage, dependency):
            seed_count = len(list_known_seeds(graph)) if partitioning.has_seeds else 1
            if (
                len(partitioning.list_keys(graph.domain)) * seed_count
                >= SKIP_PARTITION_DATA_VERSION_DEPENDENCY_THRESHOLD
            ):
                return False
        parents = (parent for mapped in graph.map_inputs(node).values() for parent in mapped)
        return any(self._read_record(parent) for parent in parents if parent.asset == parent_asset)

    def _build_tags(
        self, node: AssetPartition, version: str, state: str, changed_parents: Collection[str]
    ) -> dict[str, str]:
        stage = self._graph.stages[node.asset]
        tags = {"dagster/code_version": CURRENT_CODE_VERSION, DATA_VERSION_TAG: version}
        states = [state, *changed_parents]
        for dependency in stage.dependencies.values():
            asset = dependency.asset
            record = self._read_record(AssetPartition(asset))
            parent_version = _get_tags(record).get(DATA_VERSION_TAG, "INITIAL")
            pointer = record.storage_id if record else POINTER_AFTER_ALL
            if asset in changed_parents:
                parent_version, pointer = "outdated", POINTER_BEFORE_ALL
            elif not has_exact_mapping(self._graph, stage, dependency):
                pointer = POINTER_AFTER_ALL
            key = to_asset_key(asset, self._graph.home.domain).to_user_string()
            tags[f"dagster/input_data_version/{key}"] = parent_version
            tags[f"dagster/input_event_pointer/{key}"] = str(pointer)
            states += [asset, "" if self._graph.stages[asset].partitioning else parent_version]
        return tags | {STATE_TAG: hash_parts(*states)}

    def _record_materialization(
        self, node: AssetPartition, metadata: dict[str, Any], tags: dict[str, str]
    ) -> None:
        partition = node.partition or None
        if (partitioning := self._graph.stages[node.asset].partitioning) and partitioning.has_seeds:
            fold, seed = node.partition.split("|")
            partition = dg.MultiPartitionKey({"season": fold, "seed": seed})
            tags = tags | {"dagster/partition/season": fold, "dagster/partition/seed": seed}
        self._record(
            dg.AssetMaterialization(
                to_asset_key(node.asset, self._graph.home.domain), None, metadata, partition, tags
            )
        )

    def _record_check(self, node: AssetPartition, error: LeakError | None) -> None:
        if not self._graph.stages[node.asset].is_guarded:
            return
        target = None
        if record := self._read_record(node):
            target = AssetCheckEvaluationTargetMaterializationData(
                storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
            )
        evaluation = dg.AssetCheckEvaluation(
            to_asset_key(node.asset, self._graph.home.domain),
            LEAK_CHECK,
            passed=error is None,
            target_materialization_data=target,
            description=str(error) if error else None,
            partition=node.partition,
        )
        if context := self._context:
            event_type = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
            event = dg.DagsterEvent(event_type, context.job_name, event_specific_data=evaluation)
            self._instance.report_dagster_event(event, context.run_id)
        else:
            with suppress(IntegrityError):  # Outside runs, Dagster stores one evaluation per partition.
                self._instance.report_runless_asset_event(evaluation)

    def _is_listed(self, node: AssetPartition) -> bool:
        return node.asset in self._graph.stages and self._graph.stages[node.asset].is_listed

    def _read_tags(self, node: AssetPartition) -> dict[str, str]:
        return _get_tags(self._read_record(node))

    def _read_record(self, node: AssetPartition) -> dg.EventLogRecord | None:
        """Return the latest materialization of `node`, or of any partition if it names none."""
        partitions = [node.partition] if node.partition else None
        query = dg.AssetRecordsFilter(
            to_asset_key(node.asset, self._graph.home.domain), asset_partitions=partitions
        )
        return next(iter(self._instance.fetch_materializations(query, limit=1).records), None)


def _get_tags(record: dg.EventLogRecord | None) -> dict[str, str]:
    return dict(record.asset_materialization.tags or {}) if record and record.asset_materialization else {}
