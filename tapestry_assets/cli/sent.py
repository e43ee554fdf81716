"""`tapestry sent`"""

from typing import Annotated

from typer import Option

from tapestry_assets import api
from tapestry_assets.cli.options import DomainName
from tapestry_assets.cli.submitting import EditionNumber, Hubs, RoundArgument


def run_sent(
    round_: RoundArgument,
    edition: EditionNumber = None,
    hub: Hubs = None,
    reset: Annotated[bool, Option("--reset", help="Remove the round's marks.")] = False,
    domain: DomainName = "cdc",
) -> None:
    """Mark which edition of a round was sent. The scorecard scores that one."""
    if reset:
        marks = api.unmark_sent(round_, hubs=hub, domain=domain)
    else:
        marks = api.mark_sent(round_, edition, hubs=hub, domain=domain)
    for row in marks.itertuples():
        print(f"Sent to {row.hub} as {row.model}: {row.description}.")
    if marks.empty:
        print(f"No edition of round {round_.date()} is marked as sent.")
