"""Ingest the synthetic world. Its targets are stored as hub rows, so they are the truth."""

from tapestry_assets.settings.home import Home
from tapestry_assets.store.queries import SYNTHETIC
from tapestry_assets.store.writing import create_command_id, open_transaction
from tapestry_models.data.hubs import HUBS
from tapestry_models.errors import TapestryError
from tapestry_models.synthetic.world import simulate_world
from tapestry_models.weeks import get_season


def ingest_world(home: Home, seed: int = 0) -> None:
    """Fill an empty home. Repeating the call with the same `seed` is a no-op."""
    with open_transaction(home, SYNTHETIC, create_command_id()) as transaction:
        if transaction.get_seen_versions().get("seed") == str(seed):
            return
        if transaction.entries:
            raise TapestryError(f"{home.root} contains data; the synthetic world requires an empty home.")
        world = simulate_world(seed)
        transaction.add_releases(world.targets, "hub table")
        transaction.add_releases(world.covariates, "table")
        for hub in HUBS.values():
            for model, forecasts in ((hub.ensemble, world.ensemble), (hub.baseline, world.baseline)):
                hub_forecasts = forecasts[forecasts["signal"].isin(hub.targets)]
                seasons = {
                    day: get_season(day.date()) for day in hub_forecasts["reference_date"].drop_duplicates()
                }
                for season, rows in hub_forecasts.groupby(hub_forecasts["reference_date"].map(seasons)):
                    transaction.add_forecasts(rows, hub.name, model, season)
        transaction.entry.seen["seed"] = str(seed)
