"""Make a round, for the command line, the API and the UI."""

from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tapestry_assets.assets import scorecard
from tapestry_assets.assets.fits import name_fit_assets
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.submissions import (
    ASSET,
    RoundRequest,
    RoundStageSettings,
    build_published_view,
    read_round_files,
    select_round_signals,
    specialize_stage,
)
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.runs import materialize
from tapestry_assets.engine.scheduler import BuildResult
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import get_recipe, load_recipes
from tapestry_assets.settings.team import read_team
from tapestry_assets.submissions.decision_log import select_round_decisions
from tapestry_assets.submissions.delivery import write_files
from tapestry_assets.submissions.editions import Edition
from tapestry_assets.submissions.records import HomeChangedError, take_snapshot
from tapestry_assets.submissions.sent import list_sent_rounds
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import list_seasons
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.hub.decisions import Decision
from tapestry_models.notes import add_note, collect_notes
from tapestry_models.weeks import get_season_weeks


class WrittenRound(NamedTuple):
    edition: Edition
    deadline: datetime  # In the domain's time zone.
    paths: list[Path]
    warnings: list[str]
    notes: list[str]


def write_round(
    home: Home,
    reference: date | None,
    request: RoundRequest,
    output_directory: Path,
    options: ExecutionOptions,
) -> WrittenRound:
    """Make round `reference`, by default the coming one, and copy its files to `output_directory`."""
    graph = build_graph(home)
    reference = reference or graph.deadlines.get_coming_round(datetime.now(UTC))
    with collect_notes() as notes:
        result = materialize_round(graph, reference, request, options)
        artifact = result.resolver.load(AssetPartition(ASSET, str(reference)))
        summary = artifact.read_json()
        paths = write_files(
            home, read_round_files(home, artifact), output_directory, map(Path, summary["excluded_files"])
        )
    deadline = graph.deadlines.get_deadline(reference).astimezone(graph.domain.timezone)
    edition = Edition(home.root / summary["edition"])
    return WrittenRound(edition, deadline, paths, summary["warnings"], artifact.manifest.notes + notes)


def materialize_round(
    graph: Graph, reference: date, request: RoundRequest, options: ExecutionOptions
) -> BuildResult:
    """Make a round anew. Invalid settings or stale data raise before a recipe's first fit."""
    try:
        return _materialize_round(graph, reference, request, options)
    except HomeChangedError:
        return _materialize_round(build_graph(graph.home), reference, request, options)


def configure_round(
    graph: Graph, reference: date, request: RoundRequest, decisions: tuple[Decision, ...], **unhashed: Any
) -> Graph:
    """Return `graph` with this round as its `submissions`. `unhashed` are further `RoundStageSettings`."""
    recipes = {
        name: recipe
        for name, recipe in load_recipes(graph.home).items()
        if recipe.supports_domain(graph.domain)
    }
    stage = specialize_stage(
        graph.stages[ASSET],
        graph.domain,
        str(reference),
        request,
        decisions,
        recipes,
        name_fit_assets(recipes),
    )
    assert isinstance(stage.settings, RoundStageSettings)
    stage = replace(stage, settings=stage.settings.model_copy(update=unhashed))
    return graph.add_stages([replace(graph.stages[ASSET], specialize=lambda *_: stage)])


def _materialize_round(
    graph: Graph, reference: date, request: RoundRequest, options: ExecutionOptions
) -> BuildResult:
    home, domain, node = graph.home, graph.domain, AssetPartition(ASSET, str(reference))
    check_round_exists(domain, reference)
    read_team(home)
    name, hubs = get_recipe(home, request.recipe)[0], [hub.name for hub in domain.hubs]
    selected_hubs = tuple(dict.fromkeys(resolve_name("hub", hub, hubs) for hub in request.hubs))
    request, snapshot = (
        request.model_copy(update={"recipe": name, "hubs": selected_hubs}),
        take_snapshot(home),
    )
    decisions = select_round_decisions(home, domain, reference)
    card = _load_scorecard(graph, domain.get_round_season(reference), options)
    graph = configure_round(graph, reference, request, decisions, snapshot=snapshot, scorecard=card)
    if not all(map(graph.store.read_reference, graph.collect_ancestry([node])[node])):
        _check_data_is_recent(graph, node, options)
    return materialize(graph, [node], options, forced=[node])


def _check_data_is_recent(graph: Graph, node: AssetPartition, options: ExecutionOptions) -> None:
    """Raise the round's error for stale data without first waiting for its fits."""
    settings = graph.get_stage(node).settings
    assert isinstance(settings, RoundStageSettings)
    request, recipe = settings.request, settings.recipes[settings.request.recipe]
    (inputs,) = graph.map_inputs(node)[f"{request.recipe}:inputs"]
    artifact = materialize(graph, [inputs], options, label=[node]).resolver.load(inputs)
    select_round_signals(
        graph.home, build_published_view(artifact, graph.domain, node.partition, recipe), request, recipe
    )


def _load_scorecard(graph: Graph, season: str, options: ExecutionOptions) -> dict[str, Any] | None:
    """A scorecard that cannot be built must not keep a round from being sent."""
    try:
        if list_sent_rounds(graph.home, graph.domain, season):
            return scorecard.load_scorecard(graph, season, options).to_dict()
    except (TapestryError, OSError) as error:
        add_note(f"The review page has no scorecard: {error}")
    return None


def check_round_exists(domain: Domain, reference: date) -> None:
    seasons = list_seasons(domain)
    first = domain.get_reference_date(get_season_weeks(seasons[0])[0])
    last = domain.get_reference_date(get_season_weeks(seasons[-1])[-1])
    if not first <= reference <= last:
        raise TapestryError(
            f"There is no round {reference}. The first is {first}, and this season's last {last}."
        )
    domain.deadlines.check_reference_date(reference)
