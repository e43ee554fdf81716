"""`tapestry exclude`"""

from typing import Annotated

from typer import Option

from tapestry_assets import api
from tapestry_assets.cli.deciding import LastRound, Locations, Reason, print_decision
from tapestry_assets.cli.options import DomainName
from tapestry_assets.cli.submitting import RoundDate


def run_exclude(
    reason: Reason,
    hub: Annotated[str | None, Option(help="Such as rsv. Default: all.")] = None,
    target: Annotated[list[str] | None, Option(help="Such as flu_ed; repeats. Default: all.")] = None,
    location: Locations = None,
    date: RoundDate = None,
    until: LastRound = None,
    domain: DomainName = "cdc",
) -> None:
    """Leave a hub, targets or locations out of a round's files."""
    print_decision(
        api.exclude_forecasts(
            reason=reason,
            hub=hub,
            targets=target,
            locations=location,
            reference_date=date,
            until=until,
            domain=domain,
        ),
        domain,
    )
