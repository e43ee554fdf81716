"""A backtest's scores, as a table or as JSON."""

import sys

import pandas as pd

from tapestry_models.data.folds import RETROSPECTIVE

Columns = dict[str, tuple[str, str]]  # Each column's title and format string.

COLUMNS = {
    "tasks": ("tasks", "{:,.0f}"),
    "wis": ("WIS", "{:.4g}"),
    "relative_wis": ("rel. WIS", "{:.3f}"),
    "log_relative_wis": ("log rel.", "{:.3f}"),
    "coverage_50": ("50% cov.", "{:.2f}"),
    "coverage_90": ("90% cov.", "{:.2f}"),
}
NOWCAST_COLUMNS = {
    "age": ("age", "{:.0f}"),
    "cells": ("cells", "{:,.0f}"),
    "reported_error": ("report", "{:.2%}"),
    "nowcast_error": ("nowcast", "{:.2%}"),
    "relative_error": ("relative", "{:.3f}"),
    "wis": ("WIS", "{:.2%}"),
    "relative_wis": ("rel. WIS", "{:.3f}"),
    "coverage_90": ("90% cov.", "{:.2f}"),
}
LEGEND = (
    "Relative WIS is against the hub ensemble, if there is one: below 1 is better. `all` is the composite."
)
NOWCAST_LEGEND = (
    "Errors are summed absolute errors over the summed final values; age 0 is a round's newest week.\n"
    "Relative is the nowcast's error over the report's: below 1 is better.\n"
    "WIS is scaled like the errors. It scores the whole distribution, or equals a point estimate's error."
)


def print_scores(rows: pd.DataFrame, as_json: bool) -> None:
    _print_rows(rows, as_json, COLUMNS, LEGEND)


def print_nowcast_scores(rows: pd.DataFrame, as_json: bool) -> None:
    _print_rows(rows, as_json, NOWCAST_COLUMNS, NOWCAST_LEGEND)


def _print_rows(rows: pd.DataFrame, as_json: bool, columns: Columns, legend: str) -> None:
    if as_json:
        print(rows.to_json(orient="records", indent=2, double_precision=15))
        print(*_format_notes(rows), sep="", end="", file=sys.stderr)
        return
    for (season, recipe), group in rows.groupby(["season", "recipe"], sort=False):
        label = " (retrospective)" if season == RETROSPECTIVE else ""
        heading = f"{recipe} on {season}{label}, {_format_seeds(group)}"
        print(heading, format_table(group, columns), "".join(_format_notes(group)), sep="\n")
    print(legend)


def _format_seeds(group: pd.DataFrame) -> str:
    """List the seeds, each with its composite if there are several and the rows have one."""
    seeds = group["seed"].unique()
    if len(seeds) == 1:
        return f"seed {seeds[0]}"
    composites = [
        f"{row.seed}: {row.relative_wis:.3f}" for row in group[group["signal"] == "all"].itertuples()
    ]
    return f"mean of seeds ({', '.join(composites or map(str, seeds))})"


def format_table(group: pd.DataFrame, columns: Columns) -> str:
    keys = [name for name in ("signal", "age") if name in group]
    means = group[["signal", *columns]].groupby(keys, sort=False, as_index=False).mean()
    width = max(17, means["signal"].str.len().max())
    lines = [f"  {'signal':<{width}}" + "".join(f"{title:>11}" for title, _ in columns.values())]
    for _, row in means.iterrows():
        cells = (
            "" if pd.isna(row[name]) else template.format(row[name])
            for name, (_, template) in columns.items()
        )
        lines.append(f"  {row['signal']:<{width}}" + "".join(f"{cell:>11}" for cell in cells))
    return "\n".join(lines)


def format_intervals(low: pd.Series, high: pd.Series, template: str) -> pd.Series:
    return (low.map(template.format) + " to " + high.map(template.format)).where(low.notna(), "")


def _format_notes(group: pd.DataFrame) -> list[str]:
    return [f"  Note: {text}\n" for text in dict.fromkeys(text for notes in group["notes"] for text in notes)]
