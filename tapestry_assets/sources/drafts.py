"""Write the first draft of a domain's YAML file, from a table or a hub's clone."""

from pathlib import Path
from textwrap import fill
from typing import NamedTuple

from tapestry_assets.settings.descriptions import DESCRIPTION_SUFFIXES, GIT_URL
from tapestry_assets.settings.yaml_files import SettingsResolver, parse_yaml
from tapestry_assets.sources.hub_drafts import draft_hub_description
from tapestry_assets.sources.table_drafts import draft_table_description
from tapestry_models.errors import TapestryError


class Draft(NamedTuple):
    path: Path
    name: str  # Of the domain.
    assumptions: list[str]


def write_draft(source: str, output_path: Path | None = None) -> Draft:
    """Write to `output_path`, by default `NAME.yaml` in the working directory. It must not exist."""
    if output_path and output_path.suffix.lower() not in DESCRIPTION_SUFFIXES:
        raise TapestryError(f"--out {output_path} must end in .yaml, by which `ingest` recognizes it.")
    directory = output_path.parent if output_path else Path()
    if GIT_URL.match(source) or Path(source).is_dir():
        text, assumptions = draft_hub_description(source, directory)
    elif Path(source).is_file():
        text, assumptions = draft_table_description(Path(source), directory)
    else:
        raise TapestryError(
            f"{source}: no such file or directory; expected a table, or a hub's clone or URL."
        )
    name = parse_yaml(text.encode(), source, SettingsResolver)["name"]
    path = output_path or Path(f"{name}.yaml")
    comments = [fill(line, 110, initial_indent="# - ", subsequent_indent="#   ") for line in assumptions]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write("\n".join(["# Drafted by `tapestry init`, which assumed:", *comments, text]))
    except FileExistsError:
        raise TapestryError(f"{path} exists, and is unchanged. Choose another path with --out.") from None
    return Draft(path, name, assumptions)
