"""The built-in recipes."""

from tapestry_models.data.folds import FIRST_SEASON
from tapestry_models.recipes.architectures import ARCHITECTURES
from tapestry_models.recipes.network import PLAIN, Network
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Baseline, Recipe
from tapestry_models.recipes.treatments import TREATMENTS

DEFAULT_RECIPE = "pooled"
DEFAULT_SEEDS = (42, 43, 44)

_TOP_RECIPES = {
    name: Recipe(forecaster=Network(architecture=ARCHITECTURES[name]), first_season=FIRST_SEASON)
    for name in ("c1", "c2", "c3", "c4", "c5")
}
_MIXTURE = TREATMENTS["mixture"](_TOP_RECIPES["c1"])

RECIPES: dict[str, Recipe] = {
    "pooled": Recipe(forecaster=Pooled()),
    "baseline": Recipe(forecaster=Baseline()),
    **_TOP_RECIPES,
    "c1-mixture": _MIXTURE,
    "c1-scheduled": _TOP_RECIPES["c1"].model_copy(update={"protocol": "scheduled"}),
    "c1-plain-scheduled": Recipe(
        forecaster=Network(fitting=PLAIN), first_season=FIRST_SEASON, protocol="scheduled"
    ),
    "c1-mixture-scheduled": _MIXTURE.model_copy(update={"protocol": "scheduled"}),
}
