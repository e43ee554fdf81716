"""Audit backtests for leaks."""

from collections.abc import Callable

import pandas as pd

from tapestry_assets.api.calls import Day, OneOrMany, parse_optional_day, refuse_in_models, to_list
from tapestry_assets.assets import audits
from tapestry_assets.assets.backtests import resolve_backtests
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.audit.verdict import Verdict, format_verdict
from tapestry_assets.settings.domains import open_home


@refuse_in_models
def run_audit(
    recipes: OneOrMany[str] | None = None,
    seasons: OneOrMany[str] | None = None,
    seeds: OneOrMany[int] | None = None,
    *,
    boundary_round: Day | None = None,
    on_verdict: Callable[[Verdict], None] = lambda verdict: None,
    domain: str = "cdc",
) -> pd.DataFrame:
    """Audit each backtest. Return the fields of `audit --json`, with `passed` and the `report` as text.

    The deadline of `boundary_round` is tested to the minute. `on_verdict` is called as each audit finishes.
    """
    home, rows = open_home(domain), []
    for backtest in resolve_backtests(home, to_list(recipes), to_list(seasons), to_list(seeds)):
        verdict = audits.run_audit(build_graph(home), backtest, parse_optional_day(boundary_round))
        on_verdict(verdict)
        rows.append(verdict.to_dict() | {"passed": verdict.passed, "report": format_verdict(verdict)})
    return pd.DataFrame(rows)
