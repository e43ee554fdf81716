"""Hub files: making a round, exporting a backtest, validating and scoring."""
