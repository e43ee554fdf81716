"""Sensors that keep the UI equal to the home without any action by the user."""

import os
from collections.abc import Sequence
from contextlib import suppress
from threading import Thread

import dagster as dg
import httpx

from tapestry_assets.assets.graph import build_all_graphs
from tapestry_assets.assets.submissions import describe_kept_rounds
from tapestry_assets.engine.asset_definitions import hash_definitions
from tapestry_assets.engine.catalog import hash_catalog_state, refresh_eager_stages, synchronize_catalog
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.instance import fail_abandoned_runs
from tapestry_assets.engine.versions import is_loaded_code_outdated
from tapestry_assets.settings.home import UI_URL_VARIABLE

RELOAD_MUTATION = 'mutation { reloadRepositoryLocation(repositoryLocationName: "tapestry") { __typename } }'


def build_definitions(loaded_graphs: Sequence[Graph]) -> dg.Definitions:
    home, loaded_definitions = loaded_graphs[0].home, list(map(hash_definitions, loaded_graphs))
    is_loaded_code_outdated()  # Records the state of the code that is being loaded.

    @dg.sensor(name="killed_runs", minimum_interval_seconds=60, default_status=dg.DefaultSensorStatus.RUNNING)
    def fail_killed_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Marks a run as failed when its process has died."""
        return dg.SkipReason(f"{fail_abandoned_runs(home, context.instance)} killed runs found.")

    @dg.sensor(
        name="catalog_freshness", minimum_interval_seconds=10, default_status=dg.DefaultSensorStatus.RUNNING
    )
    def update_catalog(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Marks the partitions that an ingest or an edit has made stale, and reloads changed definitions."""
        if is_loaded_code_outdated():
            return _request_reload("The installed code has changed.")
        graphs = build_all_graphs(home)
        if context.cursor != (
            state := "".join(hash_catalog_state(graph, context.instance) for graph in graphs)
        ):
            for graph in graphs:
                refresh_eager_stages(graph, context.instance)
                synchronize_catalog(graph, context.instance, describe_kept_rounds(graph.store))
            context.update_cursor(state)
        if list(map(hash_definitions, graphs)) != loaded_definitions:
            return _request_reload("The assets or their partitions have changed.")
        return dg.SkipReason("The catalog is up to date.")

    return dg.Definitions(sensors=[fail_killed_runs, update_catalog])


def _request_reload(cause: str) -> dg.SkipReason:
    """Ask the web server that `tapestry ui` started to reload, which replaces this very process."""
    if not (url := os.environ.get(UI_URL_VARIABLE)):
        return dg.SkipReason(f"{cause} Reload the definitions.")

    def post_mutation() -> None:
        with suppress(httpx.HTTPError):  # The next tick tries again.
            httpx.post(f"{url}/graphql", json={"query": RELOAD_MUTATION}, timeout=60, trust_env=False)

    Thread(target=post_mutation, daemon=True).start()
    return dg.SkipReason(f"{cause} Reloading the definitions.")
