"""`tapestry demo`"""

import sys

from tapestry_assets.cli.options import build_execution_options

# The default forecaster and the study's selected method, cut down so that they fit in seconds.
RECIPES = """\
small-pooled:
  base: pooled
  forecaster: {steps: 200}
  samples: 512
small-c1-mixture:
  base: c1-mixture
  forecaster: {fitting: {epochs: 20}}
  samples: 512
"""


def run_demo() -> None:
    """Run the whole graph on a seeded synthetic world, offline, in a home of its own."""
    build_demo()
    print(f"\nOpen the graph in the Dagster UI:\n  {sys.argv[0]} ui --demo")


def build_demo() -> None:
    from tapestry_assets.assets.backtests import resolve_backtests, run_backtests
    from tapestry_assets.cli.score_table import print_scores
    from tapestry_assets.files import write_atomically
    from tapestry_assets.settings.home import Home
    from tapestry_assets.sources.synthetic import ingest_world

    home = Home.default().demo
    print(f"Simulating epidemics and their reports in {home.root}", file=sys.stderr)
    ingest_world(home)
    if not home.recipes.exists():
        write_atomically(home.recipes, RECIPES)
    backtests = resolve_backtests(home, ["baseline", "small-c1-mixture", "small-pooled"], None, [42])
    print_scores(run_backtests(home, backtests, build_execution_options()), as_json=False)
