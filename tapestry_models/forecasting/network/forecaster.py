"""The `Forecaster` implementation for the B2 network."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np
import torch
from torch import Tensor

from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.data.views import View
from tapestry_models.forecasting.interface import DRAW_SHAPE
from tapestry_models.forecasting.network.batch import fit_many
from tapestry_models.forecasting.network.cpu import open_thread_pool, use_cpu_kernels
from tapestry_models.forecasting.network.device import get_device
from tapestry_models.forecasting.network.inputs import (
    InputBuilder,
    NetworkInputs,
    apply_release_schedule,
    compute_output_gains,
)
from tapestry_models.forecasting.network.loader import build_cell_grid
from tapestry_models.forecasting.network.model import Cells, convert_to_native, get_model
from tapestry_models.forecasting.network.normalizers import Normalizers
from tapestry_models.forecasting.network.shape import FUTURE, LOCATION_COUNT, NOISE_DIMENSIONS, RECENT, Shape
from tapestry_models.forecasting.network.state import NetworkState, note_missing_signals
from tapestry_models.notes import add_note, collect_notes
from tapestry_models.places import SCORED
from tapestry_models.recipes.network import Network
from tapestry_models.signals import TARGETS

RECONSTRUCTION_SAMPLES = 256


class NetworkForecaster:
    def __init__(self, spec: Network) -> None:
        self.spec = spec

    def fit(self, training: Training, seed: int) -> State:
        return fit_many([(self.spec, training, seed)])[0]

    def predict(self, state: State, view: View, samples: int, rng: np.random.Generator) -> np.ndarray:
        """Sample trajectories. NaN marks Puerto Rico, untrained targets and series with no recent value."""
        return self._draw_samples(state, view, FUTURE, samples, rng)

    def reconstruct(self, state: State, view: View) -> np.ndarray:
        """Return a joint model's median estimates `[target, age, location]` for the four newest weeks."""
        rng = np.random.default_rng(view.round)
        with collect_notes():  # Discard the notes, which apply only to forecasts.
            return np.median(
                self._draw_samples(state, view, RECENT[::-1], RECONSTRUCTION_SAMPLES, rng), axis=0
            )

    def _draw_samples(
        self, state: State, view: View, horizons: Sequence[int], samples: int, rng: np.random.Generator
    ) -> np.ndarray:
        fitted = NetworkState(**state) if state else None
        note_missing_signals(self.spec, fitted)
        draws = np.full((*DRAW_SHAPE, samples), np.nan, np.float32)
        if fitted:
            signals = (*TARGETS, *fitted.list_covariates(self.spec))
            windows = apply_release_schedule(view.panel.histories(signals, np.array([view.origin])), signals)
            available = np.isfinite(windows[0])
            _note_missing_inputs(signals, available)
            noise = rng.standard_normal((len(fitted.weights), samples, NOISE_DIMENSIONS), np.float32)
            with open_thread_pool() as executor, use_cpu_kernels(), torch.no_grad():
                targets, members = self._run_model(fitted, view.origin, horizons, windows, noise, executor)
            draws[targets, :, SCORED] = members.cpu().numpy()
            # The network is not trained to extrapolate beyond its longest horizon.
            recent = available[: len(TARGETS), : max(FUTURE)].any(axis=1)
            target, location = np.nonzero(~(recent & fitted.learned[:, None]))
            draws[target, :, location] = np.nan
        return np.moveaxis(draws, -1, 0)

    def _run_model(
        self,
        fitted: NetworkState,
        origin: int,
        horizons: Sequence[int],
        windows: np.ndarray,
        noise: np.ndarray,
        executor: Executor | None,
    ) -> tuple[np.ndarray, Tensor]:
        """Return the fitted target indices and ensemble members `[target, horizon, location, member]`."""
        device, (component_count, samples, _) = get_device(), noise.shape
        shape = Shape.from_architecture(self.spec.architecture, fitted.list_covariates(self.spec))
        model, normalizers = get_model(shape, device), Normalizers(fitted.centre, fitted.spread)
        parameters = model.layout.split_parameters(torch.tensor(fitted.weights, device=device))
        inputs = InputBuilder(shape, normalizers, np.array([origin]), device)(windows)
        inputs = NetworkInputs(*(torch.stack([tensor] * component_count) for tensor in inputs))
        targets = np.array(shape.components)[fitted.components]
        grids = [build_cell_grid(target_indices.tolist(), horizons) for target_indices in targets]
        cells = Cells(*(torch.stack(field).to(device) for field in zip(*grids, strict=True)))

        state, anchor = model.encode(parameters, inputs, cells)
        shared_noise = torch.tensor(noise, device=device)[:, None, None]
        steps = model.decode_folded(parameters, state, shared_noise, executor.map if executor else map)
        gain = torch.tensor(compute_output_gains(normalizers), device=device)[cells.target, cells.location]
        members = convert_to_native(steps.add_(anchor[..., None]), cells.target, gain)
        return targets.ravel(), members.view(-1, len(horizons), LOCATION_COUNT, samples)


def _note_missing_inputs(signals: tuple[str, ...], available: np.ndarray) -> None:
    """Add notes for missing inputs, given the mask `available[signal, age, location]`."""
    if not available[: len(TARGETS), 0].any(axis=-1).all():
        add_note("The network's intervals are too narrow in rounds that lack a target's newest week.")
    for signal, cells in zip(signals, available, strict=True):
        if signal not in TARGETS and not cells.any():
            add_note(f"The network runs without {signal} in rounds that have no recent value of it.")
