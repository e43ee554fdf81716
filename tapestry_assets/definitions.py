"""What the Dagster UI loads."""

import dagster as dg

from tapestry_assets.assets import jobs, report_asset, sensors, submissions, sweep_asset, sweeps, weekly
from tapestry_assets.assets.graph import build_all_graphs
from tapestry_assets.engine.asset_definitions import define_asset
from tapestry_assets.settings.home import Home


def build_definitions(home: Home) -> dg.Definitions:
    graphs = build_all_graphs(home)
    plain_assets = dg.Definitions(
        assets=[
            define_asset(graph, name)
            for graph in graphs
            for name in graph.stages
            if name not in (submissions.ASSET, sweeps.ASSET, report_asset.REPORT.asset)
        ],
        resources={"io_manager": dg.mem_io_manager},  # The engine has already stored each output.
        executor=dg.in_process_executor,
    )
    modules = (jobs, weekly, sweep_asset, report_asset)
    features = (module.build_definitions(graph) for graph in graphs for module in modules)
    return dg.Definitions.merge(plain_assets, *features, sensors.build_definitions(graphs))


@dg.definitions
def defs() -> dg.Definitions:
    return build_definitions(Home.default())
