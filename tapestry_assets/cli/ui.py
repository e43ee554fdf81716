"""`tapestry ui`"""

import os
import signal
import socket
import sys
from typing import Annotated

from typer import Option

from tapestry_models.errors import TapestryError

HOST = "127.0.0.1"


def run_ui(
    port: Annotated[int, Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
    demo: Annotated[
        bool, Option("--demo", help="Open the demo's home, building it first if needed.")
    ] = False,
) -> None:
    """Open the Dagster UI on this machine only, on the same home as the other commands."""
    from tapestry_assets.assets.graph import build_all_graphs, build_graph
    from tapestry_assets.assets.submissions import describe_kept_rounds
    from tapestry_assets.cli.demo import build_demo
    from tapestry_assets.engine.catalog import synchronize_catalog
    from tapestry_assets.engine.instance import fail_abandoned_runs, use_instance
    from tapestry_assets.settings.home import UI_URL_VARIABLE, Home, get_packaged_path

    home, url = Home.default().demo if demo else Home.default(), f"http://{HOST}:{port}"
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise TapestryError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Try --port."
        ) from None
    if demo and not build_graph(home).store.list_partitions("leaderboard"):
        build_demo()
    graphs = build_all_graphs(home)
    with use_instance(home) as instance:
        fail_abandoned_runs(home, instance)
        for graph in graphs:
            synchronize_catalog(graph, instance, describe_kept_rounds(graph.store))
    print(f"Serving {home.root} at {url} in a few seconds. Ctrl-C stops it.", flush=True)
    arguments = [
        "dev",
        "--host",
        HOST,
        "--port",
        str(port),
        "--workspace",
        str(get_packaged_path("workspace.yaml")),
    ]
    settings = {"TAPESTRY_HOME": str(home.root), "DAGSTER_HOME": str(home.dagster), UI_URL_VARIABLE: url}
    # A shell starts background jobs with SIGINT ignored, and Dagster then ignores SIGTERM as well.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.chdir(home.dagster)
    os.execve(
        sys.executable,
        [sys.executable, "-W", "ignore", "-m", "dagster", *arguments, "--log-level", "error"],
        os.environ | settings,
    )
