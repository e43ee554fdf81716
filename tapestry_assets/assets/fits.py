"""Fitted forecasters and nowcasters. Every fit of a backtest, sweep or weekly round starts here."""

from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache, partial

from tapestry_assets.assets import replays
from tapestry_assets.assets.panels import describe_seasons, get_variant_name
from tapestry_assets.assets.plugin_inputs import depend_on_hub_forecasts
from tapestry_assets.assets.vintage_tables import summarize_provenance
from tapestry_assets.engine.adapters.states import encode_state
from tapestry_assets.engine.artifacts import Artifact, InputProvenance
from tapestry_assets.engine.fitted_recipes import ModelEnvironment, create_forecaster
from tapestry_assets.engine.isolation import isolate_model
from tapestry_assets.engine.partitions import BY_FOLD_AND_SEED, parse_fold_name
from tapestry_assets.engine.stage import Batching, Dependency, Stage, StageContext, StageOutput
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import Fold
from tapestry_models.data.state import State
from tapestry_models.data.training import Training, build_training, filter_rows_since, has_cutoff
from tapestry_models.recipes.costs import estimate_fit_seconds
from tapestry_models.recipes.external import Plugin, Replay
from tapestry_models.recipes.fits import FitSettings, list_fits, list_fixed_seeds
from tapestry_models.recipes.network import Network
from tapestry_models.recipes.recipe import ForecasterSpec, Recipe
from tapestry_models.recipes.reporting import Nowcaster

type FitAssets = Mapping[str, str]  # Asset names by the digest of their `FitSettings`.


def compute_fit(context: StageContext) -> StageOutput:
    spec, (training, provenance) = context.settings.spec, load_training(context)
    is_limited = has_cutoff(context.fold, context.settings.realtime)
    with isolate_model(
        spec, context.domain, context.fold.get_cutoff(context.deadlines) if is_limited else None
    ):
        if isinstance(spec, Nowcaster):
            from tapestry_models.nowcasting.interface import fit_nowcaster

            return StageOutput(fit_nowcaster(spec, training, context.seed), provenance)
        return StageOutput(_fit_forecaster(context, spec, training), provenance)


def compute_network_batch(contexts: Sequence[StageContext]) -> list[StageOutput]:
    from tapestry_models.forecasting.network.batch import fit_many

    trainings, provenances = zip(*map(load_training, contexts), strict=True)
    requests = [
        (context.settings.spec, training, context.seed)
        for context, training in zip(contexts, trainings, strict=True)
    ]
    notes: list[list[str]] = [[] for _ in contexts]
    states = fit_many(requests, notes=notes)
    return [
        StageOutput(state, provenance, notes=fit_notes)
        for state, provenance, fit_notes in zip(states, provenances, notes, strict=True)
    ]


def get_network_batch_key(settings: FitSettings, device: str) -> Hashable | None:
    from tapestry_models.forecasting.network.batch import get_batch_key

    assert isinstance(settings.spec, Network)
    key = get_batch_key(settings.spec, device)
    return key and (key, settings.first_season, settings.realtime)


def load_training(context: StageContext) -> tuple[Training, InputProvenance]:
    """Decode a fit's inputs. Raise LeakError on a week or release that its fold forbids."""
    settings = context.settings
    return _decode_training(
        context["panel"],
        context["donors"],
        context.fold,
        settings.realtime,
        settings.first_season,
        context.deadlines,
    )


@lru_cache(maxsize=4)  # A worker fits many recipes on the same data.
def _decode_training(
    panel: Artifact,
    donors: Artifact,
    fold: Fold,
    realtime: bool,
    first_season: str | None,
    deadlines: Deadlines,
) -> tuple[Training, InputProvenance]:
    rows = panel.read_table()
    training = build_training(rows, donors.read_table(), fold, realtime, deadlines)
    if first_season:
        training = training.filter_seasons_since(first_season)
    return training, summarize_provenance(filter_rows_since(rows, first_season), fold.domain)


def _fit_forecaster(context: StageContext, spec: ForecasterSpec, training: Training) -> State:
    recipe = Recipe(forecaster=spec, targets=context.settings.targets)
    environment, first_round = (
        ModelEnvironment(context.home, context.domain),
        context.fold.get_first_forecast_round(True),
    )
    forecaster = create_forecaster(environment, recipe, context.seed, first_round)
    if not isinstance(spec, Plugin):
        return forecaster.fit(training, context.seed)
    # A plug-in may modify its argument, which other fits share.
    return encode_state(forecaster.fit(deepcopy(training), context.seed), spec.path)


def name_fit_assets(recipes: Mapping[str, Recipe]) -> FitAssets:
    """Name each distinct fit after the first recipe that needs it."""
    names: dict[str, str] = {}
    for name, recipe in recipes.items():
        for settings in list_fits(recipe).values():
            names.setdefault(settings.digest, f"{settings.kind}/{name}")
    return names


def get_fit_dependencies(recipe: Recipe, fit_assets: FitAssets) -> dict[str, Dependency]:
    """Return a dependency for each entry of `list_fits`. One with a fixed seed has a `select`."""
    selections = {name: partial(select_seeds, [seed]) for name, seed in list_fixed_seeds(recipe).items()}
    return {
        name: Dependency(fit_assets[settings.digest], selections.get(name))
        for name, settings in list_fits(recipe).items()
    }


def pin_dependency(dependency: Dependency, partition: str) -> Dependency:
    """Return `dependency` with the fit of the backtest `partition`, for a child with other partitions."""
    selected = dependency.select(partition) if dependency.select else [partition]
    return Dependency(dependency.asset, lambda _: selected)


def select_seeds(seeds: Sequence[int], partition: str) -> list[str]:
    return [f"{parse_fold_name(partition)}|{seed}" for seed in seeds]


def _define_stage(domain: Domain, name: str, settings: FitSettings, is_listed: bool) -> Stage:
    if isinstance(settings.spec, Replay):
        return replays.define_stage(name, settings, is_listed)
    kind, _, recipe_name = name.partition("/")
    is_network, final = isinstance(settings.spec, Network), not settings.realtime
    stage = Stage(
        name,
        f"{kind}s",
        f"The {kind} of `{recipe_name}` and of recipes that share it, fitted on training seasons only.\n"
        + (describe_seasons(domain) if is_listed else ""),
        compute_fit,
        BY_FOLD_AND_SEED,
        {
            "panel": Dependency(get_variant_name("training_panel", final)),
            "donors": Dependency(get_variant_name("donor_library", final)),
        },
        settings,
        "safetensors",
        models=(settings.spec,),
        batching=Batching(get_network_batch_key, compute_network_batch) if is_network else None,
        uses_device=is_network,
        is_guarded=True,
        is_trained=True,
        is_remote=True,
        is_retained=True,
        is_listed=is_listed,
        estimated_seconds=estimate_fit_seconds(settings.spec),
    )
    return (
        depend_on_hub_forecasts(stage, domain, settings.realtime)
        if isinstance(settings.spec, Plugin)
        else stage
    )


def define_stages(
    domain: Domain, recipes: Mapping[str, Recipe], fit_assets: FitAssets, is_listed: bool = True
) -> list[Stage]:
    fits = {fit_assets[fit.digest]: fit for recipe in recipes.values() for fit in list_fits(recipe).values()}
    return [_define_stage(domain, name, settings, is_listed) for name, settings in fits.items()]
