"""The team's settings, from `team.yaml` in the home, and the model metadata that they give."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from tapestry_assets.settings.domains import list_domain_names, read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.yaml_files import StringResolver, read_yaml, validate_settings
from tapestry_models.data.hubs import FLUSIGHT, HUBS, Hub
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.hub.configured_checks import Vector
from tapestry_models.notes import add_note, collect_notes

Abbreviation = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{1,14}$")]  # FluSight's limit is the lowest.
REQUIRED_METADATA_KEYS = ("team_name", "model_name", "model_contributors", "website_url", "license")
FLUSIGHT_ONLY_KEYS = ("backfill_adjustment", "baseline_model")
NON_CDC_KEYS = ("data_sources", "local_fit_jointly", "methods_url", "team_model_designation")
CDC_DATA_INPUTS = "NHSN admissions, NSSP emergency visits and other public CDC surveillance series."
SCHEMA_TYPES = {"boolean": bool, "integer": int, "number": float}


class Contributor(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    affiliation: str
    email: str
    orcid: str | None = None
    twitter: str | None = None


class Team(BaseModel):
    """The keys are the hubs' own, except `hub_keys`, which holds those of a hub that is not built in."""

    model_config = ConfigDict(extra="forbid", protected_namespaces=())

    team_name: str | None = None
    team_abbr: Abbreviation = "Tapestry"
    model_name: str | None = None
    model_abbr: Abbreviation = "model"
    model_version: str | None = None
    model_contributors: list[Contributor] | None = None
    website_url: str | None = None
    repo_url: str | None = None
    license: str | None = None
    designated_model: bool = False
    citation: str | None = None
    team_funding: str | None = None
    data_inputs: str | None = None
    methods: str | None = Field(None, max_length=200)
    methods_long: str | None = None
    ensemble_of_models: bool = False
    ensemble_of_hub_models: bool = False
    backfill_adjustment: str | None = None
    baseline_model: bool | None = None
    designated_targets: Vector[str] | None = None
    designated_github_users: Vector[str] | None = None
    data_sources: str | None = None
    local_fit_jointly: bool | None = None
    methods_url: str | None = None
    team_model_designation: str | None = None
    hub_keys: dict[str, Any] = {}

    @property
    def model_id(self) -> str:
        return f"{self.team_abbr}-{self.model_abbr}"

    def build_metadata(self, hub: Hub, recipe: str, schema: dict[str, Any] | None = None) -> dict[str, Any]:
        """Return the keys that `schema`, or else the built-in list, accepts. Add a note for the others."""
        methods = self.methods or f"The {recipe} recipe of the Tapestry forecasting platform."
        inputs = self.data_inputs or (CDC_DATA_INPUTS if hub.name in HUBS else "The hub's target data.")
        targets = [target for target in self.designated_targets or [] if target in hub.all_target_names]
        overrides = {
            "data_inputs": inputs,
            "methods": methods,
            "methods_long": self.methods_long or methods,
            "designated_targets": targets or None,
        }
        metadata = self.model_copy(update=overrides).model_dump(exclude={"hub_keys"}, exclude_none=True)
        properties = (schema or {}).get("properties", {})
        metadata |= {key: _convert_value(value, properties.get(key)) for key, value in self.hub_keys.items()}
        drafts = {
            "data_sources": inputs,
            "local_fit_jointly": recipe != "baseline",
            "team_model_designation": "primary" if self.designated_model else "secondary",
        }
        for key in (schema or {}).get("required", ()):
            if key in drafts and key not in metadata:
                metadata[key] = drafts[key]
                add_note(
                    f"The {hub.name} hub requires {key}, which team.yaml lacks; drafted as {drafts[key]!r}."
                )
        if self.designated_targets is not None and not targets:
            effect = (
                ", so designated_model offers all of them to its ensemble" if self.designated_model else ""
            )
            add_note(f"designated_targets in team.yaml names no target of the {hub.name} hub{effect}.")
        if schema is None:
            rejected = {
                *NON_CDC_KEYS,
                *(["designated_github_users"] if hub == FLUSIGHT else FLUSIGHT_ONLY_KEYS),
            }
        else:
            rejected = metadata.keys() - properties if schema.get("additionalProperties") is False else set()
        if omitted := [key for key in metadata if key in rejected & {*self.model_fields_set, *self.hub_keys}]:
            add_note(f"The {hub.name} hub does not accept {', '.join(omitted)}; omitted from its metadata.")
        return {key: value for key, value in metadata.items() if key not in rejected}

    def list_missing_keys(self, hub: Hub, schema: dict[str, Any] | None) -> list[str]:
        """Return the keys that the hub requires, and for which there is neither a setting nor a default."""
        if schema is None or hub.name in HUBS:
            return [key for key in REQUIRED_METADATA_KEYS if not getattr(self, key)]
        with collect_notes():
            metadata = self.build_metadata(hub, "", schema)
        return [key for key in schema.get("required", ()) if key not in metadata]


class _TeamSettings(Team, BaseSettings):
    """A variable such as `TAPESTRY_MODEL_ABBR` overrides the file."""

    model_config = SettingsConfigDict(env_prefix="TAPESTRY_", protected_namespaces=())

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def read_team(home: Home) -> Team:
    """Return the settings of `team.yaml`, overridden by the selected domain's section under `domains`."""
    path = home.team
    entries = _lowercase_keys(read_yaml(path, StringResolver) if path.exists() else {}, str(path))
    sections = _lowercase_keys(entries.pop("domains", None) or {}, f"{path}, domains")
    section = sections.get(home.domain) or {}
    for key, spelling in zip(
        _lowercase_keys(section, f"{path}, domains.{home.domain}"), section, strict=True
    ):
        if key in Team.model_fields:
            entries[key] = section[spelling]
        else:
            entries.setdefault("hub_keys", {})[str(spelling)] = section[spelling]
    team = Team(
        **validate_settings(_TeamSettings, entries, str(path), ["domains"]).model_dump(exclude_unset=True)
    )
    if team.designated_targets:
        domains = (read_domain(home.select_domain(name)) for name in list_domain_names(home))
        names = [name for domain in domains for hub in domain.hubs for name in hub.all_target_names]
        try:
            team.designated_targets = [
                resolve_name("target", name, names) for name in team.designated_targets
            ]
        except TapestryError as error:
            raise TapestryError(f"{path}, designated_targets: {error}") from None
    return team


def _lowercase_keys(section: object, name: str) -> dict[str, Any]:
    if not isinstance(section, Mapping):
        raise TapestryError(f"{name}: expected lines of the form `name: value`, but found {section!r}.")
    return {str(key).strip().lower(): value for key, value in section.items()}


def _convert_value(value: Any, schema: object) -> Any:
    """Convert a setting, which is read as text, to the type in its `schema`. Validation reports a failure."""
    type_name = str(schema.get("type")) if isinstance(schema, dict) else ""
    try:
        return TypeAdapter(SCHEMA_TYPES.get(type_name, Any)).validate_python(value)
    except ValidationError:
        return value
