"""A round's forecast with a team's decisions applied, and what it would have been without each of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tapestry_models.data.archive import Archive
from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.data.views import View
from tapestry_models.forecasting.rounds import FittedRecipe, RoundPrediction
from tapestry_models.hub.adjustments import adjust_prediction
from tapestry_models.hub.decisions import Adjustment, Decision, Exclusion, Mask, is_measured
from tapestry_models.hub.manual_masks import build_review_view, mask_archive
from tapestry_models.hub.round_forecast import RoundForecast, build_round_forecast
from tapestry_models.hub.season_rules import SeasonRules
from tapestry_models.notes import add_note, collect_notes

# Returns the recipe of that name with its inputs. Each call gives a new instance, which has cached nothing.
type ModelLoader = Callable[[str], tuple[FittedRecipe, Archive]]


class _Outcome(NamedTuple):
    fitted: FittedRecipe
    view: View
    prediction: RoundPrediction


@dataclass
class DecidedRound:
    load_model: ModelLoader
    recipe_name: str
    published: View  # The recipe's view without the masks.
    signals: Sequence[str]  # The targets to submit, unless they are excluded or the recipe forecasts none.
    is_expected: np.ndarray  # [target, location]: the series that have data, or that a hub requires.
    decisions: Sequence[Decision]
    _outcomes: dict[str, _Outcome] = field(default_factory=dict)  # By recipe, with every mask applied.

    def build_forecast(self, season_rules: SeasonRules | None) -> tuple[View, RoundForecast]:
        """Return the view to review the round with, and the forecast to submit."""
        fitted, view, prediction = self._predict(self.decisions)
        is_submitted = self._select_series(view, prediction, self.decisions)
        fitted.note_coverage(
            view, replace(prediction, is_fallback=prediction.is_fallback & is_submitted[:, None])
        )
        forecast = build_round_forecast(fitted, view, season_rules, prediction=prediction)
        extra_exclusions: dict[str, np.ndarray] = {}
        for decision in _filter_kind(self.decisions, Exclusion):
            for name in set(decision.signals).difference(view.domain.target_names):
                extra_exclusions[name] = decision.select_locations(view.domain) | extra_exclusions.get(
                    name, False
                )
        forecast = replace(forecast, is_submitted=is_submitted, extra_exclusions=extra_exclusions)
        return build_review_view(view, self.published), forecast

    def compute_counterfactuals(self) -> dict[int, np.ndarray]:
        """Return, by decision, the quantiles without it: NaN in the tasks where it makes no difference."""
        domain, round_ = self.published.domain, self.published.round
        measured = [decision for decision in self.decisions if is_measured(decision, domain, round_)]
        if not measured:
            return {}
        actual, counterfactuals = self._compute_submitted_quantiles(self.decisions), {}
        for decision in measured:
            quantiles = self._compute_submitted_quantiles(
                [other for other in self.decisions if other != decision]
            )
            counterfactuals[decision.id] = np.where(
                (quantiles != actual).any(axis=-1, keepdims=True), quantiles, np.nan
            )
        return counterfactuals

    def _compute_submitted_quantiles(self, decisions: Sequence[Decision]) -> np.ndarray:
        with collect_notes():
            _, view, prediction = self._predict(decisions)
            is_submitted = self._select_series(view, prediction, decisions)
        return np.where(is_submitted[:, None, :, None], prediction.quantiles, np.nan)

    def _predict(self, decisions: Sequence[Decision]) -> _Outcome:
        masks = _filter_kind(decisions, Mask)
        outcomes = self._outcomes if masks == _filter_kind(self.decisions, Mask) else {}

        def predict_recipe(name: str) -> RoundPrediction:
            if name not in outcomes:
                fitted, archive = self.load_model(name)
                view = (
                    self.published
                    if name == self.recipe_name
                    else fitted.build_view(archive, self.published.round)
                )
                if masks:
                    view = fitted.build_view(mask_archive(archive, masks, view), self.published.round)
                outcomes[name] = _Outcome(fitted, view, fitted.predict_round(view))
            return outcomes[name].prediction

        prediction, outcome = predict_recipe(self.recipe_name), outcomes[self.recipe_name]
        adjustments = _filter_kind(decisions, Adjustment)
        return outcome._replace(
            prediction=adjust_prediction(prediction, adjustments, outcome.view, predict_recipe)
        )

    def _select_series(
        self, view: View, prediction: RoundPrediction, decisions: Sequence[Decision]
    ) -> np.ndarray:
        is_submitted = self.is_expected & np.isin(view.domain.target_names, self.signals)[:, None]
        for index, signal in enumerate(view.domain.target_names):
            if is_submitted[index].any() and prediction.fallback_mask[index, is_submitted[index]].all():
                add_note(f"{signal} is not submitted: recipe {self.recipe_name} does not forecast it.")
                is_submitted[index] = False
        for decision in _filter_kind(decisions, Exclusion):
            is_submitted &= ~decision.select_series(view.domain)
        for hub in view.domain.hubs if view.domain.is_cdc else ():
            admissions, shares = (
                is_submitted[view.domain.target_names.index(signal)] for signal in hub.targets
            )
            if hub != FLUSIGHT and (shares & ~admissions).any():
                add_note(f"The {hub.name} hub takes {hub.ed_share} only for locations with {hub.admissions}.")
                shares &= admissions
        return is_submitted


def _filter_kind[Kind](decisions: Sequence[Decision], kind: type[Kind]) -> list[Kind]:
    return [decision for decision in decisions if isinstance(decision, kind)]
