"""The fits that a recipe needs. Recipes with equal fit settings share one fit."""

from tapestry_models.recipes.config import FrozenConfig
from tapestry_models.recipes.external import Command, Plugin, Replay
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import ForecasterSpec, Recipe
from tapestry_models.recipes.reporting import Nowcaster

type ModelSpec = ForecasterSpec | Nowcaster


class FitSettings(FrozenConfig):
    """Together with the fold and the seed, these determine a fit."""

    spec: ForecasterSpec | Nowcaster
    first_season: str | None
    realtime: bool
    targets: tuple[str, ...] | None = None  # Only a user's model receives them.

    @property
    def kind(self) -> str:
        """The first segment of the asset's name."""
        if isinstance(self.spec, Replay):
            return "replay"
        return "nowcaster" if isinstance(self.spec, Nowcaster) else "forecaster"


def list_fits(recipe: Recipe) -> dict[str, FitSettings]:
    """Return the settings of the `forecaster` and any `nowcaster`, after the prefix of each component."""
    fits = {}
    for prefix, _, component, _ in recipe.list_components():
        nowcaster = component.correction and component.correction.nowcaster
        for name, spec in {"forecaster": component.forecaster, "nowcaster": nowcaster}.items():
            if isinstance(spec, Pooled):  # Each round learns the effect of its covariates.
                spec = spec.model_copy(update={"covariates": ()})
            if spec:
                fits[prefix + name] = FitSettings(
                    spec=spec,
                    first_season=component.first_season,
                    realtime=component.realtime,
                    targets=component.targets if isinstance(spec, Plugin | Command) else None,
                )
    return fits


def list_fixed_seeds(recipe: Recipe) -> dict[str, int]:
    """Return the seed of each entry of `list_fits` that an ensemble's `seeds` determine."""
    return {
        component.prefix + name: component.seed
        for component in recipe.list_components()
        for name in list_fits(component.recipe)
        if component.seed is not None
    }
