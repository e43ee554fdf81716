"""Adam with gradient clipping per batch member."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tapestry_models.forecasting.network.layers import ParameterLayout, Weights
from tapestry_models.forecasting.network.loader import Batch

LEARNING_RATE = 0.001
BETAS = (0.9, 0.999)
EPSILON = 1e-8
MAX_GRADIENT_NORM = 5.0


class Optimizer:
    """Updates `flat[batch_member, parameter]` and `average`, its exponential moving average.

    `torch.optim` is not used because importing it takes over a second.
    """

    _cuda_graph: tuple[torch.cuda.CUDAGraph, Batch] | None

    def __init__(
        self,
        layout: ParameterLayout,
        flat: Tensor,
        loss: Callable[[Weights, Batch], Tensor],
        averaging: float,
    ) -> None:
        self.layout, self.loss, self.averaging = layout, loss, averaging
        self.decays = flat.new_tensor([*BETAS, averaging])
        self.decay_powers = flat.new_ones(3)  # Each decay rate raised to the step count, for bias correction.
        self._set_state(flat, flat.clone(), torch.zeros_like(flat), torch.zeros_like(flat))

    def keep_members(self, indices: Sequence[int]) -> None:
        self._set_state(
            self.flat[indices], self.average[indices], self.first_moment[indices], self.second_moment[indices]
        )

    def step(self, batch: Batch) -> None:
        """Apply one update.

        On a GPU it replays a captured CUDA graph, as kernel launches dominate the cost.
        """
        if self._cuda_graph:
            graph, buffers = self._cuda_graph
            for buffer, tensor in zip(buffers, batch, strict=True):
                buffer.copy_(tensor)
            graph.replay()
            return
        self._update(batch)
        if self.flat.is_cuda:
            graph, buffers = torch.cuda.CUDAGraph(), Batch(*(tensor.clone() for tensor in batch))
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._update(buffers)
            self._cuda_graph = graph, buffers

    def _set_state(self, flat: Tensor, average: Tensor, first_moment: Tensor, second_moment: Tensor) -> None:
        self.flat, self.average, self.first_moment, self.second_moment = (
            flat,
            average,
            first_moment,
            second_moment,
        )
        self.weights = [view.detach().requires_grad_() for view in self.layout.split_parameters(flat)]
        self._cuda_graph = None

    def _update(self, batch: Batch) -> None:
        gradients = torch.autograd.grad(self.loss(self.weights, batch).sum(), self.weights)
        gradient = torch.cat([part.flatten(1) for part in gradients], dim=1)
        gradient *= (MAX_GRADIENT_NORM / (gradient.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
        first_correction, second_correction, average_correction = 1 - self.decay_powers.mul_(self.decays)
        self.first_moment.lerp_(gradient, 1 - BETAS[0])
        self.second_moment.lerp_(gradient.square_(), 1 - BETAS[1])
        divisor = (self.second_moment / second_correction).sqrt_().add_(EPSILON).mul_(first_correction)
        self.flat.addcdiv_(self.first_moment, divisor, value=-LEARNING_RATE)
        self.average.lerp_(self.flat, (1 - self.averaging) / average_correction)
