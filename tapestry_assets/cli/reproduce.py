"""`tapestry reproduce`"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from tapestry_assets import api
from tapestry_assets.cli.options import DomainName, build_execution_options
from tapestry_assets.cli.submitting import EditionNumber, RoundArgument, print_notes


def run_reproduce(
    round_: RoundArgument,
    edition: EditionNumber = None,
    out: Annotated[
        Path | None, Option(file_okay=False, help="Also write the files to this directory.")
    ] = None,
    domain: DomainName = "cdc",
) -> None:
    """Make the files that were sent again from their record. Exits with 1 unless they are identical."""
    files = api.reproduce_round(
        round_, edition, output_directory=out, domain=domain, options=build_execution_options()
    )
    for description, rows in files.groupby("description", sort=False):
        print(f"Recomputed {description}:")
        for row in rows.itertuples():
            print(f"  {row.path}: {'identical' if row.is_identical else 'DIFFERENT'}")
        print(*rows["differences"].iloc[0] or ["The code and the libraries are the recorded ones."], sep="\n")
    print_notes(files.attrs["notes"])
    raise Exit(int(not files["is_identical"].all()))
