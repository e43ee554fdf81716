"""Route a description, a hub's clone or a further table to its domain, which it may create or extend."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tapestry_assets.settings.descriptions import (
    GIT_URL,
    Description,
    HubDescription,
    TableDescription,
    read_stored_description,
)
from tapestry_assets.settings.domains import BUILT_IN_DOMAINS, list_domain_names, resolve_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.clones import open_hub_clone
from tapestry_assets.sources.domain_definitions import (
    define_domain,
    find_stored_domain,
    open_domain_transaction,
)
from tapestry_assets.sources.domain_files import ingest_table
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_domain import check_model_names, describe_hub
from tapestry_assets.sources.hub_identity import (
    BUILT_IN_DESCRIPTIONS,
    identify_hub,
    parse_identity,
    read_identity,
)
from tapestry_assets.sources.hubs import ingest_cdc_hub, ingest_described_hub
from tapestry_assets.sources.ingest_context import IngestContext
from tapestry_assets.sources.table_coverage import update_coverage
from tapestry_assets.sources.table_domain import build_table_domain, list_name_notes, list_population_notes
from tapestry_assets.store.queries import read_hub_config
from tapestry_models.data.domain import CDC_NAME
from tapestry_models.data.hubs import ADMIN_FILE, HUBS
from tapestry_models.errors import TapestryError

HUB_DATES_RELEASES = "a hub's git history dates its releases"


def ingest_description(home: Home, description: Description, context: IngestContext) -> None:
    """Store `description` and read its sources. If one is refused, nothing is stored."""
    home = select_source_domain(home, description.name, context)
    paths = [Path(path) for path in description.release_tables]
    for key, names in (("locations", [description.locations]), ("release_tables", paths)):
        if missing := [str(name) for name in names if name and not Path(name).is_file()]:
            raise TapestryError(f"{key}: no such file {missing[0]!r}.")
    with open_domain_transaction(home, context.command_id):
        if isinstance(description, HubDescription):
            if not GIT_URL.match(description.hub) and not Path(description.hub).is_dir():
                raise TapestryError(f"hub: {description.hub!r} is neither a directory nor a git URL.")
            if not paths:
                context.report_unused_release_time(HUB_DATES_RELEASES)
            with open_hub_clone(home, description.hub, description.hub, allow_plain_directory=True) as clone:
                _ingest_hub(home, clone, description, context)
        _ingest_tables(home, description, paths, context)


def ingest_clone(home: Home, source: str, context: IngestContext) -> None:
    """Ingest a built-in hub, or one that a stored description names."""
    context.report_unused_release_time(HUB_DATES_RELEASES)
    source = source if GIT_URL.match(source) else str(Path(source).resolve())
    with open_hub_clone(home, source, context.summary.source) as clone:
        name = _find_hub_name(home, source, clone, context)
        home = select_source_domain(home, CDC_NAME if name in HUBS else name, context)
        if name in HUBS:
            ingest_cdc_hub(home, clone, HUBS[name], context)
            return
        with open_domain_transaction(home, context.command_id):
            description = _find_hub_description(home) or HubDescription(
                name=name, hub=source, **BUILT_IN_DESCRIPTIONS[name]
            )
            _ingest_hub(home, clone, description.model_copy(update={"hub": source}), context)


def ingest_domain_file(home: Home, path: Path, context: IngestContext) -> None:
    home = resolve_domain(home)
    with open_domain_transaction(home, context.command_id):
        _ingest_tables(home, read_stored_description(home), [path], context)


def select_source_domain(home: Home, name: str, context: IngestContext) -> Home:
    """Select the domain `name`, to which a source belongs, unless `--domain` names another."""
    if home.domain not in (CDC_NAME, name):
        raise TapestryError(f"it belongs to the domain {name}, which contradicts --domain {home.domain}.")
    context.summary.domain = name
    return home.select_domain(name)


def _find_hub_description(home: Home) -> HubDescription | None:
    description = read_stored_description(home) if home.description.exists() else None
    return description if isinstance(description, HubDescription) else None


def _find_hub_name(home: Home, source: str, clone: HubClone, context: IngestContext) -> str:
    """Return the name of a CDC hub, or of the domain of another hub."""
    if home.domain not in BUILT_IN_DOMAINS and _find_hub_description(resolve_domain(home)):
        admin = read_hub_config(home, home.domain).get(Path(ADMIN_FILE).name)
        if (admin and parse_identity(admin)) != read_identity(clone):
            raise TapestryError(
                f"its {ADMIN_FILE} names another hub than that of the domain {home.domain}. If it is the "
                "same hub, set `hub` in the domain's YAML file to it, and ingest that file."
            )
        return home.domain
    try:
        return identify_hub(clone, context.overrides)
    except TapestryError:
        descriptions = (_find_hub_description(home.select_domain(name)) for name in list_domain_names(home))
        names = [
            description.name for description in descriptions if description and description.hub == source
        ]
        if len(names) != 1:
            raise
        return names[0]


def _ingest_hub(home: Home, clone: HubClone, description: HubDescription, context: IngestContext) -> None:
    previous = _find_hub_description(home)
    described = describe_hub(clone, description, find_stored_domain(home))
    # A hub may lack the files of a model that an earlier or built-in description names.
    is_new = description.name not in BUILT_IN_DESCRIPTIONS and (
        previous is None
        or (previous.ensemble, previous.baseline) != (description.ensemble, description.baseline)
    )
    notes = check_model_names(description, clone, described.files, is_new)
    context.summary.notes += [*described.notes, *notes]
    define_domain(home, described.domain, description)
    has_new_settings = previous is not None and previous.target_data != description.target_data
    ingest_described_hub(home, clone, described, context, has_new_settings)


def _ingest_tables(
    home: Home, description: Description, paths: Sequence[Path], context: IngestContext
) -> None:
    if not paths:
        return

    if isinstance(description, TableDescription):
        stored = find_stored_domain(home)
        domain = build_table_domain(description, paths, stored)
        context.summary.notes += [*list_name_notes(stored, domain), *list_population_notes(domain)]
        define_domain(home, domain, description)
    context = replace(context, is_only_source=context.is_only_source and len(paths) == 1)
    for path in paths:
        ingest_table(home, description, path, context)
    if empty_signals := update_coverage(home):
        context.summary.notes.append(f"Warning: no values are stored for {', '.join(empty_signals)}.")
