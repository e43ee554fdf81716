"""Plotly figures of forecasts and comparisons, and files of them."""

from pathlib import Path

import pandas as pd
from plotly.graph_objects import Figure

from tapestry_assets.api.calls import Day, FilePath, OneOrMany, parse_day, refuse_in_models, to_list
from tapestry_assets.csv_cells import format_csv
from tapestry_assets.figures.comparisons import build_location_figure, build_overview_figure
from tapestry_assets.figures.forecasts import build_forecast_figure
from tapestry_assets.files import write_atomically
from tapestry_assets.settings.domains import open_home, read_domain
from tapestry_assets.sources.names import resolve_location_code, resolve_location_key, resolve_signal
from tapestry_assets.store import queries
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.scoring.summary import COMPOSITE


@refuse_in_models
def plot_forecast(
    forecasts: pd.DataFrame,
    signal: str,
    location: OneOrMany[str],
    rounds: OneOrMany[Day] | None = None,
    *,
    domain: str | None = None,
) -> Figure:
    """Plot one series of a table from `api.forecasts` against the truth.

    With groups, `location` is a list such as `["athens", "65+"]`. The default `rounds` do not overlap.
    `domain` defaults to the table's, or `cdc`.
    """
    home = open_home(domain or forecasts.attrs.get("domain", "cdc"))
    described = read_domain(home)
    target = described.get_target(resolve_signal(described.target_names, signal))
    code, *groups = to_list(location)
    if len(groups) != len(described.group_columns):
        raise TapestryError(
            f"Invalid location {location!r}; expected [{', '.join(['location', *described.group_columns])}]."
        )
    key = resolve_location_key(described, [resolve_location_code(described, code), *groups])
    index = described.location_indices[key]
    references = [parse_day(day) for day in to_list(rounds)]
    subtitle = "; ".join(filter(None, map(forecasts.attrs.get, ("model", "caveats"))))
    return build_forecast_figure(
        forecasts,
        queries.query_truth(home),
        target,
        described.locations[index],
        references,
        subtitle,
        described,
    )


def plot_comparison(
    comparison: pd.DataFrame, signal: str = COMPOSITE, *, by_location: bool = False, domain: str | None = None
) -> Figure:
    """Plot the changes and intervals of a table from `api.compare_models`.

    Its breakdowns are those of `signal`, by default the composite. `domain` defaults to the table's.
    """
    described = read_domain(open_home(domain or comparison.attrs.get("domain", "cdc")))
    build_figure = build_location_figure if by_location else build_overview_figure
    return build_figure(comparison, resolve_name("signal", signal, comparison["signal"].unique()), described)


def save_figure(figure: Figure, output_path: FilePath) -> None:
    """Write a figure of `plot_forecast` or `plot_comparison` as SVG, PDF or PNG, without a browser."""
    from tapestry_assets.figures.static import render_figure  # Matplotlib is slow to import.

    path = Path(output_path)
    write_atomically(path, render_figure(figure, path.suffix.removeprefix(".")))


def write_comparison(comparison: pd.DataFrame, output_directory: FilePath) -> pd.DataFrame:
    """Write a table from `api.compare_models` as CSV and JSON, and its figures as SVG and PNG.

    Return one row per file, with its `path`.
    """
    directory, figures = Path(output_directory), {"comparison": plot_comparison(comparison)}
    if (comparison["by"] == "location").any():
        figures["locations"] = plot_comparison(comparison, by_location=True)
    tables = {
        directory / "comparison.csv": format_csv(comparison),
        directory / "comparison.json": comparison.to_json(orient="records", indent=2, double_precision=15),
    }
    images = {directory / f"{name}.{suffix}": figures[name] for name in figures for suffix in ("svg", "png")}
    for path, text in tables.items():
        write_atomically(path, text)
    for path, figure in images.items():
        save_figure(figure, path)
    return pd.DataFrame({"path": [*tables, *images]})
