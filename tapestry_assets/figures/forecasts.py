"""A fan chart of one series' forecasts against the truth."""

from collections.abc import Sequence
from datetime import date, timedelta

import pandas as pd
from plotly.graph_objects import Figure

from tapestry_assets.figures.style import COLORS, create_figure
from tapestry_assets.pages.labels import UNIT_LABELS, format_signal_name
from tapestry_models.data.domain import Domain, Location, Target
from tapestry_models.errors import TapestryError

OPACITY_BY_LOWER_LEVEL = {0.05: 0.18, 0.25: 0.35}
MARGIN = timedelta(weeks=8)  # Of truth before the first target week and after the last.


def build_forecast_figure(
    forecasts: pd.DataFrame,
    truth: pd.DataFrame,
    target: Target,
    location: Location,
    references: Sequence[date],
    subtitle: str,
    domain: Domain,
) -> Figure:
    """`forecasts` has users' location and group columns. With no `references`, rounds do not overlap."""
    keys = {"signal": target.name, "location": location.code} | dict(
        zip(domain.group_columns, location.groups, strict=True)
    )
    rows = forecasts[(forecasts[list(keys)] == list(keys.values())).all(axis=1)].sort_values("horizon")
    available = sorted(rows["reference_date"].unique())
    rounds = list(pd.to_datetime(references)) or available[:: len(domain.horizons)]
    if (missing := [day for day in rounds if day not in available]) or not rounds:
        suffix = f" in round {missing[0]:%Y-%m-%d}" if missing else ""
        raise TapestryError(f"The table has no forecast of {target.name} for {location.label}{suffix}.")
    rows = rows[rows["reference_date"].isin(rounds)]
    days = pd.to_timedelta(7 * rows["horizon"] + domain.horizon_offset_days, unit="D")
    rows = rows.assign(week_end=rows["reference_date"] + days)
    name = format_signal_name(target.name, domain)
    figure = create_figure(f"{name}, {location.label}", subtitle, 300)
    for index, (_, forecast) in enumerate(rows.groupby("reference_date")):
        quantiles = forecast.set_index("week_end")[list(domain.quantile_columns)] * target.display_scale
        _add_fan(figure, quantiles, index == 0, domain)
    observed = truth[(truth["signal"] == target.name) & (truth["location"] == location.key)]
    observed = observed[
        observed["week_end"].between(rows["week_end"].min() - MARGIN, rows["week_end"].max() + MARGIN)
    ]
    figure.add_scatter(
        x=observed["week_end"],
        y=observed["value"] * target.display_scale,
        name="Truth",
        mode="lines+markers",
        line={"color": "#000000", "width": 1},
        marker={"color": "#000000", "size": 4, "symbol": "circle"},
    )
    figure.update_layout(xaxis_title_text="Week ending")
    return figure.update_yaxes(title_text=f"{name} ({UNIT_LABELS[target.unit]})", rangemode="tozero")


def _add_fan(figure: Figure, quantiles: pd.DataFrame, is_in_legend: bool, domain: Domain) -> None:
    """Add the intervals and the median of one round's `quantiles`, which are indexed by week."""
    for level, opacity in OPACITY_BY_LOWER_LEVEL.items():
        lower, upper = domain.find_nearest_level(level), domain.find_nearest_level(1 - level)
        outline = pd.concat([quantiles.iloc[:, lower], quantiles.iloc[::-1, upper]])
        name = f"{domain.levels[upper] - domain.levels[lower]:.0%} interval"
        figure.add_scatter(
            x=outline.index,
            y=outline,
            mode="none",
            fill="toself",
            fillcolor=COLORS[0],
            opacity=opacity,
            name=name,
            legendgroup=name,
            showlegend=is_in_legend,
        )
    figure.add_scatter(
        x=quantiles.index,
        y=quantiles.iloc[:, domain.find_nearest_level(0.5)],
        mode="lines+markers",
        line={"color": COLORS[0], "width": 2},
        marker={"color": COLORS[0], "size": 3, "symbol": "circle"},
        name="Median",
        legendgroup="Median",
        showlegend=is_in_legend,
    )
