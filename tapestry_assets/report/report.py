"""The report: one offline page for every stored backtest."""

from collections.abc import Sequence

from tapestry_assets.pages.arrays import select_fan_levels
from tapestry_assets.pages.labels import describe_unit, format_signal_name
from tapestry_assets.pages.rendering import encode_json, render_template
from tapestry_assets.report import series
from tapestry_assets.report.backtests import FoldResults
from tapestry_assets.report.breakdowns import METRICS
from tapestry_assets.report.content import FoldContent
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_models.data.domain import Domain
from tapestry_models.scoring.skill import QUALIFYING_SHARE
from tapestry_models.scoring.tasks import INTERVALS

DATA_BUDGET_BYTES = 8_000_000  # With Plotly and one backtest beyond the budget, the page stays under 15 MB.


def render_report(home: Home, domain: Domain, folds: Sequence[FoldResults]) -> str:
    newest_first = sorted(
        folds, key=lambda results: (not results.fold.is_retrospective, results.fold.name), reverse=True
    )
    contents = [FoldContent(home, results) for results in newest_first]
    data = _build_chart_data(contents, domain)
    _add_details(contents, DATA_BUDGET_BYTES - len(encode_json(data)))
    title = "Tapestry backtests" + ("" if domain.is_cdc else f" of {domain.name}")
    return render_template(
        "report/report.html",
        title=title + (" on synthetic data" if queries.is_synthetic(home) else ""),
        contents=contents,
        has_extra_targets=domain.is_cdc,
        qualifying_share=QUALIFYING_SHARE,
        data=data,
    )


def _add_details(contents: Sequence[FoldContent], remaining_bytes: int) -> None:
    """Add the backtests' forecasts and nowcasts, in order of rank within each fold, up to the size budget."""
    for rank in range(max(len(content.backtests) for content in contents)):
        for content in contents:
            if (remaining_bytes > 0 or rank == 0) and rank < len(content.backtests):
                remaining_bytes -= content.add_detail(rank)


def _build_chart_data(contents: Sequence[FoldContent], domain: Domain) -> dict[str, object]:
    return {
        "signals": [
            {
                "id": target.name,
                "name": format_signal_name(target.name, domain),
                "unit": describe_unit(target),
            }
            for target in domain.targets
        ],
        "levels": select_fan_levels(domain),
        "horizons": domain.horizons,
        "intervals": INTERVALS,
        "metrics": METRICS,
        "knownWeeks": series.KNOWN_WEEKS,
        "folds": [content.data for content in contents],
    }
