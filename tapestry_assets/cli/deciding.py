"""Options and output shared by the commands that record decisions."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tapestry_assets.cli.submitting import DATE_FORMATS, print_notes

if TYPE_CHECKING:
    import pandas as pd

Reason = Annotated[str, Option("--reason", help="Why, for the record.")]
Locations = Annotated[list[str] | None, Option("--location", help="A code or a name; repeats. Default: all.")]
LastRound = Annotated[
    datetime | None, Option("--until", formats=DATE_FORMATS, help="The last round. Default: the first.")
]


def print_decision(rows: pd.DataFrame, domain: str) -> None:
    from tapestry_assets.settings.domains import format_command, open_home

    print(f"Decision {rows['id'].item()}: {rows['description'].item()}.")
    print(f"Run {format_command(open_home(domain), 'forecast')} again to apply it.", flush=True)
    print_notes(rows.attrs["notes"])
