"""`tapestry validate`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tapestry_assets import api
from tapestry_assets.cli.options import DomainName
from tapestry_assets.cli.submitting import print_notes

Files = Annotated[
    list[Path], Argument(exists=True, help="Submissions or metadata files, or directories of them.")
]
HubDirectory = Annotated[
    Path | None,
    Option(
        "--hub", help="The root directory of the hub's clone. Default: the domain's ingested configuration."
    ),
]
EnforceWindow = Annotated[
    bool, Option("--enforce-window", help="Fail if today is outside the round's submission window.")
]


def run_validate(
    files: Files, hub: HubDirectory = None, enforce_window: EnforceWindow = False, domain: DomainName = "cdc"
) -> None:
    """Run a hub's checks, and list every violation. Exits with 1 if there is one."""
    results = api.validate_files(files, hub, enforce_window=enforce_window, domain=domain)
    for row in results.itertuples():
        status = "valid" if row.is_valid else f"{len(row.violations)} violation(s)"
        print(f"{row.path}: {status}", *row.violations, sep="\n  ")
    print_notes(results.attrs["notes"])
    raise Exit(int(not results["is_valid"].all()))
