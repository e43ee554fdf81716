"""Reads a home's archive and training data through the graph, without a Dagster run."""

import pandas as pd

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.engine.partitions import AssetPartition, list_stored_seasons
from tapestry_assets.engine.scheduler import build
from tapestry_assets.store.queries import query_vintages
from tapestry_models.data.archive import Archive
from tapestry_models.data.cdc import CDC
from tapestry_models.data.folds import get_fold
from tapestry_models.data.training import build_training


def load_archive(home):
    """Return every vintage of every season."""
    tables = [query_vintages(home, season) for season in list_stored_seasons(CDC)]
    return Archive.from_vintages(pd.concat([table for table in tables if len(table)], ignore_index=True))


def load_training(home, fold):
    """Return what a `realtime` recipe trains on."""
    graph, nodes = (
        build_graph(home),
        [AssetPartition(name, fold) for name in ("training_panel", "donor_library")],
    )
    panel, donors = (artifact.read_table() for artifact in map(build(graph, nodes).resolver.load, nodes))
    return build_training(panel, donors, get_fold(fold), True, graph.deadlines)
