"""Draw this package's Plotly figures with Matplotlib, because Plotly's own export needs a browser.

It covers what they use: scatter traces with lines, markers, error bars or a fill, in side-by-side panels.
"""

import re
from html import unescape
from io import BytesIO
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as MatplotlibFigure
from plotly.graph_objects import Figure

from tapestry_models.errors import TapestryError, resolve_name

METADATA_BY_FORMAT = {"svg": {"Date": None}, "png": {}, "pdf": {"CreationDate": None}}  # Reproducible files.
MARKERS = {"circle": "o", "square": "s", "diamond": "D", "triangle-up": "^"}
PIXELS_PER_INCH = 100
POINTS_PER_PIXEL = 72 / PIXELS_PER_INCH
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "text.parse_math": False,  # A name may contain `$`.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "date.converter": "concise",
    "svg.fonttype": "none",
    "svg.hashsalt": "tapestry",
    "pdf.fonttype": 42,
    "savefig.dpi": 300,
}


def render_figure(figure: Figure, file_format: str) -> bytes:
    file_format, layout, content = (
        resolve_name("figure format", file_format, METADATA_BY_FORMAT),
        figure.layout,
        BytesIO(),
    )
    if not layout.width or {trace.type for trace in figure.data} != {"scatter"}:
        raise TapestryError("Expected a figure from `plot_forecast` or `plot_comparison`.")
    with mpl.rc_context(STYLE):
        canvas = MatplotlibFigure(
            (layout.width / PIXELS_PER_INCH, layout.height / PIXELS_PER_INCH), layout="constrained"
        )
        canvas.suptitle(_to_plain_text(layout.title.text), x=0.01, ha="left", size=10, weight="bold")
        body, x_axes = canvas.subfigures(squeeze=False)[0, 0], list(figure.select_xaxes())
        body.suptitle(_to_plain_text(layout.title.subtitle.text), x=0.01, ha="left", size=8, color="#444444")
        panels = body.subplots(1, len(x_axes), sharey=True, squeeze=False)[0]
        artists = {
            _draw_trace(panels[int((trace.xaxis or "x")[1:] or 1) - 1], trace): trace for trace in figure.data
        }
        for panel, x_axis in zip(panels, x_axes, strict=True):
            _format_panel(panel, x_axis, layout.yaxis)
        if handles := [artist for artist, trace in artists.items() if trace.showlegend is not False]:
            labels = [_to_plain_text(artists[handle].name) for handle in handles]
            column_count = max(1, 100 // (8 + max(map(len, labels))))
            body.legend(handles, labels, loc="outside lower center", ncols=column_count, frameon=False)
        canvas.savefig(content, format=file_format, metadata=METADATA_BY_FORMAT[file_format])
    return content.getvalue()


def _draw_trace(panel: Axes, trace: Any) -> Any:
    """Draw `trace`, and return the artist that represents it in a legend."""
    x, y, errors = np.asarray(trace.x), np.asarray(trace.y, float), trace.error_x
    if trace.fill:
        return panel.fill(x, y, color=trace.fillcolor, alpha=trace.opacity, linewidth=0)[0]
    if errors.array is not None:
        width = errors.thickness * POINTS_PER_PIXEL
        panel.hlines(
            y, x - errors.arrayminus, x + errors.array, color=errors.color, linewidth=width, zorder=1
        )
    return panel.plot(
        x,
        y,
        color=trace.marker.color,
        linewidth=(trace.line.width or 0) * POINTS_PER_PIXEL,
        marker=MARKERS[trace.marker.symbol],
        markersize=trace.marker.size * POINTS_PER_PIXEL,
        markeredgewidth=0,
    )[0]


def _format_panel(panel: Axes, x_axis: Any, y_axis: Any) -> None:
    panel.set(xlabel=_to_plain_text(x_axis.title.text), ylabel=_to_plain_text(y_axis.title.text))
    panel.set_ylim(*y_axis.range or (0, None))
    if x_axis.zeroline:
        panel.axvline(0, color=x_axis.zerolinecolor, linewidth=0.7, zorder=1.5)
    if y_axis.tickvals is not None:
        ticks = panel.set_yticks(y_axis.tickvals, list(map(_to_plain_text, y_axis.ticktext)))
        for tick, text in zip(ticks, y_axis.ticktext, strict=True):
            tick.label1.set_fontweight("bold" if text.startswith("<b>") else "normal")
        panel.tick_params(axis="y", length=0)
        panel.grid(axis="y", color="#f0f0f0", linewidth=0.5)
        panel.set_axisbelow(True)
        panel.spines["left"].set_visible(False)
    panel.label_outer()


def _to_plain_text(markup: str | None) -> str:
    return unescape(re.sub("</?b>", "", markup or "").replace("<br>", "\n"))
