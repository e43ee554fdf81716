"""Figures. Each is defined once, in Plotly; `static` draws it as SVG, PNG or PDF."""
