"""`tapestry score`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tapestry_assets import api
from tapestry_assets.cli.options import DomainName, Json
from tapestry_assets.cli.submitting import print_notes

if TYPE_CHECKING:
    import pandas as pd

Paths = Annotated[
    list[Path], Argument(exists=True, help="CSV or Parquet files in the hubs' format, or directories.")
]
By = Annotated[list[str] | None, Option("--by", help="signal, horizon, location or round; repeats.")]
Categories = Annotated[
    bool,
    Option("--categories", help="Score FluSight's rate change and peaks: ranked probability and log scores."),
]

HEADINGS = {
    **{"wis": "WIS", "dispersion": "spread", "overprediction": "over", "underprediction": "under"},
    **{"log_wis": "log WIS", "relative_wis": "rel. WIS", "log_relative_wis": "log rel."},
    **{
        "pairwise_wis": "pairwise",
        "pairwise_log_wis": "log pair.",
        "coverage_50": "50% cov.",
        "coverage_90": "90% cov.",
    },
    **{"rps": "RPS", "log_score": "log score"},
}
COLUMNS_IN_SIGNAL_UNITS = ("wis", "dispersion", "overprediction", "underprediction")
LEGEND = (
    "Lower is better. Relative WIS is against the hub's ensemble, if there is one; pairwise skill is against "
    "the baseline.\n`all` is the composite. * marks under 75% of the tasks, which FluSight would not rank."
)


def run_score(
    paths: Paths,
    by: By = None,
    categories: Categories = False,
    json: Json = False,
    domain: DomainName = "cdc",
) -> None:
    """Score anyone's forecasts against the ingested truth and the reference model."""
    rows = api.score_files(paths, by or (), categories=categories, domain=domain)
    print_notes(rows.attrs["notes"])
    if json:
        print(rows.to_json(orient="records", indent=2, double_precision=15))
    else:
        print(_format_table(rows), "Lower is better." if categories else LEGEND, sep="\n")


def _format_table(rows: pd.DataFrame) -> str:
    from tapestry_assets.cli.score_table import format_intervals

    table = rows.loc[:, :"tasks"].astype("string").fillna("")
    if "qualifies" in rows:
        table["tasks"] += rows["qualifies"].fillna(True).map({True: " ", False: "*"})
    for name in (name for name in HEADINGS if name in rows and rows[name].notna().any()):
        template = "{:.4g}" if name in COLUMNS_IN_SIGNAL_UNITS else "{:.3f}"
        table[HEADINGS[name]] = rows[name].map(template.format).where(rows[name].notna(), "")
        if (
            name == "relative_wis"
            and (
                intervals := format_intervals(rows["relative_wis_low"], rows["relative_wis_high"], "{:.3f}")
            ).any()
        ):
            table["95% interval"] = intervals
    return table.to_string(index=False)
