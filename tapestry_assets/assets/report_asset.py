"""The Dagster asset that writes the report to the home."""

from typing import Any

import dagster as dg

from tapestry_assets.assets.backtests import REPORT, materialize_report
from tapestry_assets.engine.asset_definitions import ActionResult, define_asset
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.processes import get_default_worker_count


def build_definitions(graph: Graph) -> dg.Definitions:
    return dg.Definitions(assets=[define_asset(graph, REPORT.asset, _write_report)])


def _write_report(graph: Graph, node: AssetPartition, config: dict[str, Any]) -> ActionResult:
    path, options = (
        graph.home.domain_directory / "report.html",
        ExecutionOptions(get_default_worker_count(), device=None),
    )
    return ActionResult(materialize_report(graph, path, options), {"path": path})
