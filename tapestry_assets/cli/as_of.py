import sys
from typing import Annotated

from typer import Argument, Option

from tapestry_assets import api
from tapestry_assets.cli.options import QueryDomain
from tapestry_assets.cli.submitting import print_notes


def run_as_of(
    date: Annotated[str, Argument(help="A day, such as 2026-01-14.")],
    signal: Annotated[str, Option(help="Such as flu_admissions.")],
    location: Annotated[str | None, Option(help="Such as 06, CA or US. Default: all.")] = None,
    domain: QueryDomain = None,
) -> None:
    """Print a signal as it was known at the end of a day, in the domain's time zone."""
    from tapestry_assets.csv_cells import format_csv
    from tapestry_assets.settings.home import Home

    rows = api.as_of(date, signal, location, domain=domain)
    sys.stdout.write(format_csv(rows, float_format="%.15g"))
    if rows.empty:
        print(f"{Home.default().root} holds no such value that was known by then.", file=sys.stderr)
    else:
        print_notes(rows.attrs["notes"])
