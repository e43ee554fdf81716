"""The dilated convolution encoder.

Activations are `[batch_member, channel, age × row]`. A shift in age is then a slice of the last axis, so each
kernel tap is one matrix product on a view, with no padding or concatenation.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from tapestry_models.data.panel import LOOKBACK
from tapestry_models.forecasting.network.layers import Linear, ParameterLayout, Weights
from tapestry_models.forecasting.network.shape import WIDTH

TAP_COUNT = 3  # A kernel's rows hold the newer, the same and the older week's channels, in that order.


class Convolution:
    """Three dilated convolution branches over the weeks of `[batch_member, row, series × field × age]`."""

    BRANCHES = ((1, 21), (2, 21), (4, 22))

    def __init__(self, layout: ParameterLayout, series_count: int) -> None:
        self.channels = 2 * series_count
        self.branches = [
            (
                dilation,
                Linear(layout, TAP_COUNT * self.channels, width),
                Linear(layout, TAP_COUNT * width, width),
            )
            for dilation, width in self.BRANCHES
        ]
        self.projection = Linear(layout, 2 * WIDTH, WIDTH)

    def __call__(self, parameters: Weights, x: Tensor) -> Tensor:
        batch_member_count, row_count, _ = x.shape
        inputs = x.mT.contiguous().view(batch_member_count, self.channels, -1)
        parts = []
        for dilation, *layers in self.branches:
            hidden = inputs
            for layer in layers:
                assert layer.bias is not None
                kernel, bias = parameters[layer.weight], parameters[layer.bias]
                hidden = silu(_Convolve.apply(hidden, kernel, bias, dilation * row_count))
            pooled = _build_pooling_matrix(x.device) @ hidden.view(-1, LOOKBACK, row_count)
            parts += pooled.unflatten(0, (batch_member_count, -1)).unbind(2)
        return self.projection(parameters, torch.cat(parts, dim=1).mT)


class _Convolve(torch.autograd.Function):
    """A zero-padded convolution whose taps are `shift` columns apart.

    The gradient is explicit because autograd would allocate and zero a full tensor for each slice.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, kernel: Tensor, bias: Tensor, shift: int) -> Tensor:
        context.save_for_backward(x, kernel)
        context.shift = shift
        newer, same, older = kernel.mT.chunk(TAP_COUNT, dim=2)
        return _add_outer_taps(torch.baddbmm(bias.mT, same, x), newer, older, x, shift)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        (gradient,), (x, kernel), shift = gradients, context.saved_tensors, context.shift
        x_gradient = None
        if context.needs_input_grad[0]:
            newer, same, older = kernel.chunk(TAP_COUNT, dim=1)
            x_gradient = _add_outer_taps(same @ gradient, older, newer, gradient, shift)
        tap_gradients = [
            x[..., :-shift] @ gradient[..., shift:].mT,
            x @ gradient.mT,
            x[..., shift:] @ gradient[..., :-shift].mT,
        ]
        return x_gradient, torch.cat(tap_gradients, dim=1), gradient.sum(-1)[:, None], None


def _add_outer_taps(output: Tensor, before: Tensor, after: Tensor, x: Tensor, shift: int) -> Tensor:
    """Add `before @ x[..., i - shift]` and `after @ x[..., i + shift]` to each `output[..., i]`, in place."""
    output[..., shift:].baddbmm_(before, x[..., :-shift])
    output[..., :-shift].baddbmm_(after, x[..., shift:])
    return output


@cache
def _build_pooling_matrix(device: torch.device) -> Tensor:
    """Return the weights `[2, age]` of the mean over all weeks and of the newest week."""
    return torch.stack([torch.full((LOOKBACK,), 1 / LOOKBACK), torch.eye(LOOKBACK)[0]]).to(device)
