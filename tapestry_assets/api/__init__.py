"""Tapestry for notebooks. The functions work on `$TAPESTRY_HOME`, and the commands call them too.

Each returns a DataFrame, with caveats in `attrs["notes"]`, or a Plotly figure. A function's module is
imported on first use, so that a query does not load the engine.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tapestry_assets.api.audits import *
    from tapestry_assets.api.backtests import *
    from tapestry_assets.api.deadlines import *
    from tapestry_assets.api.decisions import *
    from tapestry_assets.api.ingests import *
    from tapestry_assets.api.ledger import *
    from tapestry_assets.api.plots import *
    from tapestry_assets.api.queries import *
    from tapestry_assets.api.rounds import *
    from tapestry_assets.api.scoring import *
    from tapestry_assets.api.sweeps import *
    from tapestry_assets.api.validation import *

_NAMES_BY_MODULE = {
    "audits": ("run_audit",),
    "backtests": (
        *("backtest", "forecasts", "scores", "backtest_nowcasts", "draw_samples"),
        *("export_backtest", "write_report", "ExecutionOptions"),
    ),
    "deadlines": ("list_deadlines", "set_deadline", "reset_deadline"),
    "decisions": (
        *("mask_reports", "exclude_forecasts", "adjust_forecasts", "list_decisions", "revoke_decision"),
        *("mark_sent", "unmark_sent"),
    ),
    "ingests": ("draft_domain", "ingest_sources"),
    "ledger": ("list_ingests", "undo_ingests", "redo_ingests", "purge_ingests"),
    "plots": ("plot_forecast", "plot_comparison", "save_figure", "write_comparison"),
    "queries": ("as_of", "sql"),
    "rounds": ("write_round", "reproduce_round", "load_scorecard"),
    "scoring": ("score_files", "score_entrants", "compare_models"),
    "sweeps": ("run_sweep", "estimate_sweep"),
    "validation": ("validate_files",),
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:  # A type checker would otherwise accept any name.
    __all__ = sorted(_MODULE_BY_NAME)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
