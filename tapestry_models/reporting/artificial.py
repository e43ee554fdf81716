"""Artificial early reports: settled training inputs with the errors of a matched donor window."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from tapestry_models.data.panel import LOOKBACK, Panel, Reports
from tapestry_models.data.training import Training
from tapestry_models.places import LOCATIONS, US
from tapestry_models.recipes.reporting import Errors
from tapestry_models.reporting.arrays import fill_nan_with_zero
from tapestry_models.reporting.donors import build_donor_library, find_placeholders
from tapestry_models.reporting.generator import compute_generator_features, fit_generator, predict_mean_errors
from tapestry_models.reporting.matching import NEIGHBORS, Matches, match_windows
from tapestry_models.reporting.transport import (
    apply_error,
    compute_error,
    compute_error_scale,
    compute_floors,
    compute_season_peaks,
)
from tapestry_models.weeks import get_season_weeks

Draw = Callable[[np.random.Generator], np.ndarray]
# Maps real reports `[episode, signal, age, location]` and their origins to a forecaster's inputs.
Processing = Callable[[np.ndarray, np.ndarray], np.ndarray]

NATIONAL_SIGNALS = ("kinsa",)  # Signals with one series for all locations.


class Simulator(Protocol):
    def __call__(
        self, origins: np.ndarray, panel: Panel | None = None, reports: Reports | None = None
    ) -> Draw:
        """Return a sampler of inputs for `origins`. Validation passes an unmasked `panel` and `reports`."""
        ...


class ArtificialReports:
    """A `Simulator`. If `processing` is given, errors are measured after applying it to real reports."""

    def __init__(
        self, spec: Errors, training: Training, signals: Sequence[str], processing: Processing | None = None
    ) -> None:
        self.spec, self.training, self.signals = spec, training, tuple(signals)
        self.processing = processing or (lambda reported, origins: reported)
        self.national_indices = [index for index, signal in enumerate(signals) if signal in NATIONAL_SIGNALS]
        self.peaks = compute_season_peaks(training.panel, signals)
        self.library = build_donor_library(training, signals, spec.signals)
        self.coefficients: np.ndarray | None = None
        errors = self._compute_donor_errors()
        # One row of 12 ages per (window, signal, location). The extra last window has zero error.
        padded = np.concatenate([errors, np.zeros((1, *errors.shape[1:]), np.float32)])
        self.error_rows = padded.transpose(0, 1, 3, 2).reshape(-1, LOOKBACK)

    def __call__(
        self, origins: np.ndarray, panel: Panel | None = None, reports: Reports | None = None
    ) -> Draw:
        spec, signals, panel = self.spec, self.signals, panel or self.training.panel
        inputs, simulated = self._build_inputs(origins, panel, reports or self.training.reports)
        if not (len(self.library.origins) and simulated.any()):
            return lambda rng: inputs.copy()
        scale = compute_error_scale(inputs, compute_floors(self.peaks, signals, origins), spec.transport)
        mean = (
            None
            if self.coefficients is None
            else self._predict_mean_errors(self.coefficients, panel, origins)
        )
        sample_rows = self._build_row_sampler(
            match_windows(spec.match, self.training.panel, self.library.origins, panel, origins)
        )

        def draw(rng: np.random.Generator) -> np.ndarray:
            changed = simulated & (rng.random(len(origins)) >= spec.clean_share)
            strength = spec.strength * changed * (rng.random(len(origins)) if spec.random_strength else 1)
            error = np.ascontiguousarray(
                self.error_rows.take(sample_rows(rng, changed), axis=0).swapaxes(2, 3)
            )
            if mean is not None:
                error += mean
            error *= strength.astype(np.float32)[:, None, None, None]
            return apply_error(inputs, error, scale, signals, spec.transport)

        return draw

    def _compute_donor_errors(self) -> np.ndarray:
        """Return errors `[window, signal, age, location]`: 0 without a pair, NaN for copied missingness."""
        spec, library = self.spec, self.library
        reported = self.processing(library.reported, library.origins)
        settled = library.settled
        errors = compute_error(
            reported, settled, compute_floors(self.peaks, self.signals, library.origins), spec.transport
        )
        if spec.generator != "copied":
            features = compute_generator_features(
                self.training.panel, self.peaks, self.signals, library.origins
            )
            self.coefficients = fit_generator(features, errors)
            errors = (errors - predict_mean_errors(self.coefficients, features)) * (
                spec.generator == "learned"
            )
        errors = fill_nan_with_zero(errors)
        if spec.missingness:
            errors[np.isnan(reported) & np.isfinite(settled)] = np.nan
        return self._broadcast_national(errors)

    def _predict_mean_errors(self, coefficients: np.ndarray, panel: Panel, origins: np.ndarray) -> np.ndarray:
        features = compute_generator_features(panel, self.peaks, self.signals, origins)
        return self._broadcast_national(predict_mean_errors(coefficients, features))

    def _broadcast_national(self, values: np.ndarray) -> np.ndarray:
        """Copy the US value of each national signal (axis 1) to every location (last axis), in place."""
        for index in self.national_indices:
            values[:, index] = values[:, index, ..., US, None]
        return values

    def _build_inputs(
        self, origins: np.ndarray, panel: Panel, reports: Reports
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs before errors are applied, and the mask of episodes that receive errors."""
        training, scope = self.training, self.spec.latest_season
        inputs = panel.histories(self.signals, origins)
        in_latest_season = np.isin(
            origins, get_season_weeks(training.donor_season) if training.donor_season else ()
        )
        if scope == "reported":
            reported = reports.histories(self.signals, origins[in_latest_season])
            reported = self.processing(reported, origins[in_latest_season])
            reported[find_placeholders(reports, self.signals, origins[in_latest_season])] = np.nan
            inputs[in_latest_season] = np.where(
                np.isnan(reported + inputs[in_latest_season]), inputs[in_latest_season], reported
            )
        return inputs, ~in_latest_season | (scope == "simulated")

    def _build_row_sampler(self, matches: Matches) -> Callable[[np.random.Generator, np.ndarray], np.ndarray]:
        """Return a sampler of `error_rows` indices `[episode, signal, location]`.

        Unchanged episodes index the zero-error window.
        """
        windows, weights = matches
        episode_count, location_count, _ = windows.shape
        signal_count = len(self.signals)
        offsets = np.arange(episode_count * location_count).reshape(episode_count, location_count) * NEIGHBORS
        cumulative_weights = np.ascontiguousarray(np.moveaxis(weights.cumsum(axis=-1)[..., :-1], -1, 0))
        cells = np.arange(signal_count * len(LOCATIONS)).reshape(signal_count, -1)

        def sample_rows(rng: np.random.Generator, changed: np.ndarray) -> np.ndarray:
            neighbor = (rng.random(offsets.shape) >= cumulative_weights).sum(axis=0)
            window = windows.take(offsets + neighbor)[:, None].repeat(signal_count, axis=1)
            window[~changed] = -1
            return (self._broadcast_national(window) if location_count > 1 else window) * cells.size + cells

        return sample_rows
