"""Simulators of a forecaster's training inputs under a `Treatment`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tapestry_models.data.panel import Panel, Reports
from tapestry_models.data.training import Training
from tapestry_models.nowcasting.chain import correct_reports
from tapestry_models.nowcasting.noise import add_noise, fit_noise
from tapestry_models.nowcasting.regression import TrainingPairs, list_input_signals
from tapestry_models.places import LOCATIONS
from tapestry_models.recipes.reporting import Correction, Errors, Treatment
from tapestry_models.reporting.artificial import ArtificialReports, Draw, Simulator
from tapestry_models.reporting.donors import build_donor_library

__all__ = ["Draw", "Simulator", "build_simulator", "find_always_masked"]


def build_simulator(treatment: Treatment, training: Training, signals: Sequence[str], seed: int) -> Simulator:
    """Build a simulator: `simulator(origins)(rng)` draws float32 inputs `[episode, signal, age, location]`.

    All fitting and matching happens before the call with `rng`. Values are in native units; NaN is missing.
    """
    errors, correction = _get_errors(treatment), treatment.correction
    if errors and correction:
        return _build_corrected_simulator(errors, correction, training, signals, seed)
    if errors:
        return ArtificialReports(errors, training, signals)

    def simulate_unchanged(
        origins: np.ndarray, panel: Panel | None = None, reports: Reports | None = None
    ) -> Draw:
        settled = (panel or training.panel).histories(signals, origins)
        return lambda rng: settled.copy()

    return simulate_unchanged


def find_always_masked(treatment: Treatment, training: Training, signals: Sequence[str]) -> np.ndarray:
    """Return the mask `[signal, location]` of series that copied missingness hides in every episode."""
    errors = _get_errors(treatment)
    if not (errors and errors.missingness) or errors.clean_share or errors.latest_season != "simulated":
        return np.zeros((len(signals), len(LOCATIONS)), bool)
    library = build_donor_library(training, signals, errors.signals)
    return np.isnan(library.reported).all(axis=(0, 2)) & np.isfinite(library.settled).any(axis=(0, 2))


def _get_errors(treatment: Treatment) -> Errors | None:
    return treatment.errors or (treatment.correction.nowcaster.errors if treatment.correction else None)


def _build_corrected_simulator(
    errors: Errors, correction: Correction, training: Training, signals: Sequence[str], seed: int
) -> Simulator:
    """Build a simulator of artificial reports after nowcast correction.

    Ridge and tree correct each draw with a model fitted without the episode's season. The chain needs a real
    archive, so it corrects the donor's reports and the residual errors are copied.
    """
    spec = correction.nowcaster
    simulated_signals = tuple(dict.fromkeys((*list_input_signals(spec), *signals)))
    requested_indices = (
        slice(None)
        if simulated_signals == tuple(signals)
        else [simulated_signals.index(signal) for signal in signals]
    )
    pairs = None if spec.kind == "chain" else TrainingPairs(spec, training, seed)
    noise = fit_noise(training, pairs) if spec.noise else {}
    raw = ArtificialReports(errors, training, simulated_signals)
    chain = partial(correct_reports, correction, training.reports)
    source = raw if pairs else ArtificialReports(errors, training, simulated_signals, chain)

    def simulate(origins: np.ndarray, panel: Panel | None = None, reports: Reports | None = None) -> Draw:
        draw_source = source(origins, panel, reports)
        draw_raw = raw(origins, panel, reports) if correction.share < 1 else None
        correct = pairs.build_out_of_season_corrector(correction, origins) if pairs else None

        def draw(rng: np.random.Generator) -> np.ndarray:
            inputs = draw_source(rng)
            if correct:
                correct(inputs)
            add_noise(correction, noise, inputs, rng)
            if draw_raw:
                uncorrected = rng.random(len(origins)) >= correction.share
                inputs[uncorrected] = draw_raw(rng)[uncorrected]
            return inputs[:, requested_indices]

        return draw

    return simulate
