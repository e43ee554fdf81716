telemetry:
  enabled: false

concurrency:
  runs:
    # Only backfills are limited, so that a command's run never takes one of their slots.
    max_concurrent_runs: -1
    tag_concurrency_limits:
      - key: dagster/backfill
        limit: 2

# Assets log through Dagster's events. Capturing stdout as well would start two processes for every run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

nux:
  enabled: false
