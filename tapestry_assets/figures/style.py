"""The colours and layout that the figures share."""

from html import escape
from textwrap import wrap

from plotly.graph_objects import Figure

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's.
WIDTH = 720  # Pixels, at 100 per inch.
TITLE_CHARACTERS, SUBTITLE_CHARACTERS = 75, 105


def format_text(text: str, width: int = 50) -> str:
    """Wrap `text` at `width` characters, and escape what Plotly would read as markup."""
    return "<br>".join(escape(line, quote=False) for line in wrap(text, width))


def create_figure(title: str, subtitle: str, plot_height: int) -> Figure:
    title, subtitle = format_text(title, TITLE_CHARACTERS), format_text(subtitle, SUBTITLE_CHARACTERS)
    top = 70 + 18 * (title + subtitle).count("<br>")
    return Figure(
        layout={
            "title": {"text": title, "subtitle": {"text": subtitle}},
            "template": "simple_white",
            "width": WIDTH,
            "height": top + plot_height + 60,
            "margin": {"t": top, "r": 20, "b": 60},
            "legend": {"orientation": "h", "yref": "container", "y": 0},
        }
    )
