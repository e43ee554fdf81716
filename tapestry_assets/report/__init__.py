"""The offline HTML report of stored backtests."""
