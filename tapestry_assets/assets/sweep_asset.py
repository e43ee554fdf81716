"""The Dagster asset that runs a sweep from the UI."""

from typing import Any

import dagster as dg

from tapestry_assets.assets import sweeps
from tapestry_assets.engine.asset_definitions import ActionResult, define_asset
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.metadata import convert_metadata
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.processes import get_default_worker_count
from tapestry_assets.engine.runs import materialize
from tapestry_assets.sweep import library


class SweepConfig(dg.Config):
    device: str = "cpu"
    confirm: int = 0
    scheduler: str | None = None
    slurm_jobs: int | None = None


def build_definitions(graph: Graph) -> dg.Definitions:
    return dg.Definitions(assets=[define_asset(graph, sweeps.ASSET, _run_design, SweepConfig)])


def _run_design(graph: Graph, node: AssetPartition, values: dict[str, Any]) -> ActionResult:
    config = SweepConfig(**values)
    options = ExecutionOptions(get_default_worker_count(), **config.model_dump(exclude={"confirm"}))
    experiments = library.read_design(graph.home, library.list_designs(graph.home)[node.partition])
    findings = sweeps.run_sweep(graph, node.partition, experiments, options, config.confirm)
    metadata = {"comparisons": sweeps.format_findings_as_markdown(findings)}
    if failures := findings["failures"]:
        raise dg.Failure(f"Failed fits: {len(failures)}. The rest are stored.", convert_metadata(metadata))
    return ActionResult(materialize(graph, [node], options), metadata)
