"""The B2 network. A cell is one (location, target, horizon) of an episode."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, silu, softplus

from tapestry_models.forecasting.network.convolution import Convolution
from tapestry_models.forecasting.network.inputs import (
    BASE_FEATURE_COUNT,
    WINDOW_COLUMNS,
    NetworkInputs,
    count_features,
    count_windows,
)
from tapestry_models.forecasting.network.layers import (
    MLP,
    LayerNorm,
    Linear,
    ParameterLayout,
    Weights,
)
from tapestry_models.forecasting.network.shape import LOCATION_COUNT, NOISE_DIMENSIONS, WIDTH, Shape
from tapestry_models.forecasting.network.spatial import STATE_INDEPENDENT_MODES, build_sharing
from tapestry_models.places import PLACES, SCORED, US
from tapestry_models.signals import ADMISSIONS, TARGETS

SHARED_FEATURES = 4
DECODE_BLOCK_SIZE = {
    "cpu": 8192,
    "cuda": 2**20,
}  # Cells × members decoded per block; sized for the CPU cache.


class Cells(NamedTuple):
    """Tensors `[batch_member, episode, cell]`."""

    location: Tensor
    target: Tensor
    horizon: Tensor  # Weeks after the origin.


class NetworkModel:
    """The layers for one `Shape`, applied to any number of batch members."""

    def __init__(self, shape: Shape, device: str) -> None:
        architecture, layout = shape.architecture, ParameterLayout()
        self.shape, self.layout = shape, layout
        convolved, shared = architecture.encoder == "convolution", architecture.covariate_encoder == "shared"
        self.history = Convolution(layout, shape.history_count) if convolved else None
        self.covariate = MLP(layout, WINDOW_COLUMNS, 8, SHARED_FEATURES) if shared else None
        columns = WIDTH if convolved else WINDOW_COLUMNS * shape.history_count
        columns += count_features(shape) + SHARED_FEATURES * shape.covariate_count * shared
        self.context = MLP(layout, columns, WIDTH, WIDTH)
        self.coordinate_encoder = Linear(layout, 3, WIDTH, bias=False) if architecture.coordinates else None
        self.share = build_sharing(architecture.spatial, layout, device)
        self.target_encoder = (
            Convolution(layout, 1) if convolved else MLP(layout, WINDOW_COLUMNS, WIDTH, WIDTH)
        )
        self.embedding = Linear(layout, len(TARGETS), WIDTH, bias=False, sd=1)
        self.horizon = Linear(layout, 1, WIDTH)
        self.norm = LayerNorm(layout)
        self.scale, self.shift = (Linear(layout, NOISE_DIMENSIONS, WIDTH, sd=0.02) for _ in range(2))
        self.decoder = MLP(layout, WIDTH, WIDTH, 1, last_sd=0.01)

        coordinates = (
            torch.tensor([(location.latitude, location.longitude, 180) for location in PLACES])[SCORED] / 180
        )
        self.coordinates = torch.where(coordinates[:, :1].isnan(), 0, coordinates).to(device)
        self.location_one_hot = torch.eye(LOCATION_COUNT, device=device)
        self.target_one_hot = torch.eye(len(TARGETS), device=device)
        self.constant_row = torch.eye(NOISE_DIMENSIONS + 1, device=device)[:, -1:]

    def encode(self, parameters: Weights, inputs: NetworkInputs, cells: Cells) -> tuple[Tensor, Tensor]:
        """Return each cell's hidden state `[batch_member, episode, cell, width]` and its anchor."""
        batch_member_count, episode_count, _ = cells.location.shape
        first_row = LOCATION_COUNT * torch.arange(
            batch_member_count * episode_count, device=cells.location.device
        ).view(batch_member_count, episode_count, 1)
        row = first_row + cells.location
        context = self._encode_context(parameters, inputs, cells.location, first_row)
        windows = inputs.context.flatten(0, 2)[:, : WINDOW_COLUMNS * len(TARGETS)].unflatten(
            1, (-1, WINDOW_COLUMNS)
        )
        state = context.flatten(1, 2) + self.target_encoder(
            parameters, windows[row, cells.target].flatten(1, 2)
        )
        task = torch.cat(
            [_select_rows(self.target_one_hot, cells.target), cells.horizon[..., None] / 4], dim=-1
        )
        task_weights = torch.cat(
            [parameters[self.embedding.weight], self.horizon.get_augmented_weights(parameters)], dim=1
        )
        state = state.baddbmm(_append_constant(task).flatten(1, 2), task_weights)
        anchor = inputs.anchor.take(row * len(TARGETS) + cells.target)
        return self.norm(parameters, state).unflatten(1, (episode_count, -1)), anchor

    def decode(self, parameters: Weights, state: Tensor, noise: Tensor) -> Tensor:
        """Return offsets from the anchor `[batch_member, episode, cell, member]`.

        `noise` is `[batch_member, episode, cell or 1, member, noise]`.
        """
        noise = _append_constant(noise)
        scale, shift = (
            (noise.flatten(1, 3) @ matrix).unflatten(1, noise.shape[1:4])
            for matrix in self._get_modulation(parameters)
        )
        modulated = shift + scale * state[:, :, :, None]
        return self.decoder(parameters, modulated.flatten(1, 3)).view(modulated.shape[:-1])

    def decode_folded(
        self, parameters: Weights, state: Tensor, noise: Tensor, map_blocks: Callable = map
    ) -> Tensor:
        """A faster `decode` for many ensemble members, where all cells of an episode share the noise.

        The decoder's first layer is linear in the noise, so each cell and member needs a product over 17
        values instead of 64. Without gradients, `map_blocks` may decode the blocks of cells concurrently.
        """
        first, last = self.decoder.first, self.decoder.last
        assert first.bias is not None and last.bias is not None
        scale, shift = self._get_modulation(parameters)
        terms = torch.addcmul(shift[:, None], scale[:, None], state.flatten(1, 2)[:, :, None])
        terms = (terms.flatten(1, 2) @ parameters[first.weight]).view(terms.shape)
        terms = terms + self.constant_row * parameters[first.bias][:, None]
        terms = terms.mT.contiguous().view(-1, state.shape[2], WIDTH, NOISE_DIMENSIONS + 1)
        draws = _append_constant(noise).flatten(0, 2).mT.contiguous()
        outputs = parameters[last.weight].mT[:, None].expand(-1, state.shape[1], -1, -1).flatten(0, 1)

        block_size = max(DECODE_BLOCK_SIZE[state.device.type] // noise.shape[-2], 1)
        blocks = [
            (part, draw, output)
            for cells, draw, output in zip(terms, draws, outputs, strict=True)
            for part in cells.split(block_size)
        ]
        if terms.requires_grad:
            steps = torch.cat([_decode_block(*block) for block in blocks])
        else:  # Results allocated between the large temporaries would fragment each thread's heap.
            steps = terms.new_empty(len(terms) * state.shape[2], 1, noise.shape[-2])
            destinations = steps.split([len(block[0]) for block in blocks])
            list(map_blocks(_decode_block, *zip(*blocks, strict=True), destinations))
        return steps.view(*state.shape[:3], -1) + parameters[last.bias][..., None]

    def _encode_context(
        self, parameters: Weights, inputs: NetworkInputs, location: Tensor, first_row: Tensor
    ) -> Tensor:
        """Return the shared context `[batch_member, episode, cell, width]` of each cell's `location`."""
        rows, observed, cell_count = inputs.context, inputs.observed, location.shape[-1]
        coordinates = self.coordinates.expand(len(rows), 1, -1, -1)
        if self.shape.architecture.spatial in STATE_INDEPENDENT_MODES and cell_count < LOCATION_COUNT:
            # Encode only the rows that the sharing reads: one per cell, then the US.
            encoded = pad(location, (0, 1), value=US)
            rows = _select_rows(rows.flatten(0, 2), first_row + encoded)
            observed, coordinates = observed.gather(2, encoded), _select_rows(self.coordinates, encoded)
            receivers = self.location_one_hot[:cell_count, : cell_count + 1].expand(*location.shape, -1)
        else:
            # Select rows by one-hot matmul: unlike indexing, its gradient is deterministic on a GPU.
            receivers = _select_rows(self.location_one_hot, location)
        context = self.context(parameters, self._build_context_columns(parameters, rows.flatten(1, 2)))
        context = context.unflatten(1, rows.shape[1:3])
        if self.coordinate_encoder:
            context = context + self.coordinate_encoder(parameters, coordinates)
        return self.share(parameters, context, observed, receivers)

    def _get_modulation(self, parameters: Weights) -> tuple[Tensor, Tensor]:
        """Return the matrices that map the noise and a constant 1 to `1 + γ` and `β`."""
        return self.scale.get_augmented_weights(
            parameters
        ) + self.constant_row, self.shift.get_augmented_weights(parameters)

    def _build_context_columns(self, parameters: Weights, rows: Tensor) -> Tensor:
        if not (self.history or self.covariate):
            return rows
        histories, covariates, features = rows.tensor_split(
            [WINDOW_COLUMNS * self.shape.history_count, WINDOW_COLUMNS * count_windows(self.shape)], dim=-1
        )
        columns = [self.history(parameters, histories) if self.history else histories, features]
        if self.covariate:
            observed = (
                features[..., BASE_FEATURE_COUNT : BASE_FEATURE_COUNT + self.shape.covariate_count, None] > 0
            )
            columns.append(
                (
                    self.covariate(parameters, covariates.unflatten(-1, (-1, WINDOW_COLUMNS))) * observed
                ).flatten(2)
            )
        return torch.cat(columns, dim=-1)


@cache
def get_model(shape: Shape, device: str) -> NetworkModel:
    return NetworkModel(shape, device)


def convert_to_native(position: Tensor, target: Tensor, gain: Tensor) -> Tensor:
    """Convert `position[..., member]`, the anchor plus the decoded offset, to counts and shares."""
    counts = softplus(position).square().square() * gain[..., None]
    return torch.where(target[..., None] < len(ADMISSIONS), counts, position.sigmoid())


def _decode_block(terms: Tensor, draws: Tensor, output_weights: Tensor, out: Tensor | None = None) -> Tensor:
    """Return offsets `[cell, 1, member]` from `terms[cell, width, noise]` and `draws[noise, member]`."""
    hidden = silu(terms.flatten(0, 1) @ draws, inplace=not terms.requires_grad).view(len(terms), WIDTH, -1)
    return torch.bmm(output_weights.expand(len(terms), -1, -1), hidden, out=out)


def _append_constant(x: Tensor) -> Tensor:
    return pad(x, (0, 1), value=1)


def _select_rows(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index.flatten()).unflatten(0, index.shape)
