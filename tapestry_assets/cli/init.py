from pathlib import Path
from shlex import quote
from typing import Annotated

from typer import Argument, Option

from tapestry_assets import api


def run_init(
    source: Annotated[str, Argument(help="A CSV, Parquet or Excel table, or a hub's clone (path or URL).")],
    out: Annotated[Path | None, Option(help="The file to create. Default: NAME.yaml, here.")] = None,
) -> None:
    """Draft the YAML file that describes a new domain, and list what was assumed."""
    (draft,) = api.draft_domain(source, out).itertuples()
    print(f"Wrote {draft.path}, which describes the domain {draft.domain}. It assumed:")
    for assumption in draft.assumptions:
        print(f"  - {assumption}")
    print(f"Correct what is wrong in that file, then run: tapestry ingest {quote(str(draft.path))}")
