"""Design files, and the grids of configurations that they describe."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BeforeValidator, Field

from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import FIRST_SEASON, Fold, get_fold
from tapestry_models.data.views import ProtocolName
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.recipes.architectures import ARCHITECTURES
from tapestry_models.recipes.config import FrozenConfig
from tapestry_models.recipes.named import DEFAULT_SEEDS
from tapestry_models.recipes.network import Architecture, Fitting, Network
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.recipes.treatments import STUDY_TREATMENTS, TREATMENTS
from tapestry_models.scoring.comparison import Configuration

MAX_FITS = 100_000
NO_TREATMENT = "none"  # The treatment of a block that lists none.

T = TypeVar("T")
Levels = Annotated[
    list[T], Field(min_length=1), BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]


class Block(FrozenConfig):
    """Axes to cross. One value needs no brackets."""

    architectures: Levels[str] | None = None
    recipes: Levels[str] | None = None
    treatments: Levels[str] | None = None
    protocols: Levels[str] | None = None
    seasons: Levels[str] | None = None
    targets: Levels[str] | None = None
    seeds: Levels[Annotated[int, Field(ge=0, le=2**31)]] = Field(default_factory=lambda: list(DEFAULT_SEEDS))
    samples: int | None = Field(None, ge=2, le=16384)
    fitting: Fitting | None = None


class Design(Block):
    """One block; or several, which inherit unset keys from the top level."""

    blocks: dict[str, Block] = Field(default_factory=dict)
    new_architectures: dict[str, Architecture] = Field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    """One block on one fold: the configurations that are compared with each other."""

    block: str
    fold: Fold
    seeds: Sequence[int]
    recipes: Mapping[Configuration, Recipe]


def expand_design(
    design: Design, name: str, recipes: Mapping[str, Recipe], domain: Domain = CDC
) -> list[Experiment]:
    if reserved := sorted(design.new_architectures.keys() & {"all", *ARCHITECTURES}):
        raise TapestryError(f"The architecture name {reserved[0]!r} is taken. Choose another.")
    architectures = ARCHITECTURES | design.new_architectures
    experiments: list[Experiment] = []
    for label, overrides in (design.blocks or {name: Block()}).items():
        max_fits = MAX_FITS - sum(
            len(experiment.recipes) * len(experiment.seeds) for experiment in experiments
        )
        try:
            block = _inherit_defaults(overrides, design)
            experiments += _expand_block(
                label, block, _resolve_models(block, recipes, architectures), max_fits, domain
            )
        except TapestryError as error:
            raise TapestryError(f"In block {label!r}: {error}" if design.blocks else str(error)) from None
    return experiments


def _inherit_defaults(block: Block, design: Design) -> Block:
    merged = design.model_dump(exclude_unset=True, include=set(Block.model_fields))
    overrides = block.model_dump(exclude_unset=True)
    if "architectures" in overrides or "recipes" in overrides:
        merged |= {"architectures": None, "recipes": None}
    fitting = (merged.get("fitting") or {}) | (overrides.get("fitting") or {})
    return Block.model_validate(merged | overrides | {"fitting": fitting or None})


def _expand_block(
    label: str, block: Block, models: Mapping[str, Recipe], max_fits: int, domain: Domain
) -> list[Experiment]:
    if not block.seasons:
        raise TapestryError("Name the seasons to evaluate, such as `seasons: [2025-26]`.")
    folds = dict.fromkeys(get_fold(season, domain) for season in block.seasons)
    seeds = list(dict.fromkeys(block.seeds))
    treatments = _resolve_names("treatment", block.treatments, TREATMENTS, study=STUDY_TREATMENTS) or [None]
    protocols = _resolve_names("protocol", block.protocols, get_args(ProtocolName)) or [None]
    if len(models) * len(treatments) * len(protocols) * len(folds) * len(seeds) > max_fits:
        raise TapestryError(f"The design has more than {MAX_FITS:,} fits, which is the limit. Split it.")
    recipes = {}
    for model, treatment, protocol in product(models, treatments, protocols):
        recipe = _apply_treatment(model, models[model], treatment)
        overrides = {"protocol": protocol, "samples": block.samples, "targets": tuple(block.targets or ())}
        recipe = recipe.override_settings(**{key: value for key, value in overrides.items() if value})
        recipe.check_domain(model, domain)
        recipes[Configuration(model, treatment or NO_TREATMENT, recipe.protocol)] = _apply_fitting(
            recipe, block.fitting
        )
    return [Experiment(label, fold, seeds, recipes) for fold in folds]


def _resolve_models(
    block: Block, recipes: Mapping[str, Recipe], architectures: Mapping[str, Architecture]
) -> dict[str, Recipe]:
    models = {name: recipes[name] for name in _resolve_names("recipe", block.recipes, recipes)}
    for name in _resolve_names("architecture", block.architectures, architectures):
        recipe = Recipe(forecaster=Network(architecture=architectures[name]), first_season=FIRST_SEASON)
        if models.setdefault(name, recipe) != recipe:
            raise TapestryError(f"{name!r} is both a recipe and an architecture here. Rename the recipe.")
    if not models:
        raise TapestryError("Name some `architectures` or `recipes`, such as `architectures: [c1, c2]`.")
    return models


def _resolve_names(
    kind: str, names: list[str] | None, valid: Iterable[str], **groups: Iterable[str]
) -> list[Any]:
    """Return the distinct valid names, with `all` and the other `groups` expanded."""
    groups = {"all": valid, **groups}
    resolved = [resolve_name(kind, name, [*groups, *valid]) for name in dict.fromkeys(names or [])]
    return list(dict.fromkeys(member for name in resolved for member in groups.get(name, [name])))


def _apply_treatment(model: str, recipe: Recipe, treatment: str | None) -> Recipe:
    if treatment is None:
        return recipe
    if not isinstance(recipe.forecaster, Network):
        raise TapestryError(f"Treatments apply to the study's networks, and {model!r} is not one.")
    return TREATMENTS[treatment](recipe)


def _apply_fitting(recipe: Recipe, fitting: Fitting | None) -> Recipe:
    network = recipe.forecaster
    if fitting is None or not isinstance(network, Network):
        return recipe
    merged = _apply_overrides(network.fitting, **fitting.model_dump(exclude_unset=True))
    return _apply_overrides(recipe, forecaster=_apply_overrides(network, fitting=merged))


def _apply_overrides(config: Any, **settings: object) -> Any:
    return config.model_copy(update={key: value for key, value in settings.items() if value is not None})
