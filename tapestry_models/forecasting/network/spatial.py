"""The eight modes of sharing context between locations.

Each takes `context[batch_member, episode, location, width]`, `observed[batch_member, episode, location]` and
one-hot `receivers[batch_member, episode, cell, location]`, and returns each cell's updated context.
The last location is the US.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from tapestry_models.data.geography import compute_distances_km
from tapestry_models.forecasting.network.layers import MLP, LayerNorm, Linear, ParameterLayout, Weights
from tapestry_models.forecasting.network.shape import LOCATION_COUNT, WIDTH
from tapestry_models.places import POPULATIONS, STATES

DECAY_KM = 750
NEIGHBORS = 4
HEADS = 4
STATE_INDEPENDENT_MODES = ("none", "broadcast")  # These read only a cell's own location and the US.

Sharing = Callable[[Weights, Tensor, Tensor, Tensor], Tensor]


def build_sharing(mode: str, layout: ParameterLayout, device: str) -> Sharing:
    if mode == "none":
        return lambda parameters, context, observed, receivers: receivers @ context
    if mode == "attention":
        return AttentionSharing(layout)
    if mode in ("neighbors", "distance", "gravity"):
        return GeographicSharing(mode, layout, device)
    return NationalSharing(mode, layout)


def compute_affinities(mode: str) -> np.ndarray:
    """Return weights `[receiver, sender]` between distinct states. The US row and column are 0."""
    distances_km = compute_distances_km()[STATES, STATES].copy()
    np.fill_diagonal(distances_km, np.inf)
    weights = np.zeros((LOCATION_COUNT, LOCATION_COUNT), np.float32)
    if mode == "neighbors":
        weights[STATES, STATES] = distances_km.argsort(axis=1).argsort(axis=1) < NEIGHBORS
    else:
        population_weight = np.sqrt(POPULATIONS[STATES]) if mode == "gravity" else 1
        weights[STATES, STATES] = np.exp(-distances_km / DECAY_KM) * population_weight
    return weights


class GeographicSharing:
    def __init__(self, mode: str, layout: ParameterLayout, device: str) -> None:
        self.affinities = torch.tensor(compute_affinities(mode), device=device)
        self.message = Linear(layout, WIDTH, WIDTH, bias=False)
        self.gate = Linear(layout, 2 * WIDTH, WIDTH) if mode == "gravity" else None

    def __call__(self, parameters: Weights, context: Tensor, observed: Tensor, receivers: Tensor) -> Tensor:
        sender_weights = receivers @ self.affinities * observed[:, :, None]
        sender_weights /= sender_weights.sum(-1, keepdim=True).clamp(min=1e-12)
        own_context, message = receivers @ context, self.message(parameters, sender_weights @ context)
        if self.gate:
            message = message * self.gate(parameters, torch.cat([own_context, message], dim=-1)).sigmoid()
        return own_context + message


class NationalSharing:
    """Sharing modes that use the US context and, except `broadcast`, the mean over states."""

    def __init__(self, mode: str, layout: ParameterLayout) -> None:
        self.reads_states = mode != "broadcast"
        self.message = Linear(layout, WIDTH * (1 + self.reads_states), WIDTH, bias=mode == "pooled")
        self.gate = Linear(layout, 3 * WIDTH, WIDTH) if mode == "gated" else None

    def __call__(self, parameters: Weights, context: Tensor, observed: Tensor, receivers: Tensor) -> Tensor:
        national_context = context[:, :, -1:] * observed[:, :, -1:, None]
        if self.reads_states:
            sender_weights = observed[:, :, None, STATES]
            states = (
                sender_weights / sender_weights.sum(-1, keepdim=True).clamp(min=1) @ context[:, :, STATES]
            )
            national_context = torch.cat([states, national_context], dim=-1)
        own_context, message = receivers @ context, self.message(parameters, national_context)
        if self.gate:
            expanded = national_context.expand(-1, -1, own_context.shape[2], -1)
            message = message * self.gate(parameters, torch.cat([own_context, expanded], dim=-1)).sigmoid()
        return own_context + message


class AttentionSharing:
    """One pre-norm transformer block over the locations."""

    def __init__(self, layout: ParameterLayout) -> None:
        self.norms = LayerNorm(layout), LayerNorm(layout)
        self.project = Linear(layout, WIDTH, 3 * WIDTH)
        self.merge = Linear(layout, WIDTH, WIDTH)
        self.mlp = MLP(layout, WIDTH, 2 * WIDTH, WIDTH)

    def __call__(self, parameters: Weights, context: Tensor, observed: Tensor, receivers: Tensor) -> Tensor:
        rows = context.flatten(1, 2)
        projected = self.project(parameters, self.norms[0](parameters, rows)).view(
            -1, LOCATION_COUNT, 3, HEADS, WIDTH // HEADS
        )
        attention_mask = (observed.reshape(-1, 1, 1, LOCATION_COUNT) - 1) * 1e4
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value, attention_mask)
        rows = rows + self.merge(parameters, attended.transpose(1, 2).reshape(rows.shape))
        return receivers @ (rows + self.mlp(parameters, self.norms[1](parameters, rows))).view(context.shape)
