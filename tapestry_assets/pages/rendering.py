"""Self-contained HTML pages from autoescaped Jinja2 templates."""

from functools import cache
from importlib.resources import files

import pandas as pd
from jinja2 import Environment, PackageLoader, PrefixLoader, StrictUndefined
from markupsafe import Markup
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

TEMPLATE_PACKAGES = ("pages", "report", "submissions.review")


def render_template(name: str, /, **context: object) -> str:
    """Render the template `name`, given as `<package>/<file>` for a file in that package's `templates/`."""
    return _create_environment().get_template(name).render(context)


def encode_json(data: object) -> Markup:
    """Return JSON that is safe in a `<script>`. Plotly's encoder escapes `<` and writes NaN as null."""
    return Markup(to_json_plotly(data))


@cache
def _create_environment() -> Environment:
    loaders = {name: PackageLoader(f"tapestry_assets.{name}") for name in TEMPLATE_PACKAGES}
    environment = Environment(
        loader=PrefixLoader(loaders),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"json": encode_json, "number": _format_number}
    environment.globals |= {"read_static": _read_static, "read_plotly": lambda: Markup(get_plotlyjs())}
    return environment


def _format_number(value: float | None, specification: str = ",.0f") -> str:
    return "–" if pd.isna(value) else format(value, specification)


def _read_static(package: str, name: str) -> Markup:
    return Markup(files(f"tapestry_assets.{package}").joinpath("static", name).read_text("utf-8"))
