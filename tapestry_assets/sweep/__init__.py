"""Sweeps: many configurations, seasons and seeds, on local processes or a Dask cluster."""
