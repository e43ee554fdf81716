"""`tapestry scorecard`"""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tapestry_assets.cli.options import DomainName, Json, build_execution_options
from tapestry_assets.cli.submitting import print_notes

if TYPE_CHECKING:
    from tapestry_assets.submissions.scorecard import Scorecard

Season = Annotated[
    str | None, Option("--season", help="Such as 2025-26. Default: the last with a sent round.")
]
_TASK_COLUMNS = {"tasks": ("tasks", "{:,.0f}"), "provisional_tasks": ("revisable", "{:,.0f}")}
SUMMARY_COLUMNS = _TASK_COLUMNS | {
    "relative_wis": ("rel. WIS", "{:.3f}"),
    "baseline_relative_wis": ("vs base.", "{:.3f}"),
    "coverage_50": ("50% cov.", "{:.2f}"),
    "coverage_90": ("90% cov.", "{:.2f}"),
    "rank": ("rank", "{:.0f}"),
    "ranked_models": ("of", "{:.0f}"),
}
DECISION_COLUMNS = _TASK_COLUMNS | {
    "wis_gain": ("WIS gain", "{:+.4g}"),
    "relative_wis_gain": ("rel. gain", "{:+.4f}"),
    "relative_wis_without": ("without", "{:.3f}"),
}
LEGEND = (
    "Relative WIS is against the hub ensemble, if there is one, and `vs base.` against the baseline: below 1 "
    "is better.\nThe outcomes of `revisable` tasks are recent, and may still be revised."
)
DECISION_LEGEND = (
    "A positive gain means that the decision helped; `rel. gain` is in the season's relative WIS.\n"
    "`without` is the relative WIS that the affected tasks would have had without it."
)


def run_scorecard(season: Season = None, as_json: Json = False, domain: DomainName = "cdc") -> None:
    """Score the files marked as sent: their rank, their coverage, and the effect of each decision."""
    from tapestry_assets.assets.graph import build_graph
    from tapestry_assets.assets.scorecard import load_scorecard
    from tapestry_assets.settings.domains import open_home

    scorecard = load_scorecard(build_graph(open_home(domain)), season, build_execution_options())
    if as_json:
        print(json.dumps(scorecard.to_dict(), indent=2))
    else:
        _print_scorecard(scorecard)
    print_notes(scorecard.notes)


def _print_scorecard(scorecard: Scorecard) -> None:
    from tapestry_assets.cli.score_table import format_table

    for model, files in scorecard.files.fillna({"recipe": "an unrecorded recipe"}).groupby("model"):
        recipes = ", ".join(files["recipe"].unique())
        print(f"{model} in {scorecard.season}: {files['round'].nunique()} round(s) sent, from {recipes}")
        if (summary := scorecard.summary[scorecard.summary["model"] == model]).empty:
            continue
        print(format_table(summary, SUMMARY_COLUMNS))
        for measure, rows in summary.groupby("measure"):
            print(f"  Ranked by {measure}: {', '.join(rows['signal'])}.")
        decisions = scorecard.decisions[scorecard.decisions["model"] == model]
        for labels, rows in decisions.groupby(["decision", "description", "reason"], sort=False):
            print("\nDecision {}: {}. {}".format(*labels))
            print(format_table(rows, DECISION_COLUMNS))
    if len(scorecard.summary):
        print("", LEGEND, *([DECISION_LEGEND] if len(scorecard.decisions) else []), sep="\n")
