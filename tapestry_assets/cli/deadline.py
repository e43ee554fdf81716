"""`tapestry deadline`"""

from typing import Annotated

from typer import Argument, Option

from tapestry_assets import api
from tapestry_assets.cli.options import DomainName
from tapestry_models.errors import TapestryError


def run_deadline(
    round_: Annotated[str | None, Argument(metavar="[ROUND]", help="The date that names the round.")] = None,
    time: Annotated[
        list[str] | None,
        Argument(
            metavar="[TIME]",
            help="In the domain's time zone, such as 2026-12-28T23:00. A bare date means the usual time.",
        ),
    ] = None,
    reset: Annotated[bool, Option("--reset", help="Remove the round's override.")] = False,
    domain: DomainName = "cdc",
) -> None:
    """List the moved deadlines, or show, override or reset one round's."""
    from tapestry_assets.settings.domains import open_home, read_domain

    if reset and (time or round_ is None):
        raise TapestryError("--reset takes a round and no time: `tapestry deadline 2026-12-26 --reset`.")
    if round_ and time:
        rows = api.set_deadline(round_, " ".join(time), domain=domain)
    elif round_ and reset:
        rows = api.reset_deadline(round_, domain=domain)
    else:
        rows = api.list_deadlines(round_, domain=domain)
    format_time = read_domain(open_home(domain)).deadlines.format_time
    lines = [
        f"{row.round:%Y-%m-%d}  due {format_time(row.deadline):<30}  {row.origin}"
        for row in rows.itertuples()
    ]
    print(*rows.attrs.get("notes", ()), *lines or ["No deadline is moved."], sep="\n")
