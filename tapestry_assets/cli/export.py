"""`tapestry export`"""

from tapestry_assets import api
from tapestry_assets.cli.options import DomainName, Seasons, build_execution_options
from tapestry_assets.cli.submitting import OneRecipe, OneSeed, Out, print_notes, resolve_recipe_and_seed


def run_export(
    out: Out,
    recipe: OneRecipe = None,
    season: Seasons = None,
    seed: OneSeed = None,
    domain: DomainName = "cdc",
) -> None:
    """Write one recipe and seed's backtest as hub files."""
    name, number = resolve_recipe_and_seed(recipe, seed)
    files = api.export_backtest(out, name, season, number, domain=domain, options=build_execution_options())
    for (name, fold), rows in files.groupby(["recipe", "season"], sort=False):
        print(f"Wrote {len(rows)} files to {out}: {name} on {fold}, seed {number}.")
    print_notes(files.attrs["notes"])
