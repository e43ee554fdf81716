"""JSON files in the home's `live` directory. They are disposable: the next ingest writes them again."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.home import Home


def get_state_path(home: Home, name: str) -> Path:
    return home.root / "live" / f"{name}.json"


def read_state[Value](path: Path, schema: TypeAdapter[dict[str, Value]]) -> dict[str, Value]:
    """The mapping in `path`; empty if the file is missing or corrupt."""
    try:
        return schema.validate_json(path.read_bytes())
    except FileNotFoundError, ValidationError:
        return {}


def write_state[Value](path: Path, schema: TypeAdapter[dict[str, Value]], state: dict[str, Value]) -> None:
    write_atomically(path, schema.dump_json(state, indent=1))
