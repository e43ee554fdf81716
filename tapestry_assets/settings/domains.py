"""The domains of a home. Each but `cdc` is stored as JSON when its description is ingested."""

from dataclasses import replace
from functools import lru_cache

from pydantic import RootModel, TypeAdapter, ValidationError

from tapestry_assets.files import write_atomically
from tapestry_assets.settings.descriptions import CovariateDescription, Text
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.yaml_files import SettingsResolver, parse_yaml, validate_settings
from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import CDC_NAME, Covariate, Domain
from tapestry_models.errors import TapestryError, resolve_name

BUILT_IN_DOMAINS = (CDC_NAME, "metrocast", "respicast")


def list_domain_names(home: Home) -> list[str]:
    """Return `cdc`, then every ingested domain."""
    return [CDC_NAME, *sorted(path.parent.name for path in home.domains.glob(f"*/{home.definition.name}"))]


def open_home(domain: str = CDC_NAME) -> Home:
    """Return the default home, with the domain of that name selected."""
    return resolve_domain(Home.default().select_domain(domain))


def resolve_domain(home: Home) -> Home:
    """Return `home` with the ingested domain that `home.domain` names in any letter case."""
    ingested = list_domain_names(home)
    name = resolve_name("domain", home.domain, dict.fromkeys([*ingested, *BUILT_IN_DOMAINS]))
    if name not in ingested:
        raise TapestryError(
            f"Domain {name} has no data in {home.root}. Run `tapestry ingest` on its hub's clone."
        )
    return home.select_domain(name)


def format_command(home: Home, command: str) -> str:
    """Return `tapestry command` for the selected domain, quoted for a message."""
    return f"`tapestry {command}{format_domain_option(home.domain)}`"


def format_domain_option(name: str) -> str:
    """Return what a command in a message needs appended to apply to the domain `name`."""
    return "" if name == CDC_NAME else f" --domain {name}"


def read_domain(home: Home) -> Domain:
    """Return the selected domain as described. `store.domains.load_domain` adds what the store determines."""
    if home.domain == CDC_NAME:
        return _add_covariates(home.signals.read_bytes(), str(home.signals)) if home.signals.exists() else CDC
    try:
        return _parse_domain(home.definition.read_bytes())
    except (FileNotFoundError, ValidationError) as error:
        raise TapestryError(
            f"The definition {home.definition} is missing or corrupt. "
            f"Ingest the description of domain {home.domain} again."
        ) from error


def write_domain(home: Home, domain: Domain) -> None:
    write_atomically(
        home.select_domain(domain.name).definition, TypeAdapter(Domain).dump_json(domain, indent=1)
    )


@lru_cache(maxsize=8)
def _add_covariates(content: bytes, path: str) -> Domain:
    """Return `cdc` with the covariates that the `content` of signals.yaml declares."""
    entries = {str(name): entry or {} for name, entry in parse_yaml(content, path, SettingsResolver).items()}
    declared = validate_settings(
        RootModel[dict[Text, CovariateDescription]], entries, path, show_values=True
    ).root
    if built_in := [name for name in declared if name.lower() in CDC.signals]:
        raise TapestryError(
            f"{path}: {built_in[0]!r} is a built-in signal. Remove it, or choose another name."
        )
    covariates = (Covariate(name, declared[name].unit) for name in sorted(declared))
    return replace(CDC, covariates=(*CDC.covariates, *covariates))


@lru_cache(maxsize=8)
def _parse_domain(content: bytes) -> Domain:
    return TypeAdapter(Domain).validate_json(content)
