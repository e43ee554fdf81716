"""Dagster and the outside world: sources, storage, the asset graph and the command line."""
