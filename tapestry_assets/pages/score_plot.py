"""A small bar chart of relative WIS for the Dagster UI."""

from base64 import b64encode
from html import escape

import pandas as pd

LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 120, 220, 20


def render_score_plot(ratios: pd.Series) -> str:
    """Return Markdown with an inline SVG of `ratios` by signal, and a line at the reference model's 1."""
    scale, bottom = BAR_WIDTH / max(1.2, ratios.max()), ROW_HEIGHT * len(ratios) + 6
    shapes = [f'<path d="M{LABEL_WIDTH + scale:.0f} 0V{bottom}" stroke="#999" stroke-dasharray="3"/>']
    for row, (signal, ratio) in enumerate(ratios.items()):
        top, color = 5 + row * ROW_HEIGHT, "#2a9d8f" if ratio < 1 else "#e76f51"
        shapes.append(
            f'<text x="4" y="{top + 11}">{escape(str(signal))}</text>'
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{ratio * scale:.0f}" height="14" fill="{color}"/>'
            f'<text x="{LABEL_WIDTH + BAR_WIDTH + 8}" y="{top + 11}">{ratio:.3f}</text>'
        )
    shapes.append(f'<text x="{LABEL_WIDTH + scale - 24:.0f}" y="{bottom + 12}">reference</text>')
    size = f'width="{LABEL_WIDTH + BAR_WIDTH + 50}" height="{bottom + 18}"'
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
        f'<rect {size} fill="white"/>{"".join(shapes)}</svg>'
    )
    return f"![Relative WIS by signal](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})\n"
