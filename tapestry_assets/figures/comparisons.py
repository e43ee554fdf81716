"""Forest plots of a comparison table, with one panel per scale."""

from collections.abc import Sequence

import pandas as pd
from plotly.graph_objects import Figure

from tapestry_assets.figures.style import COLORS, create_figure, format_text
from tapestry_assets.pages.labels import format_signal_name
from tapestry_models.data.domain import Domain, format_location_key
from tapestry_models.errors import TapestryError
from tapestry_models.scoring.breakdowns import OVERALL
from tapestry_models.scoring.summary import COMPOSITE

AXIS_TITLES = {"natural": "Change in relative WIS (%)", "log": "Change in relative log WIS (%)"}
MARKERS = ("circle", "square", "diamond", "triangle-up")
MAX_LABELLED_ROWS = 100
ROW_HEIGHT, PAIR_HEIGHT, UNLABELLED_HEIGHT = 9, 5, 500  # Pixels.


def build_overview_figure(table: pd.DataFrame, signal: str, domain: Domain) -> Figure:
    """Plot `signal` overall and in each breakdown but locations. The composite is also split by signal."""
    selected = table[table["signal"] == signal]
    sections = [selected[selected["by"] == OVERALL].assign(section="", label="Overall")]
    if signal == COMPOSITE:
        rows = table[(table["by"] == OVERALL) & (table["signal"] != COMPOSITE)]
        sections.append(
            rows.assign(
                section="Signal", label=rows["signal"].map(lambda name: format_signal_name(name, domain))
            )
        )
    for breakdown in ("season", "horizon", "phase"):
        rows = selected[selected["by"] == breakdown]
        sections.append(rows.assign(section=breakdown.capitalize(), label=rows[breakdown].astype(str)))
    rows = pd.concat([sections[0], *(rows for rows in sections[1:] if rows["label"].nunique() > 1)])
    positions, labels = {}, []
    for section, members in rows.groupby("section", sort=False):
        labels += [f"<b>{section}</b>"] if section else []
        for label in members["label"].unique():
            positions[section, label] = len(labels)
            labels.append(format_text(label) if section else f"<b>{label}</b>")
    rows["position"] = [positions[key] for key in zip(rows["section"], rows["label"], strict=True)]
    return _build_forest_plot(rows, labels, _describe_scope(table, signal, domain))


def build_location_figure(table: pd.DataFrame, signal: str, domain: Domain) -> Figure:
    """Plot `signal` in each location, in the order of the mean change on the first scale."""
    rows = table[(table["by"] == "location") & (table["signal"] == signal)]
    if rows.empty:
        raise TapestryError("The comparison has no rows by location. Include `location` in `by`.")
    columns = rows.loc[:, "location":"signal"].drop(columns="signal").itertuples(index=False, name=None)
    rows = rows.assign(key=[format_location_key(code, tuple(groups)) for code, *groups in columns])
    order = (
        rows.pivot_table("change", "key", "scale", sort=False, dropna=False).iloc[:, 0].sort_values().index
    )
    names = {location.key: location.label for location in domain.locations}
    rows = rows.assign(position=order.get_indexer(rows["key"]), label=rows["key"].map(names))
    figure = _build_forest_plot(
        rows, [format_text(names[key]) for key in order], _describe_scope(table, signal, domain)
    )
    if len(order) > MAX_LABELLED_ROWS:
        figure.update_layout(yaxis_title_text=f"{len(order):,} locations, in order of change")
    return figure


def _describe_scope(table: pd.DataFrame, signal: str, domain: Domain) -> str:
    signals = [name for name in table["signal"].unique() if name != COMPOSITE]
    names = signals if signal == COMPOSITE else [signal]
    subject = (
        format_signal_name(names[0], domain) if len(names) == 1 else f"Composite of {len(names)} signals"
    )
    return ", ".join([subject, *table.attrs.get("seasons", ())])


def _build_forest_plot(rows: pd.DataFrame, labels: Sequence[str], scope: str) -> Figure:
    """Plot each row of `rows` at its `position`, an index of `labels`."""
    pairs, scales = rows.groupby(["model", "control"], sort=False), list(rows["scale"].unique())
    names = [f"{model} vs {control}" for (model, control), _ in pairs]
    is_labelled, caveats = len(labels) <= MAX_LABELLED_ROWS, rows["caveats"].iloc[0]
    figure = create_figure(
        names[0] if len(names) == 1 else "Paired comparisons",
        f"{scope}{f' ({caveats})' if caveats else ''}. Shared tasks, with 95% intervals. "
        "Below 0, the first model is better.",
        (len(labels) + 1) * (ROW_HEIGHT + PAIR_HEIGHT * len(names)) if is_labelled else UNLABELLED_HEIGHT,
    )
    for panel, scale in enumerate(scales):
        axis = f"{panel + 1}" if panel else ""
        figure.layout[f"xaxis{axis}"] = {
            "domain": [panel / len(scales) + 0.02, (panel + 1) / len(scales) - 0.02],
            "title": {"text": AXIS_TITLES[scale]},
            "zeroline": True,
            "zerolinecolor": "#888888",
        }
        for index, (name, (_, pair)) in enumerate(zip(names, pairs, strict=True)):
            points, color = pair[pair["scale"] == scale], COLORS[index % len(COLORS)]
            figure.add_scatter(
                x=100 * points["change"],
                y=points["position"] + 0.8 * ((index + 0.5) / len(names) - 0.5),
                xaxis=f"x{axis}",
                error_x={
                    "array": 100 * (points["high"] - points["change"]),
                    "arrayminus": 100 * (points["change"] - points["low"]),
                    "color": color if is_labelled else "#c8c8c8",
                    "thickness": 1.5 if is_labelled else 0.5,
                    "width": 0,
                },
                mode="markers",
                marker={
                    "color": color,
                    "size": 6 if is_labelled else 2,
                    "symbol": MARKERS[index % len(MARKERS)],
                },
                name=format_text(name, 80),
                legendgroup=str(index),
                showlegend=panel == 0 and len(names) > 1,
                text=points["label"].map(format_text),
                hovertemplate="%{text}: %{x:+.1f}%",
            )
    ticks = list(labels) if is_labelled else []
    return figure.update_yaxes(
        tickvals=list(range(len(ticks))),
        ticktext=ticks,
        range=[len(labels) - 0.3, -0.7],
        ticks="",
        showline=False,
    )
