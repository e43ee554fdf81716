"""Checks of a model's metadata."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
from referencing import Registry
from referencing.exceptions import Unresolvable
from rfc3986_validator import validate_rfc3986

from tapestry_assets.settings.yaml_files import HubResolver, read_yaml
from tapestry_assets.submissions.hub_config import HubConfig
from tapestry_models.errors import TapestryError
from tapestry_models.hub.configured_checks import ModelLimit
from tapestry_models.hub.output_checks import Violation

METADATA_SUFFIXES = (".yml", ".yaml")
METADATA_DIRECTORY = "model-metadata"
_ATOM, _LABEL = r"[\w!#$%&'*+/=?^`{|}~-]+", r"[a-z0-9]+(-+[a-z0-9]+)*"
EMAIL = re.compile(rf"{_ATOM}(\.{_ATOM})*@{_LABEL}(\.{_LABEL})+", re.ASCII | re.IGNORECASE)

FORMATS = jsonschema.FormatChecker()
FORMATS.checks("email")(lambda value: not isinstance(value, str) or bool(EMAIL.fullmatch(value)))
FORMATS.checks("uri")(lambda value: not isinstance(value, str) or bool(validate_rfc3986(value, rule="URI")))


def find_metadata_file_violations(path: Path, config: HubConfig) -> Iterator[Violation]:
    metadata = read_yaml(path, HubResolver)
    yield from find_metadata_violations(metadata, path.stem, config.metadata_schema)
    parent = path.absolute().parent
    if parent.name != METADATA_DIRECTORY and {parent.name, parent.parent.name} & {
        "model-output",
        METADATA_DIRECTORY,
    }:
        yield Violation("", f"the file must be directly in {METADATA_DIRECTORY}")
    for check in config.validations.parse_checks() if config.validations else ():
        if isinstance(check, ModelLimit) and config.directory:
            files = [*parent.iterdir(), *(config.directory / METADATA_DIRECTORY).glob("*")]
            prefix = f"{metadata.get('team_abbr')}-"
            models = {
                file.stem
                for file in files
                if file.suffix in METADATA_SUFFIXES and file.stem.startswith(prefix)
            }
            if len(models) > check.n_max:
                yield Violation(
                    "", f"the team has {len(models)} models, above the hub's maximum of {check.n_max}"
                )


def find_metadata_violations(
    metadata: dict[str, Any], model: str, schema: dict[str, Any] | None
) -> list[Violation]:
    if schema is None:
        raise TapestryError("the hub has no hub-config/model-metadata-schema.json")
    validator = jsonschema.validators.validator_for(schema)
    try:
        validator.check_schema(schema)
        # With an empty registry, an external `$ref` raises and is never fetched.
        errors = list(validator(schema, registry=Registry(), format_checker=FORMATS).iter_errors(metadata))
    except (Unresolvable, jsonschema.SchemaError, RecursionError) as error:
        raise TapestryError(
            f"the hub's metadata schema cannot be used: {str(error).splitlines()[0]}"
        ) from None
    violations = [Violation(".".join(map(str, error.absolute_path)), error.message) for error in errors]
    if model != (expected := f"{metadata.get('team_abbr')}-{metadata.get('model_abbr')}"):
        violations.append(
            Violation("", f"the file's name must be {expected}, after its team_abbr and model_abbr")
        )
    return violations
