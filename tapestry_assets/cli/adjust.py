"""`tapestry adjust`"""

from typing import Annotated

from typer import Option

from tapestry_assets import api
from tapestry_assets.cli.deciding import LastRound, Locations, Reason, print_decision
from tapestry_assets.cli.options import DomainName
from tapestry_assets.cli.submitting import RoundDate


def run_adjust(
    target: Annotated[list[str], Option(help="Such as flu_admissions; repeats.")],
    reason: Reason,
    location: Locations = None,
    scale: Annotated[float | None, Option(help="Multiply the forecast by this factor.")] = None,
    widen: Annotated[
        float | None, Option(help="Multiply its spread about the median by this factor.")
    ] = None,
    recipe: Annotated[str | None, Option(help="Take this recipe's forecast instead.")] = None,
    date: RoundDate = None,
    until: LastRound = None,
    domain: DomainName = "cdc",
) -> None:
    """Scale or widen a round's forecasts, or take those of another recipe."""
    print_decision(
        api.adjust_forecasts(
            target,
            reason=reason,
            locations=location,
            scale=scale,
            widen=widen,
            recipe=recipe,
            reference_date=date,
            until=until,
            domain=domain,
        ),
        domain,
    )
