"""`tapestry forecast`"""

from typing import Annotated

from typer import Option

from tapestry_assets import api
from tapestry_assets.cli.options import DomainName, build_execution_options
from tapestry_assets.cli.submitting import (
    Hubs,
    OneRecipe,
    OneSeed,
    Out,
    RoundDate,
    print_notes,
    resolve_recipe_and_seed,
)

AllowStale = Annotated[
    bool, Option("--allow-stale", help="Forecast even if over two weeks of data are missing.")
]


def run_forecast(
    out: Out,
    date: RoundDate = None,
    recipe: OneRecipe = None,
    seed: OneSeed = None,
    hub: Hubs = None,
    allow_stale: AllowStale = False,
    domain: DomainName = "cdc",
) -> None:
    """Write one round's validated submissions, and a page to review them."""
    from tapestry_assets.settings.domains import format_command, open_home

    home, (name, number), options = (
        open_home(domain),
        resolve_recipe_and_seed(recipe, seed),
        build_execution_options(),
    )
    files = api.write_round(
        out, date, name, number, hubs=hub, allow_stale=allow_stale, domain=domain, options=options
    )
    reference, deadline, edition, directory = files.loc[
        0, ["round", "deadline", "edition", "edition_directory"]
    ]
    zone = "Eastern" if home.domain == "cdc" else f"{deadline:%Z}"
    print(f"Round {reference.date()}, due {deadline:%A %Y-%m-%d %H:%M} {zone}:")
    print(*(f"  {path}" for path in files["path"]), sep="\n")
    print(f"A copy is kept in {directory}.")
    command = format_command(home, f"sent {reference.date()} --edition {edition}")
    print(f"Once you have sent these files, run {command}.", flush=True)
    print_notes(files.attrs["warnings"], "Warning")
    print_notes(files.attrs["notes"])
