"""The science: arrays and frames in, arrays and frames out. No Dagster, files or network."""
