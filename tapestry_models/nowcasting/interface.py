"""Entry points for fitting a nowcaster and applying it to a round's view."""

from collections.abc import Callable

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.data.views import View
from tapestry_models.notes import add_note
from tapestry_models.nowcasting.chain import correct_reports
from tapestry_models.nowcasting.distribution import Nowcast
from tapestry_models.nowcasting.learned import estimate_nowcast
from tapestry_models.nowcasting.noise import add_noise, fit_noise
from tapestry_models.nowcasting.regression import (
    TrainingPairs,
    correct_histories,
    get_target_model,
    list_input_signals,
)
from tapestry_models.nowcasting.revisions import get_newest_weeks
from tapestry_models.recipes.reporting import Correction, Nowcaster, covers_signal

# Returns a distribution, or point estimates `[target, age, location]`, for ages 0-3.
type NowcastFunction = Callable[[View], Nowcast | np.ndarray]


def fit_nowcaster(spec: Nowcaster, training: Training, seed: int) -> State:
    """Fit a nowcaster. `learned` and `chain` are estimated from each round's view, so they store no model."""
    if spec.kind == "learned":
        return {}
    pairs = None if spec.kind == "chain" else TrainingPairs(spec, training, seed)
    return (pairs.fit() if pairs else {}) | (fit_noise(training, pairs) if spec.noise else {})


def correct_view(correction: Correction, state: State, view: View, rng: np.random.Generator) -> list[View]:
    """Return `view` with its recent target weeks corrected: one view, or `noisy_histories` with noise."""
    names = view.domain.target_names
    targets = [target for target in names if covers_signal(correction.signals, target)]
    if correction.nowcaster.kind == "learned":
        histories = _draw_learned_histories(correction, view, rng)
    else:
        histories = _draw_study_histories(correction, state, view, targets, rng)
    for target in targets:
        _keep_zeros(view, target, histories[:, names.index(target)])
    return [_replace_history(view, targets, history) for history in histories]


def run_nowcaster(spec: Nowcaster, state: State, view: View) -> np.ndarray:
    """Apply a fitted nowcaster to `view` at full strength, without noise."""
    correction = Correction(nowcaster=spec.model_copy(update={"noise": 0.0}), signals=spec.signals)
    (corrected,) = correct_view(correction, state, view, np.random.default_rng(0))
    return get_newest_weeks(corrected)


def _draw_learned_histories(correction: Correction, view: View, rng: np.random.Generator) -> np.ndarray:
    """Return `[history, target, age, location]`. A location's targets and ages share a quantile level."""
    nowcast, reports, noise = estimate_nowcast(view), get_newest_weeks(view), correction.nowcaster.noise
    scores = noise * rng.standard_normal(
        (correction.noisy_histories if noise else 1, 1, 1, reports.shape[-1])
    )
    ratios = (nowcast.interpolate_quantiles(scores) + nowcast.offset) / (
        np.maximum(reports, 0) + nowcast.offset
    )
    return np.maximum(reports + (reports + nowcast.offset) * (ratios**correction.strength - 1), 0)


def _draw_study_histories(
    correction: Correction, state: State, view: View, targets: list[str], rng: np.random.Generator
) -> np.ndarray:
    """Return `[history, signal, age, location]` from the chain, ridge or tree. The targets come first."""
    spec, origin = correction.nowcaster, np.array([view.origin])
    histories = view.panel.histories(list_input_signals(spec), origin)
    if spec.kind == "chain":
        histories = correct_reports(correction, view.reports, histories, origin)
    else:
        correct_histories(correction, state, histories, origin)
        if unfitted := [target for target in targets if not get_target_model(state, target)]:
            add_note(
                f"The nowcaster had too few reports to learn from, so it leaves {', '.join(unfitted)} as is."
            )
    if spec.noise:
        histories = histories.repeat(correction.noisy_histories, axis=0)
        add_noise(correction, state, histories, rng)
    return histories


def _keep_zeros(view: View, target: str, histories: np.ndarray) -> None:
    """Reset `histories` to 0, in place, at locations that have only ever reported 0."""
    always_zero = np.fmax.reduce(view.panel[target], axis=0) == 0
    if always_zero.any():
        histories[..., always_zero] *= 0
        add_note(
            f"No reporting delay can be estimated for {target} where every report is 0, so those stay 0."
        )


def _replace_history(view: View, targets: list[str], history: np.ndarray) -> View:
    series = {target: view.panel[target].copy() for target in targets}
    for target, values in series.items():
        values[-history.shape[1] :] = history[view.domain.target_names.index(target), ::-1]
    return view.replace_series(series)
