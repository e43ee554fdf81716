"""Device-resident episodes of all batch members, and minibatch sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tapestry_models.forecasting.network.episodes import DataSplit, LabelledEpisodes
from tapestry_models.forecasting.network.inputs import InputBuilder, NetworkInputs, compute_output_gains
from tapestry_models.forecasting.network.layers import Weights
from tapestry_models.forecasting.network.loss import compute_fair_crps
from tapestry_models.forecasting.network.model import Cells, NetworkModel, convert_to_native
from tapestry_models.forecasting.network.shape import LOCATION_COUNT, NOISE_DIMENSIONS, Shape
from tapestry_models.recipes.network import Sampling

BATCH_SIZE = 8


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """The data split and seed of one training run: an inner fit or a refit."""

    split: DataSplit
    seed: int


class BatchMember(NamedTuple):
    """One component network of a run. Not an ensemble member, which is one draw of the noise."""

    run: TrainingRun
    component: int


class Batch(NamedTuple):
    """Tensors with leading axes `[batch_member, episode]`, followed by `[cell]` except in `row`."""

    row: Tensor  # The episode's index in `BatchLoader.inputs`.
    location: Tensor
    target: Tensor
    horizon: Tensor
    label: Tensor
    weight: Tensor
    gain: Tensor
    noise: Tensor

    def split(self, episode_count: int) -> list[Batch]:
        return [
            Batch(*parts)
            for parts in zip(*(tensor.split(episode_count, dim=1) for tensor in self), strict=True)
        ]


class _MemberTables(NamedTuple):
    """Per-member lookup tables. Episodes are padded to a common count with zero-weight ones."""

    first_row: Tensor  # [batch_member]
    episodes: Tensor  # [batch_member]
    label: Tensor  # [batch_member, episode, cell]
    weight: Tensor
    location: Tensor  # [batch_member, 1, cell]
    target: Tensor
    horizon: Tensor
    gain: Tensor
    scale: Tensor


class BatchLoader:
    """Loads training or validation episodes. Components of one run share its input windows."""

    def __init__(
        self, batch_members: Sequence[BatchMember], shape: Shape, validation: bool, device: str
    ) -> None:
        runs = list(dict.fromkeys(batch_member.run for batch_member in batch_members))
        episodes = {run: _get_episodes(run, validation) for run in runs}
        self.device, self.validation = device, validation
        self.padded_length = max(len(episode_set.origins) for episode_set in episodes.values())
        self.padded_length += 0 if validation else -self.padded_length % BATCH_SIZE
        self.first_rows = {run: index * self.padded_length for index, run in enumerate(runs)}
        self.sources = {
            run: (
                episode_set,
                InputBuilder(shape, run.split.normalizers, episode_set.origins, device),
                np.random.default_rng([run.seed, validation, run.split.validation is None]),
            )
            for run, episode_set in episodes.items()
        }
        first = self._draw_inputs(runs[0])
        self.inputs = NetworkInputs(
            *(tensor.new_zeros(len(runs) * self.padded_length, *tensor.shape[1:]) for tensor in first)
        )
        for run in runs:
            self._store_inputs(run, first if run is runs[0] else self._draw_inputs(run))
        tables = [
            self._build_tables(batch_member, episodes[batch_member.run], shape)
            for batch_member in batch_members
        ]
        self.tables = _MemberTables(*(torch.stack(column).to(device) for column in zip(*tables, strict=True)))

    def keep_members(self, indices: Sequence[int]) -> None:
        self.tables = _MemberTables(*(tensor[indices] for tensor in self.tables))

    def redraw(self, batch_members: Sequence[BatchMember]) -> None:
        """Resample the reporting errors and masks of the runs of `batch_members`."""
        for run in dict.fromkeys(batch_member.run for batch_member in batch_members):
            if self.sources[run][0].is_stochastic:
                self._store_inputs(run, self._draw_inputs(run))

    def sample(self, sampling: Sampling, generators: Sequence[torch.Generator]) -> Batch:
        """Return every episode once, in random order, with sampled cells and noise."""
        tables, batch_member_count, cells = self.tables, len(generators), sampling.cells or 1
        uniform = torch.empty(batch_member_count, self.padded_length, 1 + cells, device=self.device)
        noise = torch.empty(
            batch_member_count,
            self.padded_length,
            cells,
            sampling.members,
            NOISE_DIMENSIONS,
            device=self.device,
        )
        for member_uniform, member_noise, generator in zip(uniform, noise, generators, strict=True):
            member_uniform.uniform_(generator=generator)
            member_noise.normal_(generator=generator)

        position, count = torch.arange(self.padded_length, device=self.device), tables.episodes[:, None]
        order = (uniform[..., 0] + 2 * (position >= count)).argsort(dim=1, stable=True)
        shuffled = torch.arange(batch_member_count, device=self.device)[:, None], order
        weight = tables.weight[shuffled]
        if sampling.cells is None:
            cell = torch.arange(weight.shape[-1], device=self.device).expand(weight.shape)
        else:
            cell, weight = draw_cells(weight, uniform[..., 1:])
        if not self.validation:  # Rescale so that each minibatch's loss estimates the total loss.
            weight = (
                weight
                * (count / (count - position // BATCH_SIZE * BATCH_SIZE).clamp(1, BATCH_SIZE))[..., None]
            )

        def gather_cells(table: Tensor) -> Tensor:
            return table.expand(-1, self.padded_length, -1).gather(2, cell)

        row = tables.first_row[:, None] + order
        location, target, horizon = map(gather_cells, (tables.location, tables.target, tables.horizon))
        label, gain, scale = map(gather_cells, (tables.label[shuffled], tables.gain, tables.scale))
        return Batch(row, location, target, horizon, label, weight / scale, gain, noise)

    def compute_loss(self, model: NetworkModel, parameters: Weights, batch: Batch) -> Tensor:
        """Return each batch member's weighted fair CRPS."""
        rows = batch.row.flatten()
        inputs = NetworkInputs(
            *(tensor.index_select(0, rows).unflatten(0, batch.row.shape) for tensor in self.inputs)
        )
        state, anchor = model.encode(parameters, inputs, Cells(batch.location, batch.target, batch.horizon))
        decode = model.decode_folded if batch.noise.shape[2] == 1 else model.decode
        members = convert_to_native(
            anchor[..., None] + decode(parameters, state, batch.noise), batch.target, batch.gain
        )
        return (compute_fair_crps(members, batch.label) * batch.weight).sum((1, 2))

    def _draw_inputs(self, run: TrainingRun) -> NetworkInputs:
        episodes, build_inputs, rng = self.sources[run]
        return build_inputs(episodes.draw(rng))

    def _store_inputs(self, run: TrainingRun, inputs: NetworkInputs) -> None:
        for stored, drawn in zip(self.inputs, inputs, strict=True):
            stored.narrow(0, self.first_rows[run], len(drawn)).copy_(drawn)

    def _build_tables(
        self, batch_member: BatchMember, episodes: LabelledEpisodes, shape: Shape
    ) -> _MemberTables:
        targets, split, count = (
            shape.components[batch_member.component],
            batch_member.run.split,
            len(episodes.origins),
        )
        cells = build_cell_grid(targets, episodes.horizons)
        label, weight = (
            pad(torch.from_numpy(array[:, targets]).flatten(1), (0, 0, 0, self.padded_length - count))
            for array in (episodes.labels, episodes.weights)
        )
        gain, scale = (
            torch.from_numpy(array)[cells.target, cells.location]
            for array in (compute_output_gains(split.normalizers), split.scales)
        )
        first_row = torch.tensor(self.first_rows[batch_member.run])
        return _MemberTables(first_row, torch.tensor(count), label, weight, *cells, gain, scale)


def build_cell_grid(targets: Sequence[int], horizons: Sequence[int]) -> Cells:
    """Return all cells `[1, cell]`, ordered by target, horizon and location."""
    cells = torch.cartesian_prod(torch.tensor(targets), torch.tensor(horizons), torch.arange(LOCATION_COUNT))
    target, horizon, location = cells.T[:, None].contiguous()
    return Cells(location, target, horizon.float())


def draw_cells(weight: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """Draw a stratified sample of cells in proportion to `weight[..., cell]`; return indices and weights."""
    cumulative, count = weight.cumsum(-1), uniform.shape[-1]
    stratum_weight = cumulative[..., -1:] / count
    points = (torch.arange(1, count + 1, device=weight.device) - uniform) * stratum_weight
    cell = torch.searchsorted(cumulative, points).clamp(max=weight.shape[-1] - 1)
    return cell, stratum_weight * (weight.gather(-1, cell) > 0)  # Rounding can select a zero-weight cell.


def _get_episodes(run: TrainingRun, validation: bool) -> LabelledEpisodes:
    episodes = run.split.validation if validation else run.split.training
    assert episodes is not None
    return episodes
