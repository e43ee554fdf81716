"""`tapestry compare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tapestry_assets import api
from tapestry_assets.cli.options import (
    Device,
    DomainName,
    Json,
    Seasons,
    Seeds,
    Workers,
    build_execution_options,
)
from tapestry_assets.cli.submitting import print_notes
from tapestry_models.errors import TapestryError

if TYPE_CHECKING:
    import pandas as pd

Models = Annotated[
    list[str], Argument(help="Recipes, ingested entrants, or paths of hub files. The last is the control.")
]
By = Annotated[
    list[str] | None, Option(help="signal, season, horizon, phase or location; repeats. Default: all.")
]
Out = Annotated[
    Path | None, Option(file_okay=False, help="Also write CSV, JSON, SVG and PNG files to this directory.")
]
LEGEND = (
    "`model` and `control` are relative WIS on the shared tasks. A negative change means that the model is "
    "better.\n`all` is the composite. The log scale covers counts only."
)


def run_compare(
    models: Models,
    season: Seasons = None,
    seed: Seeds = None,
    by: By = None,
    all_pairs: Annotated[
        bool, Option("--all-pairs", help="Compare each model with every later one.")
    ] = False,
    out: Out = None,
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    device: Device = "cpu",
    workers: Workers = None,
    domain: DomainName = "cdc",
) -> None:
    """Compare models on the tasks that they share, with 95% intervals."""
    from tapestry_assets.csv_cells import format_csv
    from tapestry_models.scoring.breakdowns import BREAKDOWNS

    if json and csv:
        raise TapestryError("Give either --json or --csv. --out writes both.")
    options = build_execution_options(workers, device)
    rows = api.compare_models(
        *models,
        seasons=season,
        seeds=seed,
        by=by or BREAKDOWNS,
        all_pairs=all_pairs,
        domain=domain,
        options=options,
    )
    if out:
        print_notes(api.write_comparison(rows, out)["path"], "Wrote")
    print_notes(rows.attrs["notes"])
    if json:
        print(rows.to_json(orient="records", indent=2, double_precision=15))
    elif csv:
        print(format_csv(rows), end="")
    else:
        _print_tables(rows if by else _select_main_rows(rows))
        print(LEGEND, *([] if by else ["--by shows a breakdown for each signal, or by location."]), sep="\n")


def _select_main_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the overall rows, and the composite's breakdowns except that by location."""
    breakdowns = ["horizon", "phase", *(["season"] if len(rows.attrs["seasons"]) > 1 else [])]
    return rows[(rows["by"] == "overall") | (rows["by"].isin(breakdowns) & (rows["signal"] == "all"))]


def _print_tables(rows: pd.DataFrame) -> None:
    from tapestry_assets.cli.score_table import format_intervals

    seasons = ", ".join(rows.attrs["seasons"])
    groups = rows.loc[:, "season":"signal"].iloc[:, :-1].astype("string").fillna("")
    table = rows[["by"]].assign(
        group=[" / ".join(filter(None, values)) for values in groups.to_numpy()],
        signal=rows["signal"],
        tasks=rows["tasks"].map("{:,}".format),
        model=rows["relative_wis"].map("{:.3f}".format),
        control=rows["control_relative_wis"].map("{:.3f}".format),
        change=rows["change"].map("{:+.1%}".format, "ignore").fillna(""),
        **{"95% interval": format_intervals(rows["low"], rows["high"], "{:+.1%}")},
    )
    for (model, control, scale, caveats), group in rows.groupby(
        ["model", "control", "scale", "caveats"], sort=False
    ):
        print(f"{model} vs {control} on {seasons}, {scale} scale{f' ({caveats})' if caveats else ''}")
        print(table.loc[group.index].to_string(index=False), end="\n\n")
