"""Data sources: hub clones, release tables, CDC downloads, live services and the synthetic world."""
