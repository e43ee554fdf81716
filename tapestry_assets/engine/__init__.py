"""The engine: partitions, freshness, the artifact store, executors, and their mirror in Dagster."""

import warnings

# Dagster is pinned, so its notices about unstable features are irrelevant to users.
warnings.filterwarnings("ignore", message=".* is currently in (beta|preview)")
