"""Batched layers. The first axis of every tensor is the batch member: one independent network.

A layer stores only its indices in a `ParameterLayout`, and is called with the weights of all batch members.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm, silu

from tapestry_models.forecasting.network.shape import WIDTH

Weights = Sequence[Tensor]


class ParameterLayout:
    """The shapes and initializers of one network's matrices, concatenated in a flat parameter vector."""

    def __init__(self) -> None:
        self.shapes: list[tuple[int, int]] = []
        self._initializers: list[tuple[float, float, float]] = []

    def add(self, rows: int, columns: int, *, value: float = 0, bound: float = 0, sd: float = 0) -> int:
        """Register a matrix and return its index.

        It is initialized to `value` plus normal noise if `sd` is set, otherwise uniform noise within `bound`.
        """
        self.shapes.append((rows, columns))
        self._initializers.append((value, bound, sd))
        return len(self.shapes) - 1

    @property
    def size(self) -> int:
        return sum(map(prod, self.shapes))

    def initialize_parameters(self, rng: np.random.Generator) -> np.ndarray:
        parts = [
            value + (rng.normal(0, sd, prod(shape)) if sd else rng.uniform(-bound, bound, prod(shape)))
            for shape, (value, bound, sd) in zip(self.shapes, self._initializers, strict=True)
        ]
        return np.concatenate(parts, dtype=np.float32)

    def split_parameters(self, flat: Tensor) -> list[Tensor]:
        """Split `flat[batch_member, parameter]` into matrix views `[batch_member, row, column]`."""
        parts = flat.split([prod(shape) for shape in self.shapes], dim=1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self.shapes, strict=True)]


class Linear:
    """A linear layer with PyTorch's default initialization, or normal weights and zero bias given `sd`."""

    def __init__(
        self, layout: ParameterLayout, input_size: int, output_size: int, bias: bool = True, sd: float = 0
    ) -> None:
        bound = 0 if sd else input_size**-0.5
        self.weight = layout.add(input_size, output_size, bound=bound, sd=sd)
        self.bias = layout.add(1, output_size, bound=bound) if bias else None

    def __call__(self, parameters: Weights, x: Tensor) -> Tensor:
        if x.dim() > 3:
            return self(parameters, x.flatten(1, -2)).unflatten(1, x.shape[1:-1])
        if self.bias is None:
            return torch.bmm(x, parameters[self.weight])
        if parameters[self.weight].shape[-1] == 1:  # BLAS is several times slower for a single output.
            return (x * parameters[self.weight].mT).sum(-1, keepdim=True) + parameters[self.bias]
        return torch.baddbmm(parameters[self.bias], x, parameters[self.weight])

    def get_augmented_weights(self, parameters: Weights) -> Tensor:
        """Return the weights with the bias as a last row, for inputs whose last column is 1."""
        assert self.bias is not None
        return torch.cat([parameters[self.weight], parameters[self.bias]], dim=1)


class MLP:
    def __init__(
        self, layout: ParameterLayout, input_size: int, hidden_size: int, output_size: int, last_sd: float = 0
    ) -> None:
        self.first = Linear(layout, input_size, hidden_size)
        self.last = Linear(layout, hidden_size, output_size, sd=last_sd)

    def __call__(self, parameters: Weights, x: Tensor) -> Tensor:
        return self.last(parameters, silu(self.first(parameters, x)))


class LayerNorm:
    def __init__(self, layout: ParameterLayout) -> None:
        self.gain = layout.add(1, WIDTH, value=1)
        self.bias = layout.add(1, WIDTH)

    def __call__(self, parameters: Weights, x: Tensor) -> Tensor:
        """Normalize `x[batch_member, row, width]` over its last axis."""
        return torch.addcmul(parameters[self.bias], layer_norm(x, (WIDTH,)), parameters[self.gain])
