"""Estimate and run sweeps."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from tapestry_assets.api.calls import FilePath, refuse_in_models, resolve_options
from tapestry_assets.assets import sweeps
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.runs import materialize, use_listener
from tapestry_assets.engine.scheduler import BuildListener
from tapestry_assets.settings.domains import open_home
from tapestry_assets.settings.home import Home
from tapestry_assets.sweep import library
from tapestry_assets.sweep.estimate import estimate_design
from tapestry_models.errors import resolve_name

TABLES = ("ranking", "main_effects", "incomplete", "results", "failures")


@refuse_in_models
def estimate_sweep(
    design: FilePath, *, domain: str = "cdc", options: ExecutionOptions | None = None
) -> pd.DataFrame:
    """Return one row with the fields of `sweep --dry-run --json`: a design's fits and estimated time."""
    home, options = open_home(domain), resolve_options(options)
    experiments = library.read_design(home, library.find_design(home, str(design)))
    return pd.DataFrame([estimate_design(experiments, str(options.device), options.workers)])


@refuse_in_models
def run_sweep(
    design: FilePath,
    table: Literal["ranking", "main_effects", "incomplete", "results", "failures"] = "ranking",
    *,
    confirm: int = 0,
    stored_only: bool = False,
    domain: str = "cdc",
    options: ExecutionOptions | None = None,
) -> pd.DataFrame:
    """Backtest every configuration of `design`, and return one `table` of `sweep --json`.

    `confirm` repeats that many winners per block on new seeds. `stored_only` computes nothing.
    """
    name = resolve_name("table", table, TABLES)
    findings = collect_findings(
        open_home(domain), str(design), resolve_options(options), confirm, stored_only
    )
    comparisons = findings["comparisons"]
    frame = pd.DataFrame(
        findings[name]
        if name in findings
        else [
            {"block": item["block"], "season": item["season"], **row}
            for item in comparisons
            for row in item[name]
        ]
    )
    notes = [*findings["notes"], *(note for comparison in comparisons for note in comparison["notes"])]
    if failures := findings["failures"]:
        notes.append(f"{len(failures)} backtest(s) failed; the first with: {failures[0]['error']}")
    frame.attrs["notes"] = list(dict.fromkeys(notes))
    return frame


def collect_findings(
    home: Home,
    design: str,
    options: ExecutionOptions,
    confirm: int,
    stored_only: bool,
    is_recorded: bool = True,
) -> dict[str, Any]:
    """Return the content of `sweep --json`. `is_recorded` shows the sweep in the Dagster UI."""
    path = library.find_design(home, design)
    experiments, graph = library.read_design(home, path), build_graph(home)
    if stored_only:
        return sweeps.read_findings(graph, experiments, str(options.device), confirm)
    name = library.store_design(home, path)
    with nullcontext() if is_recorded else use_listener(BuildListener()):
        findings = sweeps.run_sweep(graph, name, experiments, options, confirm)
    if is_recorded and not findings["failures"]:
        materialize(graph, [AssetPartition(sweeps.ASSET, name)], replace(options, show_progress=False))
    return findings
