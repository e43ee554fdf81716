"""A recipe: forecaster, nowcast correction and protocol."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import Fold
from tapestry_models.data.views import ProtocolName
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.recipes.config import FrozenConfig
from tapestry_models.recipes.external import Command, ForecastFiles, HubModel, Plugin, Replay
from tapestry_models.recipes.network import Network
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.reporting import Correction

MAX_COMPONENTS = 100


class Baseline(FrozenConfig):
    kind: Literal["baseline"] = "baseline"


class Member(FrozenConfig):
    name: str
    recipe: Recipe


class Component(NamedTuple):
    """A recipe inside an ensemble, with one seed."""

    prefix: str  # Distinguishes its fits from those of the other components, as in `pooled@43/`.
    name: str
    recipe: Recipe
    seed: int | None  # None is the seed of the ensemble.


class Ensemble(FrozenConfig):
    kind: Literal["ensemble"] = "ensemble"
    members: tuple[Member, ...] = Field(min_length=1)
    method: Literal["linear_pool", "mean", "median"] = "linear_pool"
    weights: tuple[float, ...] | Literal["learned"] | None = None
    seeds: tuple[Annotated[int, Field(ge=0, le=2**31)], ...] | None = Field(None, min_length=1)

    @field_validator("weights", mode="before")
    @classmethod
    def _validate_weights(cls, weights: Any) -> Any:
        if weights not in (None, "learned") and not isinstance(weights, list | tuple):
            raise ValueError(f"expected `learned` or a list with one number per member, not {weights!r}")
        return weights

    @model_validator(mode="after")
    def _validate_members(self) -> Self:
        components = self.list_members()
        if len({component.prefix for component in components}) < len(components):
            raise ValueError(
                "a member or seed is repeated. To combine seeds of a recipe, add `seeds: [1, 2]`"
            )
        if sum(len(component.recipe.list_components()) for component in components) > MAX_COMPONENTS:
            raise ValueError(
                f"the ensemble exceeds the limit of {MAX_COMPONENTS} members, nested ones included"
            )
        if isinstance(weights := self.weights, tuple):
            if len(weights) != len(self.members):
                raise ValueError(f"`weights` has {len(weights)} values for {len(self.members)} members")
            if min(weights) < 0 or not max(weights):
                raise ValueError("`weights` must be non-negative, and one must be positive")
        return self

    def list_members(self) -> list[Component]:
        """Return each member with each of `seeds`."""
        return [
            Component(f"{member.name}{'' if seed is None else f'@{seed}'}/", member.name, member.recipe, seed)
            for member in self.members
            for seed in self.seeds or [None]
        ]


ForecasterSpec = Annotated[
    Baseline | Network | Pooled | Plugin | Command | HubModel | ForecastFiles | Ensemble,
    Field(discriminator="kind"),
]


class Recipe(FrozenConfig):
    forecaster: ForecasterSpec
    correction: Correction | None = None
    protocol: ProtocolName = "realtime"
    first_season: str | None = Field(
        None, pattern=r"^20\d\d-\d\d$", description="Narrows the fold's seasons."
    )
    samples: int = Field(2048, ge=2, le=16384)
    targets: tuple[str, ...] | None = Field(None, min_length=1, description="None is all of the domain's.")

    @model_validator(mode="after")
    def _validate_fit_settings(self) -> Self:
        if isinstance(self.forecaster, Ensemble | Replay) and (self.correction or self.first_season):
            raise ValueError(
                f"`correction` and `first_season` do not apply to `{self.forecaster.kind}`, which has no fit"
            )
        return self

    @property
    def realtime(self) -> bool:
        return self.protocol == "realtime"

    @property
    def uses_final_inputs(self) -> bool:
        return self.protocol in ("scheduled", "finalized")

    @property
    def is_partial(self) -> bool:
        """Whether it only replays stored forecasts, so that the baseline does not complete its backtest."""
        return all(isinstance(component.recipe.forecaster, Replay) for component in self.list_components())

    def list_components(self) -> list[Component]:
        """Return the members that are not ensembles, at any depth. Any other recipe is its own component."""
        if not isinstance(self.forecaster, Ensemble):
            return [Component("", "", self, None)]
        return [
            Component(
                member.prefix + inner.prefix,
                inner.name or member.name,
                inner.recipe,
                member.seed if inner.seed is None else inner.seed,
            )
            for member in self.forecaster.list_members()
            for inner in member.recipe.list_components()
        ]

    def list_forecasters(self) -> tuple[ForecasterSpec, ...]:
        """Return the forecaster of each component."""
        return tuple(component.recipe.forecaster for component in self.list_components())

    def select_targets(self, domain: Domain) -> tuple[str, ...]:
        """Return the names of the targets to forecast, in the domain's order."""
        names = {resolve_name("target", name, domain.target_names) for name in self.targets or ()}
        return tuple(name for name in domain.target_names if name in names or not names)

    def find_domain_mismatch(self, domain: Domain) -> str | None:
        """Return why this recipe or one of its members cannot run in `domain`, or None."""
        if isinstance(self.forecaster, Network) and not domain.is_cdc:
            return "It uses the study's network, which is available only in the domain cdc."
        if self.correction and (kind := self.correction.nowcaster.kind) != "learned" and not domain.is_cdc:
            return f"The {kind} nowcaster is available only in the domain cdc; use the kind learned."
        try:
            self.select_targets(domain)
            for name in getattr(self.forecaster, "covariates", None) or ():
                resolve_name("covariate", name, domain.signals)
        except TapestryError as error:
            return str(error)
        for member in self.forecaster.members if isinstance(self.forecaster, Ensemble) else ():
            if mismatch := member.recipe.find_domain_mismatch(domain):
                return f"Its member {member.name} cannot. {mismatch}"
        return None

    def check_domain(self, name: str, domain: Domain) -> None:
        if mismatch := self.find_domain_mismatch(domain):
            raise TapestryError(f"Recipe {name} cannot run in the domain {domain.name}. {mismatch}")

    def supports_domain(self, domain: Domain) -> bool:
        return self.find_domain_mismatch(domain) is None

    def override_settings(self, **settings: Any) -> Recipe:
        """Return a copy with `settings`, which apply to the members of an ensemble too."""
        if not isinstance(ensemble := self.forecaster, Ensemble):
            return self.model_copy(update=settings)
        members = tuple(
            Member(name=member.name, recipe=member.recipe.override_settings(**settings))
            for member in ensemble.members
        )
        return self.model_copy(
            update=settings | {"forecaster": ensemble.model_copy(update={"members": members})}
        )

    def adapt_to_fold(self, fold: Fold) -> Recipe:
        """Return the recipe that a backtest runs: under `finalized` if `fold` has no release history."""
        return self.override_settings(protocol="finalized") if fold.lacks_release_history else self
