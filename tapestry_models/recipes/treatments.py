"""The study's treatments, as named transforms of a recipe with a network forecaster."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, get_args

from tapestry_models.errors import TapestryError
from tapestry_models.recipes.network import Network
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.recipes.reporting import Correction, CovariateGroup, Errors, Nowcaster, Treatment

STRICT_MASKING = 0.2


@dataclass(frozen=True)
class RecipeTransform:
    """Sets a recipe's training inputs, evaluation correction and reconstruction weight."""

    errors: Errors | None = None
    correction: Correction | None = None
    retrained: bool = False  # Also apply the correction to the training inputs.
    reconstruction: float = 0.0
    strict: bool = False  # Also set the `strict` protocol and `STRICT_MASKING`.

    def __call__(self, recipe: Recipe) -> Recipe:
        network = recipe.forecaster
        if not isinstance(network, Network):
            raise TapestryError(f"Treatments require a network forecaster; got {network.kind}.")
        treatment = Treatment(errors=self.errors, correction=self.correction if self.retrained else None)
        network = network.model_copy(update={"treatment": treatment, "reconstruction": self.reconstruction})
        if self.strict:
            fitting = network.fitting.model_copy(update={"masking": STRICT_MASKING})
            network = network.model_copy(update={"fitting": fitting})
            recipe = recipe.model_copy(update={"protocol": "strict"})
        return recipe.model_copy(update={"forecaster": network, "correction": self.correction})


def _build_direct(**errors: Any) -> RecipeTransform:
    return RecipeTransform(Errors(**errors))


def _build_two_stage(strength: float = 1.0, **settings: Any) -> RecipeTransform:
    nowcaster = Nowcaster(kind="ridge", **settings)
    return RecipeTransform(
        nowcaster.errors, Correction(nowcaster=nowcaster, strength=strength), retrained=True
    )


def _build_chain_retrained(**errors: Any) -> RecipeTransform:
    return RecipeTransform(Errors(**errors), _CHAIN, retrained=True, strict=True)


def _build_tree_correction(strength: float = 1.0, share: float = 1.0, **settings: Any) -> RecipeTransform:
    nowcaster = Nowcaster(kind="tree", signals="admissions", **settings)
    return RecipeTransform(
        None, Correction(nowcaster=nowcaster, strength=strength, signals="admissions", share=share)
    )


_CHAIN = Correction(nowcaster=Nowcaster(kind="chain"))

_DIRECT = {
    "finalized": RecipeTransform(),
    "local-quarter": _build_direct(strength=0.25),
    "local-half": _build_direct(strength=0.5),
    "local-full": _build_direct(),
    "half-clean-half": _build_direct(clean_share=0.5, strength=0.5),
    "half-clean-full": _build_direct(clean_share=0.5),
    "calendar-half": _build_direct(match="calendar", strength=0.5),
    "calendar-full": _build_direct(match="calendar"),
    "synchronized-half": _build_direct(match="synchronized", strength=0.5),
    "synchronized-full": _build_direct(match="synchronized"),
    "phase-full": _build_direct(match="phase"),
    "local-random": _build_direct(random_strength=True),
}

_TWO_STAGE = {
    **{f"ridge-phase-{penalty}": _build_two_stage(penalty=penalty) for penalty in (1, 10, 100)},
    "ridge-phase-10-quarter": _build_two_stage(0.25),
    "ridge-phase-10-half": _build_two_stage(0.5),
    "ridge-age-10": _build_two_stage(features="age"),
    **{
        f"ridge-location-{penalty}": _build_two_stage(features="location", penalty=penalty)
        for penalty in (1, 10, 100)
    },
    "ridge-synchronized-half": _build_two_stage(0.5, errors=Errors(match="synchronized")),
}

_JOINT = {
    f"joint-{name}-{label}": replace(_DIRECT[name], reconstruction=weight)
    for name in ("local-full", "local-half", "synchronized-full", "local-random")
    for label, weight in (("w025", 0.25), ("w1", 1.0))
}

# `strict-raw-*` forecast from raw reports and `strict-chain-*` from reports that the chain corrected.
_STRICT = {
    "strict-raw-control": RecipeTransform(strict=True),
    "strict-raw-national": RecipeTransform(Errors(match="national", transport="additive"), strict=True),
    "strict-raw-national-missing": RecipeTransform(
        Errors(match="national", transport="additive", missingness=True), strict=True
    ),
    "strict-chain-control": RecipeTransform(correction=_CHAIN, strict=True),
    "strict-chain-national": _build_chain_retrained(match="national", transport="additive"),
    "strict-chain-national-missing": _build_chain_retrained(
        match="national", transport="additive", missingness=True
    ),
    "strict-chain-local": _build_chain_retrained(),
    "strict-chain-local-half": _build_chain_retrained(strength=0.5),
    "strict-chain-local-admissions": _build_chain_retrained(signals="admissions"),
    "strict-chain-calendar": _build_chain_retrained(match="calendar"),
    "strict-chain-additive": _build_chain_retrained(transport="additive"),
}

_CORRECTED = {
    "mixture": _build_tree_correction(share=0.5),
    "mixture-covariates": _build_tree_correction(share=0.5, covariates=get_args(CovariateGroup)),
    "tree-full": _build_tree_correction(),
    "tree-half": _build_tree_correction(0.5),
    "tree-half-noise-half": _build_tree_correction(0.5, noise=0.5),
    "tree-half-noise-full": _build_tree_correction(0.5, noise=1.0),
    "tree-full-retrained": replace(_build_tree_correction(), errors=Errors(), retrained=True),
    "tree-half-retrained": replace(_build_tree_correction(0.5), errors=Errors(), retrained=True),
    "ridge-unchanged": RecipeTransform(correction=Correction(nowcaster=Nowcaster(kind="ridge"))),
    "chain-unchanged": RecipeTransform(correction=_CHAIN),
}

_GENERATED = {
    "learned": _build_direct(generator="learned"),
    "learned-half": _build_direct(generator="learned", strength=0.5),
    "learned-mean": _build_direct(generator="mean"),
    "learned-half-clean": _build_direct(generator="learned", clean_share=0.5),
    "archived-latest": _build_direct(strength=0.0, latest_season="reported"),
    **{
        f"{generator}-{name}": _build_direct(generator=generator, **scope)
        for generator in ("learned", "copied")
        for name, scope in {
            "admissions": {"signals": "admissions"},
            "early": {"latest_season": "settled"},
            "early-archived": {"latest_season": "reported"},
            "early-archived-admissions": {"latest_season": "reported", "signals": "admissions"},
        }.items()
    },
}

STUDY_TREATMENTS: tuple[str, ...] = (*_DIRECT, *_TWO_STAGE, *_JOINT)
TREATMENTS: dict[str, Callable[[Recipe], Recipe]] = {
    **_DIRECT,
    **_TWO_STAGE,
    **_JOINT,
    **_STRICT,
    **_CORRECTED,
    **_GENERATED,
}
