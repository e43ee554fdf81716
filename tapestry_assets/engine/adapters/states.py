"""A plug-in's state as numeric arrays, with no pickle: estimators go through skops, and frames Parquet."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tapestry_models.data.state import State
from tapestry_models.errors import TapestryError

SKOPS_PREFIX, PARQUET_PREFIX, SERIES_PREFIX = "skops:", "parquet:", "series:"
SCHEMA_FILE = "schema.json"
# Beyond the types that skops trusts by default. Loading a type of any other package could run its code.
TRUSTED_PREFIXES = (
    "sklearn.",
    "lightgbm.",
    "collections.",
    "numpy.dtype",
    "numpy.random.",
    "functools.partial",
)


def encode_state(state: Any, model_name: str) -> State:
    if not isinstance(state, dict) or not all(isinstance(name, str) for name in state):
        raise TapestryError(f"The fit of {model_name} must return a dict with string keys.")
    encoded: State = {}
    for name, value in state.items():
        try:
            encoded |= _encode_entry(name, value)
        except Exception as error:
            raise TapestryError(
                f"The fit of {model_name} returned a state whose entry {name!r} cannot be stored: {error} "
                "A state may hold numeric arrays, DataFrames, plain values, and scikit-learn or LightGBM "
                "estimators."
            ) from error
    return encoded


def decode_state(state: Mapping[str, np.ndarray]) -> dict[str, Any]:
    decoded: dict[str, Any] = {}
    for name, array in state.items():
        if name.startswith(SKOPS_PREFIX):
            decoded[name.removeprefix(SKOPS_PREFIX)] = _load_object(array.tobytes())
        elif name.startswith(PARQUET_PREFIX):
            decoded[name.removeprefix(PARQUET_PREFIX)] = pd.read_parquet(io.BytesIO(array.tobytes()))
        elif name.startswith(SERIES_PREFIX):
            series = pd.read_parquet(io.BytesIO(array.tobytes())).iloc[:, 0]
            decoded[name.removeprefix(SERIES_PREFIX)] = series.rename(series.name or None)
        else:
            decoded[name] = array
    return decoded


def _encode_entry(name: str, value: Any) -> State:
    if isinstance(value, pd.DataFrame):
        return {PARQUET_PREFIX + name: np.frombuffer(value.to_parquet(), np.uint8)}
    if isinstance(value, pd.Series):
        return {SERIES_PREFIX + name: np.frombuffer(value.to_frame(value.name or "").to_parquet(), np.uint8)}
    if _is_numeric(value):
        return {name: np.asarray(value)}
    from skops.io import dumps

    content = _remove_addresses(dumps(value))
    _load_object(content)  # A type that cannot be loaded fails the fit, and not a later round.
    return {SKOPS_PREFIX + name: np.frombuffer(content, np.uint8)}


def _is_numeric(value: Any) -> bool:
    try:
        return np.asarray(value).dtype.kind in "biuf"
    except ValueError:  # A ragged list.
        return False


def _load_object(content: bytes) -> Any:
    from skops.io import get_untrusted_types, loads

    types = get_untrusted_types(data=content)
    if untrusted := [name for name in types if not name.startswith(TRUSTED_PREFIXES)]:
        raise TapestryError(f"It holds the type {untrusted[0]}.")
    return loads(content, trusted=types)


def _remove_addresses(content: bytes) -> bytes:
    """Renumber the object IDs and file names of a skops archive, so that equal fits have equal bytes."""
    source, output = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    ids: dict[int, int] = {}
    names: dict[str, str] = {}

    def renumber(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("__id__"), int):
            node["__id__"] = ids.setdefault(node["__id__"], len(ids) + 1)
            if "file" in node:
                node["file"] = names.setdefault(node["file"], str(len(names)))
        return node

    schema = json.dumps(json.loads(source.read(SCHEMA_FILE), object_hook=renumber)).encode()
    with zipfile.ZipFile(output, "w") as archive:
        for name, data in [(SCHEMA_FILE, schema), *((new, source.read(old)) for old, new in names.items())]:
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return output.getvalue()
