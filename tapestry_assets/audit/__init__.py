"""The audit: what could feed a fold, what did, and whether the future changes its forecasts."""
