"""`tapestry backtest`"""

from typing import Annotated

from typer import Option

from tapestry_assets import api
from tapestry_assets.cli.options import (
    Device,
    DomainName,
    Json,
    Recipes,
    Scheduler,
    Seasons,
    Seeds,
    SlurmJobs,
    Workers,
    build_execution_options,
)


def run_backtest(
    recipe: Recipes = None,
    season: Seasons = None,
    seed: Seeds = None,
    nowcasts: Annotated[bool, Option("--nowcasts", help="Score the nowcasts instead, by age.")] = False,
    json: Json = False,
    device: Device = "cpu",
    workers: Workers = None,
    scheduler: Scheduler = None,
    slurm: SlurmJobs = None,
    domain: DomainName = "cdc",
) -> None:
    """Build what is missing or stale, and print scores against the hub ensemble."""
    from tapestry_assets.cli.score_table import print_nowcast_scores, print_scores

    options = build_execution_options(workers, device, scheduler, slurm)
    if nowcasts:
        print_nowcast_scores(
            api.backtest_nowcasts(recipe, season, seed, domain=domain, options=options), json
        )
    else:
        print_scores(api.backtest(recipe, season, seed, domain=domain, options=options), json)
