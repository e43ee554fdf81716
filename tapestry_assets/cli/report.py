"""`tapestry report`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from tapestry_assets import api
from tapestry_assets.cli.options import Device, DomainName, Workers, build_execution_options


def run_report(
    out: Annotated[Path, Option("--out", dir_okay=False, help="The HTML file to write.")],
    device: Device = "cpu",
    workers: Workers = None,
    domain: DomainName = "cdc",
) -> None:
    """Write one offline page on every stored backtest. With none stored, run the default one first."""
    api.write_report(out, domain=domain, options=build_execution_options(workers, device))
    print(out)
