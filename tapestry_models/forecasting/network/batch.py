"""Batched fitting: early stopping on validation weeks, then a refit on all weeks."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.forecasting.network.cpu import open_thread_pool, use_cpu_kernels
from tapestry_models.forecasting.network.device import get_device, use_device
from tapestry_models.forecasting.network.early_stopping import RefitResult, search_and_refit
from tapestry_models.forecasting.network.episodes import build_split
from tapestry_models.forecasting.network.loader import BATCH_SIZE, BatchMember, TrainingRun
from tapestry_models.forecasting.network.shape import Shape
from tapestry_models.forecasting.network.state import NetworkState, note_missing_signals
from tapestry_models.notes import collect_notes
from tapestry_models.recipes.network import Network
from tapestry_models.signals import TARGETS

FitRequest = tuple[Network, Training, int]
MAX_BATCH_MEMBERS = {
    "cpu": 12,
    "cuda": 192,
}  # Larger batches exceed the CPU cache or the GPU memory.
SIMD_WIDTH = 32  # Values per CPU vector operation. A remainder takes a scalar path that rounds differently.


def get_batch_key(spec: Network, device: str) -> Hashable | None:
    """Return a key shared by specs that can train in one batch, or None if `spec` must train alone.

    On a CPU, each batch member must fill whole SIMD vectors. Convolutions and all-cell losses are no faster
    in a batch there.
    """
    samplings = spec.fitting.training, spec.fitting.validation
    fills_vectors = all(
        sampling.cells and sampling.cells * sampling.members % SIMD_WIDTH == 0 for sampling in samplings
    )
    if device == "cpu" and not (fills_vectors and spec.architecture.encoder == "mlp"):
        return None
    shape = Shape.from_architecture(spec.architecture, spec.architecture.covariate_signals)
    return shape, spec.fitting.model_copy(update={"masking": 0.0}), spec.reconstruction > 0


def fit_many(
    jobs: Sequence[FitRequest], device: str | None = None, notes: Sequence[list[str]] | None = None
) -> list[State]:
    """Fit each job and return its state. If `notes` is given, job `i` appends its notes to `notes[i]`.

    Components of equal shape train in one batch. On a CPU, each result is bitwise independent of the other
    jobs.
    """
    fits = [_NetworkFit(*job, notes[index] if notes else None) for index, job in enumerate(jobs)]
    with use_device(device or get_device()), open_thread_pool() as executor, use_cpu_kernels():
        return _fit_batches(fits, executor)


class _NetworkFit:
    def __init__(self, spec: Network, training: Training, seed: int, notes: list[str] | None) -> None:
        self.spec, self.training, self.seed, self.notes = spec, training, seed, notes
        self.covariates = [
            signal for signal in spec.architecture.covariate_signals if training.panel.has(signal)
        ]
        self.shape = Shape.from_architecture(spec.architecture, self.covariates)

    def build_run(self, inner: bool) -> TrainingRun:
        with self._capture_notes():
            signals = (*TARGETS, *self.covariates)
            return TrainingRun(build_split(self.spec, self.training, signals, self.seed, inner), self.seed)

    def build_batch_members(self) -> dict[BatchMember, BatchMember]:
        """Map refit to inner batch members, for each component with training and validation labels."""
        if not self.training.seasons:
            return {}
        inner = self.build_run(inner=True)
        episode_sets = [episodes for episodes in (inner.split.training, inner.split.validation) if episodes]
        components = [
            component
            for component, targets in enumerate(self.shape.components)
            if all(episodes.weights[:, targets].any() for episodes in episode_sets)
        ]
        if not components:
            return {}
        refit_run = self.build_run(inner=False)
        return {BatchMember(refit_run, component): BatchMember(inner, component) for component in components}

    def build_state(self, refit_results: dict[BatchMember, RefitResult]) -> State:
        fitted = None
        if refit_results:
            split = next(iter(refit_results)).run.split
            components = [batch_member.component for batch_member in refit_results]
            trained = np.isin(range(len(TARGETS)), [self.shape.components[index] for index in components])
            fitted = NetworkState(
                np.stack([result.weights for result in refit_results.values()]),
                np.array(components),
                np.array([result.epochs for result in refit_results.values()]),
                trained & split.training.weights.any(axis=(0, 2, 3)),
                np.isin(self.spec.architecture.covariate_signals, self.covariates),
                *split.normalizers,
            )
        with self._capture_notes():
            note_missing_signals(self.spec, fitted)
        return fitted._asdict() if fitted else {}

    @contextmanager
    def _capture_notes(self) -> Iterator[None]:
        if self.notes is None:
            yield
            return
        with collect_notes() as captured:
            yield
        self.notes.extend(text for text in captured if text not in self.notes)


def _fit_batches(fits: Sequence[_NetworkFit], executor: Executor | None) -> list[State]:
    members_by_fit, device = {fit: fit.build_batch_members() for fit in fits}, get_device()
    groups = defaultdict(list)
    for fit, batch_members in members_by_fit.items():
        batch_key = get_batch_key(fit.spec, device) or fit
        for pair in batch_members.items():
            groups[batch_key, fit.shape, *map(_get_epoch_shape, pair)].append((fit, pair))
    results: dict[BatchMember, RefitResult] = {}
    for group in groups.values():
        shape, fitting = group[0][0].shape, group[0][0].spec.fitting
        batch_size = max(MAX_BATCH_MEMBERS[device] // (1 if fitting.training.cells else 16), 1)
        for start in range(0, len(group), batch_size):
            inner = dict(pair for _, pair in group[start : start + batch_size])
            results |= search_and_refit(inner, shape, fitting, device, executor)
    return [
        fit.build_state({batch_member: results[batch_member] for batch_member in members_by_fit[fit]})
        for fit in fits
    ]


def _get_epoch_shape(batch_member: BatchMember) -> Hashable:
    """Return the epoch dimensions. Members with equal ones draw the same random numbers batched as alone."""
    training, validation = batch_member.run.split.training, batch_member.run.split.validation
    return training.horizons, -(-len(training.origins) // BATCH_SIZE), validation and len(validation.origins)
