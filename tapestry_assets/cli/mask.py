"""`tapestry mask`"""

from datetime import datetime
from typing import Annotated

from typer import Option

from tapestry_assets import api
from tapestry_assets.cli.deciding import Locations, Reason, print_decision
from tapestry_assets.cli.options import DomainName
from tapestry_assets.cli.submitting import DATE_FORMATS


def run_mask(
    signal: Annotated[str, Option(help="A target or covariate, such as flu_admissions.")],
    week: Annotated[datetime, Option(formats=DATE_FORMATS, help="A day of the first week to mask.")],
    reason: Reason,
    location: Locations = None,
    until: Annotated[datetime | None, Option(formats=DATE_FORMATS, help="A day of the last week.")] = None,
    any_value: Annotated[bool, Option("--any-value", help="Keep masking a report that is revised.")] = False,
    domain: DomainName = "cdc",
) -> None:
    """Treat reported values as missing, in every round that is not yet due."""
    print_decision(
        api.mask_reports(
            signal, week, reason=reason, locations=location, until=until, any_value=any_value, domain=domain
        ),
        domain,
    )
