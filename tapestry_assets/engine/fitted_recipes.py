"""Build any kind of recipe's forecaster, for its fit or from its stored fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tapestry_assets.engine.adapters.commands import CommandForecaster
from tapestry_assets.engine.adapters.frames import FrameForecaster
from tapestry_assets.engine.adapters.inputs import ModelScope
from tapestry_assets.engine.adapters.round_cache import RoundCache
from tapestry_assets.engine.adapters.states import decode_state
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.isolation import isolate_round
from tapestry_assets.settings.home import Home
from tapestry_models.data.archive import Archive
from tapestry_models.data.domain import Domain
from tapestry_models.data.views import View
from tapestry_models.forecasting.ensemble import EnsembleForecaster, MemberQuantiles
from tapestry_models.forecasting.interface import Forecaster, build_forecaster
from tapestry_models.forecasting.replay import ReplayForecaster
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.recipes.external import Command, Plugin, Replay
from tapestry_models.recipes.recipe import Ensemble, Recipe


@dataclass(frozen=True)
class ModelEnvironment:
    home: Home
    domain: Domain
    worker_count: int = 1  # How many rounds of a command run at once.
    reuses_rounds: bool = True  # Whether a command's finished rounds are stored and reused.
    final_archive: Archive | None = None  # For an ensemble's members whose protocol reads past the deadline.


def create_forecaster(
    environment: ModelEnvironment, recipe: Recipe, seed: int, first_round: int | None = None
) -> Forecaster:
    """Return a built-in forecaster, a plug-in or a command. A fit passes its fold's `first_round`."""
    spec, home, domain = recipe.forecaster, environment.home, environment.domain
    if not isinstance(spec, Plugin | Command):
        return build_forecaster(spec)
    scope = ModelScope(domain, seed, recipe.select_targets(domain), spec.covariates)
    if isinstance(spec, Command):
        cache = RoundCache(home) if environment.reuses_rounds else None
        return CommandForecaster(
            spec, scope, home, first_round, recipe.realtime, cache, environment.worker_count
        )
    plugin = build_forecaster(spec)
    return FrameForecaster(plugin, scope, first_round) if hasattr(plugin, "predict_frame") else plugin


def create_fitted_recipe(
    environment: ModelEnvironment, recipe: Recipe, seed: int, fits: Mapping[str, Artifact], prefix: str = ""
) -> FittedRecipe:
    """`fits` has an artifact for each key of `list_fits(recipe)`, after `prefix`."""
    spec = recipe.forecaster
    if isinstance(spec, Ensemble):
        members = [
            _MemberPredictions(
                create_fitted_recipe(
                    environment,
                    member.recipe,
                    seed if member.seed is None else member.seed,
                    fits,
                    prefix + member.prefix,
                ),
                environment.final_archive if member.recipe.uses_final_inputs else None,
                shares_view=member.recipe.protocol == recipe.protocol,
            )
            for member in spec.list_members()
        ]
        return create_fitted_ensemble(recipe, seed, members)
    state = fits[f"{prefix}forecaster"].read_state()
    if isinstance(spec, Replay):
        return FittedRecipe(recipe, seed, state, create_predictor=ReplayForecaster)
    fitted = FittedRecipe(
        recipe,
        seed,
        decode_state(state) if isinstance(spec, Plugin) else state,
        fits[f"{prefix}nowcaster"].read_state() if recipe.correction else None,
        create_predictor=partial(create_forecaster, environment, recipe, seed),
    )
    if isinstance(spec, Command):  # It isolates its own processes, so its rounds can run in threads.
        assert isinstance(fitted.forecaster, CommandForecaster)
        fitted.map_rounds = fitted.forecaster.map_rounds
    else:
        fitted.isolate_round = partial(isolate_round, recipe, environment.domain)
    return fitted


def create_fitted_ensemble(recipe: Recipe, seed: int, members: Sequence[MemberQuantiles]) -> FittedRecipe:
    return FittedRecipe(recipe, seed, {}, create_predictor=partial(EnsembleForecaster, recipe, members))


@dataclass
class _MemberPredictions:
    """`MemberQuantiles` from a member's fit. An earlier round is predicted once, from its own view."""

    fitted: FittedRecipe
    final_archive: Archive | None
    shares_view: bool
    _quantiles: dict[int, np.ndarray] = field(default_factory=dict)

    def __call__(self, view: View, round_: int) -> np.ndarray:
        if round_ == view.round or round_ not in self._quantiles:
            if round_ != view.round or not self.shares_view:
                view = self.fitted.build_view(self.final_archive or view.archive, round_)
            prediction = self.fitted.predict_round(view)
            self._quantiles[round_] = np.where(
                prediction.is_fallback[..., None], np.nan, prediction.quantiles
            )
        return self._quantiles[round_]
