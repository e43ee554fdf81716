"""Finding a design: the built-in `study`, one stored in the home, or a file."""

import re
from pathlib import Path

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import load_recipes, lowercase_settings
from tapestry_assets.settings.yaml_files import read_yaml, validate_settings
from tapestry_assets.sweep.design import Design, Experiment, expand_design
from tapestry_models.errors import TapestryError, resolve_name

BUILT_IN_DESIGNS = {"study": Path(__file__).with_name("study.yaml")}


def list_designs(home: Home) -> dict[str, Path]:
    stored_paths = sorted((home.sweeps / "designs").glob("*.yaml"))
    return {_slugify(path.stem): path for path in stored_paths} | BUILT_IN_DESIGNS


def find_design(home: Home, name_or_path: str) -> Path:
    if Path(name_or_path).is_file():
        return Path(name_or_path)
    if Path(name_or_path).suffix or Path(name_or_path).name != name_or_path:
        raise TapestryError(f"There is no design file at {name_or_path}.")
    designs = list_designs(home)
    return designs[resolve_name("design", name_or_path, designs)]


def read_design(home: Home, path: Path) -> list[Experiment]:
    design = validate_settings(Design, lowercase_settings(read_yaml(path)), str(path))
    try:
        return expand_design(design, path.stem, load_recipes(home), read_domain(home))
    except TapestryError as error:
        raise TapestryError(f"{path}: {error}") from None


def store_design(home: Home, path: Path) -> str:
    """Copy a design into the home, where Dagster lists it as a partition, and return its name there."""
    for name, design_path in list_designs(home).items():
        if design_path.samefile(path):
            return name
    name = _slugify(path.stem)
    name = f"{name}-file" if name in BUILT_IN_DESIGNS else name
    write_atomically(home.sweeps / "designs" / f"{name}.yaml", path.read_bytes())
    return name


def _slugify(name: str) -> str:
    return "-".join(re.findall(r"\w+", name.lower())) or "design"
