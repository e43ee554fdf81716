"""An ensemble's forecast of a round, from its members' quantiles."""

from collections.abc import Callable, Sequence

import numpy as np

from tapestry_models.data.folds import Fold
from tapestry_models.data.state import State
from tapestry_models.data.views import View
from tapestry_models.forecasting.combination import combine_quantiles
from tapestry_models.forecasting.interface import Prediction
from tapestry_models.forecasting.rounds import round_counts
from tapestry_models.notes import add_note, collect_notes
from tapestry_models.recipes.recipe import Ensemble, Recipe
from tapestry_models.scoring.skill import compute_pairwise_skill
from tapestry_models.scoring.wis import compute_wis

LEARNING_ROUNDS = 12
SKILL_EXPONENT = 4  # A member whose WIS is 10% higher approaches two thirds of the other's weight.
PRIOR_ROUNDS = 2  # With outcomes of this many rounds, the exponent has half its value.
MIN_RELATIVE_SCORE = 1e-6  # Keeps the skill of a perfect member defined.

# Takes the ensemble's view and a round up to the view's. Returns `[target, horizon, location, level]`,
# with NaN where the member has no forecast of its own.
type MemberQuantiles = Callable[[View, int], np.ndarray]


class EnsembleForecaster:
    def __init__(self, recipe: Recipe, members: Sequence[MemberQuantiles]) -> None:
        """`members` has one entry per entry of `Ensemble.list_members`."""
        assert isinstance(recipe.forecaster, Ensemble)
        self._spec, self._protocol, self._members = recipe.forecaster, recipe.protocol, members

    def predict(self, state: State, view: View, samples: int, rng: np.random.Generator) -> Prediction:
        quantiles = self._collect_quantiles(view, view.round)
        for member, member_quantiles in zip(self._spec.list_members(), quantiles, strict=True):
            if np.isnan(member_quantiles).all():
                add_note(f"The ensemble leaves out {member.name} in a round in which it has no forecast.")
        if self._spec.weights == "learned":
            weights = self._learn_weights(view)[..., None, None]
        else:
            member_weights = self._spec.weights or [1.0] * len(self._spec.members)
            weights = np.repeat(member_weights, len(quantiles) // len(member_weights))[:, None, None, None]
        combined = combine_quantiles(quantiles, weights, self._spec.method, view.domain.levels)
        return Prediction(round_counts(combined, view.domain))

    def _collect_quantiles(self, view: View, round_: int) -> np.ndarray:
        return np.stack([member(view, round_) for member in self._members])

    def _learn_weights(self, view: View) -> np.ndarray:
        """Return weights `[member, target]` from the season's earlier rounds, which no fit has seen."""
        domain = view.domain
        season = domain.get_round_season(view.reference_date)
        first_round = Fold(season, season, (), domain).get_first_forecast_round(self._protocol == "finalized")
        rounds = range(max(first_round, view.round - LEARNING_ROUNDS), view.round)
        scores = np.empty((len(rounds), len(self._members), *domain.draw_shape))
        for index, round_ in enumerate(rounds):
            with collect_notes():
                quantiles = self._collect_quantiles(view, round_)
            outcomes = get_outcomes(view, round_)
            scores[index] = compute_wis(quantiles.astype(float), outcomes, domain.levels)
        return np.stack(
            [
                weigh_by_skill(scores[:, :, target][..., domain.is_scored])
                for target in range(scores.shape[2])
            ],
            axis=1,
        )


def get_outcomes(view: View, round_: int) -> np.ndarray:
    """Return the values `[target, horizon, location]` that `round_` forecast, as far as `view` has them."""
    weeks = round_ + np.arange(len(view.domain.horizons))
    return view.panel.take(view.domain.target_names, weeks[None])[0]


def weigh_by_skill(scores: np.ndarray) -> np.ndarray:
    """Return unnormalized weights `[member]` from WIS `[round, member, horizon, location]`, NaN if unscored.

    Locations count equally. Members are compared on the tasks that they share, and one with none is average.
    """
    is_scored, member_count = np.isfinite(scores), scores.shape[1]
    totals, counts = np.nansum(scores, axis=(0, 1, 2)), is_scored.sum(axis=(0, 1, 2))
    relative_scores = scores * counts / np.where(totals > 0, totals, np.nan) + MIN_RELATIVE_SCORE
    skill = compute_pairwise_skill(np.moveaxis(relative_scores, 1, -1).reshape(-1, member_count))
    round_count = is_scored.any(axis=(1, 2, 3)).sum()
    return np.nan_to_num(skill, nan=1) ** (-SKILL_EXPONENT * round_count / (round_count + PRIOR_ROUNDS))
