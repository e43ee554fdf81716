"""Reading, writing and validating YAML settings."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MantissaNoDotYAML1_1Warning, MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.tag import Tag

from tapestry_models.errors import TapestryError, build_unknown_name_error
from tapestry_models.hub.r_literals import RExpression

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 20
TAG_PREFIX = "tag:yaml.org,2002:"


class _Resolver(VersionedResolver):
    """Types unquoted scalars. Those of `string_types` stay strings, exactly as written."""

    string_types: ClassVar[tuple[str, ...]] = ("timestamp", "value")

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Tag:
        tag = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if str(tag).removeprefix(TAG_PREFIX) in self.string_types else tag


class SettingsResolver(_Resolver):
    """YAML 1.2, except that `yes`, `no`, `on` and `off` are booleans and a code such as `06` is a string."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Tag:
        if kind is ScalarNode and implicit[0]:
            if re.fullmatch(r"yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF", value):
                return Tag(suffix=f"{TAG_PREFIX}bool")
            if re.fullmatch(r"0\d+", value):
                return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


class StringResolver(_Resolver):
    """Every scalar but null is a string, for a file whose pydantic model decides the types."""

    string_types = (*_Resolver.string_types, "bool", "int", "float")


class HubResolver(_Resolver):
    """YAML 1.1 without dates, as the hubs' R validator reads it."""

    @property
    def processing_version(self) -> tuple[int, int]:
        return (1, 1)


class _Constructor(SafeConstructor):
    """Rejects duplicate keys, including those that differ only in letter case."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, MappingNode) else ():
            if (name := str(key.value).lower()) in seen:
                raise MarkedYAMLError(problem=f"{key.value!r} appears twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


_Constructor.add_constructor(
    "!expr", lambda constructor, node: RExpression(constructor.construct_scalar(node))
)


def read_yaml(path: Path, resolver: type[_Resolver] = SettingsResolver) -> dict[Any, Any]:
    """Return the file's top-level mapping, which is empty for an empty file."""
    with path.open("rb") as file:
        return parse_yaml(file.read(MAX_BYTES + 1), str(path), resolver)


def parse_yaml(source: bytes, path: str, resolver: type[_Resolver]) -> dict[Any, Any]:
    """Return the top-level mapping of `source`. `path` names it in errors."""
    if len(source) > MAX_BYTES:
        raise TapestryError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Constructor = resolver, _Constructor
    try:
        with warnings.catch_warnings(action="ignore", category=MantissaNoDotYAML1_1Warning):
            content = yaml.load(source) or {}
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TapestryError(f"{path}{line}: {error.problem}.") from None
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError, RecursionError) as error:
        raise TapestryError(f"{path} is not readable YAML: {' '.join(str(error).split())}.") from None
    if not isinstance(content, dict):
        raise TapestryError(f"{path} must hold lines of the form `name: value`.")
    if any(
        depth > MAX_DEPTH or count > MAX_VALUES for count, depth in enumerate(_iterate_depths(content, 0))
    ):
        raise TapestryError(f"{path} exceeds the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
    return content


def format_yaml(content: Mapping[str, Any]) -> str:
    """Return YAML with every string value quoted, so that YAML 1.1 and 1.2 parsers agree on it."""
    yaml, stream = YAML(pure=True), io.StringIO()
    yaml.width = MAX_BYTES
    yaml.dump(_quote_strings(content), stream)
    return stream.getvalue()


def _quote_strings(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _quote_strings(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_quote_strings(child) for child in value]
    return DoubleQuotedScalarString(value) if isinstance(value, str) else value


def _iterate_depths(value: Any, depth: int) -> Iterator[int]:
    yield depth
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _iterate_depths(child, depth + 1)


def validate_settings[Model: BaseModel](
    model: type[Model],
    content: Mapping[str, Any],
    error_prefix: str,
    other_keys: Iterable[str] = (),
    show_values: bool = False,
) -> Model:
    """Return `content` as `model`, or raise with each error and the nearest valid key or value."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        schema = model.model_json_schema()
        parts = [schema, *schema.get("$defs", {}).values()]
        keys = {*other_keys, *(name for part in parts for name in part.get("properties", {}))}
        messages = (_format_validation_error(details, keys, show_values) for details in error.errors())
        raise TapestryError(f"{error_prefix}: {' '.join(dict.fromkeys(messages))}") from None


def _format_validation_error(details: ErrorDetails, keys: set[str], show_values: bool) -> str:
    path, context = [str(step) for step in details["loc"]], details.get("ctx", {})
    if details["type"] == "extra_forbidden":
        return str(build_unknown_name_error("key", path[-1], sorted(keys - {path[-1]})))
    if show_values and details["type"] == "missing":
        return f"{'.'.join(path)}: this key is required."
    if show_values and path:
        cause = details["msg"].removeprefix("Value error, ").rstrip(".")
        return f"{'.'.join(path)}: invalid value {repr(details['input'])[:80]}: {cause}."
    if expected := context.get("expected") or context.get("expected_tags"):
        actual = context.get("tag", details["input"])
        return str(build_unknown_name_error(path[-1], str(actual), str(expected).split("'")[1::2]))
    return f"{'.'.join(path) or 'The settings'}: {details['msg'].removeprefix('Value error, ').rstrip('.')}."
