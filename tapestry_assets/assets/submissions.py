"""One round's hub files and review page."""

import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import Field

from tapestry_assets.assets.fits import FitAssets, get_fit_dependencies, pin_dependency
from tapestry_assets.assets.forecasts import OPTIMISTIC_NOTE, get_inputs_asset, load_fitted_recipe
from tapestry_assets.assets.vintage_tables import decode_archive
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.partitions import AssetPartition, Partitioning
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_assets.engine.storage import ArtifactStore
from tapestry_assets.files import hash_parts
from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.team import read_team
from tapestry_assets.store import queries
from tapestry_assets.submissions.decision_log import read_decisions
from tapestry_assets.submissions.editions import find_newest_edition, list_kept_rounds
from tapestry_assets.submissions.hub_selection import SignalSelection, select_signals
from tapestry_assets.submissions.records import HomeSnapshot
from tapestry_models.data.archive import Archive
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import get_fold
from tapestry_models.data.views import View, build_view
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.hub.decisions import Adjustment, Decision, select_decisions
from tapestry_models.recipes.config import FrozenConfig
from tapestry_models.recipes.named import DEFAULT_RECIPE, DEFAULT_SEEDS
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.weeks import get_season_weeks

ASSET = "submissions"
LATER_ROUND_COUNT = 52  # Lets the schedule request new rounds from a server that is never reloaded.


class RoundRequest(FrozenConfig):
    recipe: str = DEFAULT_RECIPE
    seed: int = DEFAULT_SEEDS[0]
    allow_stale: bool = False
    hubs: tuple[str, ...] = ()  # Empty for all.
    # How the caller's interface sets `allow_stale`, for messages.
    allow_stale_hint: str = Field("pass --allow-stale", exclude=True)


class RoundStageSettings(FrozenConfig):
    request: RoundRequest
    recipes: dict[str, Recipe]  # The request's, and those that adjustments take trajectories from.
    decisions: tuple[Decision, ...]
    parent_assets: dict[str, str]  # By input name.
    # These two change no hub file, so they are not part of the fingerprint.
    snapshot: HomeSnapshot | None = Field(None, exclude=True)  # Taken before the parents were resolved.
    scorecard: dict[str, Any] | None = Field(None, exclude=True)


def compute_submissions(context: StageContext) -> StageOutput:
    from tapestry_assets.submissions.records import RoundPlan, create_record
    from tapestry_assets.submissions.round import build_round
    from tapestry_assets.submissions.round_storage import store_round

    home, settings, request = context.home, context.settings, context.settings.request
    recipe = settings.recipes[request.recipe]
    view = build_published_view(
        context[f"{request.recipe}:inputs"], context.domain, context.partition, recipe
    )
    notes = context.inherited_notes
    if _precedes_release_history(context.domain, view.reference_date):
        notes.append(OPTIMISTIC_NOTE)
    elif not recipe.realtime:
        notes.append(
            f"The protocol of {request.recipe} may use data from after the deadline: it is not real-time."
        )
    deadline = context.deadlines.get_deadline(view.reference_date)
    if late_ids := [str(decision.id) for decision in settings.decisions if decision.made_at > deadline]:
        notes.append(f"Retrospective: decision {', '.join(late_ids)} was made after this round's deadline.")
    signals, stale_warnings = select_round_signals(home, view, request, recipe)
    plan = RoundPlan(
        recipe=request.recipe,
        seed=request.seed,
        signals=signals,
        decisions=settings.decisions,
        team=read_team(home),
    )
    built = build_round(home, plan, view, partial(load_round_model, context))
    record = create_record(home, plan, recipe, context.fingerprint.code, settings.snapshot)
    stored = store_round(home, built, record, stale_warnings, notes, settings.scorecard)
    summary = {
        "edition": str(stored.edition.directory.relative_to(home.root)),
        "files": [str(path) for path in stored.paths],
        "excluded_files": [str(path) for path in built.excluded_paths],
        "warnings": stored.warnings,
    }
    parents = {
        str(AssetPartition(settings.parent_assets[name], partition)): artifact.manifest.version[:12]
        for name, partitions in context.inputs.items()
        for partition, artifact in partitions.items()
    }
    facts = {"recipe": request.recipe, "seed": request.seed, "parents": parents}
    return StageOutput(summary, facts=facts, notes=stored.notes)


def load_round_model(context: StageContext, name: str) -> tuple[FittedRecipe, Archive]:
    """Return one of the round's recipes, from the inputs whose names start with its own."""
    prefix = f"{name}:"
    inputs = {
        key.removeprefix(prefix): value for key, value in context.inputs.items() if key.startswith(prefix)
    }
    settings, context = context.settings, replace(context, inputs=inputs)
    fitted = load_fitted_recipe(context, settings.recipes[name], settings.request.seed)
    return fitted, decode_archive(context["inputs"], context.domain)


def build_published_view(inputs: Artifact, domain: Domain, partition: str, recipe: Recipe) -> View:
    round_index = domain.get_round_index(date.fromisoformat(partition))
    return build_view(decode_archive(inputs, domain), round_index, recipe.protocol)


def select_round_signals(home: Home, view: View, request: RoundRequest, recipe: Recipe) -> SignalSelection:
    hubs = request.hubs or [hub.name for hub in view.domain.hubs]
    signals = [
        signal for signal in recipe.select_targets(view.domain) if view.domain.get_hub(signal).name in hubs
    ]
    if not signals:
        raise TapestryError(f"Recipe {request.recipe} forecasts no target of {', '.join(hubs)}.")
    return select_signals(
        home, view, signals, request.allow_stale, request.allow_stale_hint, datetime.now(UTC)
    )


def read_round_files(home: Home, artifact: Artifact) -> dict[Path, bytes]:
    summary = artifact.read_json()
    return {Path(name): (home.root / summary["edition"] / name).read_bytes() for name in summary["files"]}


def describe_kept_rounds(store: ArtifactStore) -> dict[AssetPartition, dict[str, Any]]:
    """Return the metadata of each round whose files are kept. They outlive its artifact and its freshness."""
    descriptions = {}
    for reference in list_kept_rounds(store.home):
        node = AssetPartition(ASSET, str(reference))
        if artifact := store.read_latest(node):
            descriptions[node] = _display_round(store.home, artifact) | artifact.manifest.facts
        elif edition := find_newest_edition(store.home, reference):
            descriptions[node] = {"folder": edition.directory}
    return descriptions


def hash_team_and_hub_config(home: Home) -> str:
    configs = [queries.read_hub_config(home, hub.name) for hub in read_domain(home).hubs]
    return hash_parts(read_team(home).model_dump_json(), json.dumps(configs, sort_keys=True))


def list_round_names(domain: Domain, now: datetime) -> list[str]:
    """Return the round that is due at `now`, the earlier ones from newest to oldest, then the later ones.

    The UI lists them in this order. Time windows would not do: its dialog hides those dated after today.
    """
    due = domain.get_round_index(domain.deadlines.get_coming_round(now))
    first = get_season_weeks(domain.first_season).start
    rounds = [*range(due, first - 1, -1), *range(due + 1, due + 1 + LATER_ROUND_COUNT)]
    return [str(domain.get_reference_date(round_)) for round_ in rounds]


def define_stage(
    domain: Domain, recipes: Mapping[str, Recipe], fit_assets: FitAssets, store: ArtifactStore
) -> Stage:
    """Its parents in Dagster are those of the default recipe and of every recipe that has made a round."""
    stored = {
        partition: _read_stored_settings(store, partition) for partition in store.list_partitions(ASSET)
    }
    used_names = {
        DEFAULT_RECIPE,
        *(name for settings in stored.values() for name in settings.get("recipes", ())),
    }
    parents = [
        asset
        for name, recipe in recipes.items()
        if name in used_names
        for asset in (
            *(fit.asset for fit in get_fit_dependencies(recipe, fit_assets).values()),
            get_inputs_asset(recipe),
        )
    ]
    get_decisions = cache(partial(read_decisions, store.home))

    def specialize_as_stored(stage: Stage, partition: str) -> Stage:
        request = RoundRequest(**stored.get(partition, {}).get("request", {}))
        decisions = select_decisions(get_decisions(), domain, date.fromisoformat(partition))
        return specialize_stage(stage, domain, partition, request, decisions, recipes, fit_assets)

    return Stage(
        ASSET,
        "weekly",
        "One round's validated hub files and review page, kept as a numbered edition in the home.",
        compute_submissions,
        Partitioning(lambda domain: list_round_names(domain, datetime.now(UTC))),
        {asset: Dependency(asset, lambda _: ()) for asset in parents},
        format="json",
        hash_external=hash_team_and_hub_config,
        display=lambda artifact: _display_round(store.home, artifact),
        estimated_seconds=5,
        specialize=specialize_as_stored,
    )


def specialize_stage(
    stage: Stage,
    domain: Domain,
    partition: str,
    request: RoundRequest,
    decisions: tuple[Decision, ...],
    recipes: Mapping[str, Recipe],
    fit_assets: FitAssets,
) -> Stage:
    """Each input's name starts with that of the recipe that it serves."""
    reference = date.fromisoformat(partition)
    fold = domain.get_round_season(reference)
    taken = [item.recipe for item in decisions if isinstance(item, Adjustment) and item.recipe]
    selected, dependencies = {}, {}
    for name in dict.fromkeys([request.recipe, *taken]):
        recipe = recipes[resolve_name("recipe", name, recipes)]
        for key, fit in get_fit_dependencies(recipe, fit_assets).items():
            dependencies[f"{name}:{key}"] = pin_dependency(fit, f"{fold}|{request.seed}")
        if _precedes_release_history(domain, reference):
            recipe = recipe.adapt_to_fold(get_fold(fold, domain))
        dependencies[f"{name}:inputs"] = Dependency(get_inputs_asset(recipe), lambda _: [fold], partition)
        selected[name] = recipe
    parent_assets = {name: dependency.asset for name, dependency in dependencies.items()}
    return replace(
        stage,
        dependencies=dependencies,
        settings=RoundStageSettings(
            request=request, recipes=selected, decisions=decisions, parent_assets=parent_assets
        ),
        models=[spec for recipe in selected.values() for spec in recipe.list_forecasters()],
    )


def _precedes_release_history(domain: Domain, reference: date) -> bool:
    """Return whether the round was due before the first release, so that it is made as its backtest is."""
    is_early = domain.get_round_index(reference) < (domain.first_data_round or 0)
    return is_early and get_fold(domain.get_round_season(reference), domain).lacks_release_history


def _read_stored_settings(store: ArtifactStore, partition: str) -> dict[str, Any]:
    """Return the settings that last made a round."""
    artifact = store.read_latest(AssetPartition(ASSET, partition))
    return json.loads(artifact.manifest.fingerprint.settings) if artifact else {}


def _display_round(home: Home, artifact: Artifact) -> dict[str, Any]:
    summary = artifact.read_json()
    return {
        "folder": home.root / summary["edition"],
        "files": summary["files"],
        "warnings": summary["warnings"],
    }
