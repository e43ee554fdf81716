"""`tapestry sweep`"""

import json as jsonlib
from typing import Annotated

from typer import Argument, Exit, Option

from tapestry_assets import api
from tapestry_assets.cli.options import (
    Device,
    DomainName,
    Json,
    Scheduler,
    SlurmJobs,
    Workers,
    build_execution_options,
)


def run_sweep(
    design: Annotated[str, Argument(help="A design file, or the built-in `study`.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only count the fits and estimate the time.")] = False,
    status: Annotated[bool, Option("--status", help="Only compare the results stored so far.")] = False,
    json: Json = False,
    confirm: Annotated[int, Option(min=0, help="Repeat this many winners per block on fresh seeds.")] = 0,
    device: Device = "cpu",
    workers: Workers = None,
    batch: Annotated[int | None, Option(min=1, help="Networks per task. Default: 1-4; cuda 16.")] = None,
    scheduler: Scheduler = None,
    slurm: SlurmJobs = None,
    dagster: Annotated[bool, Option(help="Record the sweep in the Dagster UI.")] = True,
    domain: DomainName = "cdc",
) -> None:
    """Backtest every configuration of a design and compare them. Run it again to resume."""
    from tapestry_assets.api.sweeps import collect_findings
    from tapestry_assets.settings.domains import open_home
    from tapestry_assets.sweep import text

    options = build_execution_options(workers, device, scheduler, slurm, batch)
    if dry_run:
        (estimate,) = api.estimate_sweep(design, domain=domain, options=options).to_dict("records")
        return print(jsonlib.dumps(estimate, indent=2) if json else text.format_estimate(estimate))
    findings = collect_findings(open_home(domain), design, options, confirm, status, dagster)
    print(jsonlib.dumps(findings, indent=2) if json else text.format_findings(findings))
    raise Exit(int(bool(findings["failures"])))
