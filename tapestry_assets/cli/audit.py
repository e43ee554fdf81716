"""`tapestry audit`"""

from datetime import datetime
from json import dumps
from typing import Annotated

from typer import Exit, Option

from tapestry_assets import api
from tapestry_assets.cli.options import DomainName, Json, Recipes, Seasons, Seeds

Round = Annotated[
    datetime | None,
    Option("--round", formats=["%Y-%m-%d"], help="The round whose deadline is tested to the minute."),
]


def run_audit(
    recipe: Recipes = None,
    season: Seasons = None,
    seed: Seeds = None,
    round_: Round = None,
    json: Json = False,
    domain: DomainName = "cdc",
) -> None:
    """Show what fed a fold, and test that nothing from the future did. Exits 1 on a leak."""
    from tapestry_assets.audit.verdict import Verdict, format_verdict

    verdicts: list[Verdict] = []

    def record_verdict(verdict: Verdict) -> None:
        verdicts.append(verdict)
        if not json:
            print(format_verdict(verdict), end="\n\n", flush=True)

    rows = api.run_audit(
        recipe, season, seed, boundary_round=round_, on_verdict=record_verdict, domain=domain
    )
    if json:
        print(dumps([verdict.to_dict() for verdict in verdicts], indent=2))
    raise Exit(int(not rows["passed"].all()))
