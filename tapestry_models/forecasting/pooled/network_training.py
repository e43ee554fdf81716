"""Training of the quantile network. Its copies are trained together as one batched model."""

from itertools import pairwise

import numpy as np
import torch
from torch.nn.functional import silu, softplus

from tapestry_models.data.state import State
from tapestry_models.forecasting.pooled.examples import Examples
from tapestry_models.signals import LEVELS

HIDDEN_WIDTH, LEARNING_RATE = 128, 6e-3
WEIGHT_DECAY = {"weight0": 1.5, "weight1": 1.5, "weight2": 1.0}
# Training noise per feature group. It is larger for features shared by locations, which have few samples.
INPUT_NOISE_SD = {
    "local": 0.2,
    "regional": 0.3,
    "phase": 0.4,
    "history": 0.25,
    "season": 0.25,
    "quality": 0.15,
    "kind": 0.15,
    "holiday": 0.2,
}
NOISE_BATCHES = 32  # Each step takes a slice of one buffer of this many batches.


def train_network(
    examples: Examples,
    groups: tuple[str, ...],
    batches: np.ndarray,
    basis: np.ndarray,
    rng: np.random.Generator,
) -> State:
    """Train on the feature `groups` of the rows `batches[step, copy, row]`, with the quantile `basis`."""
    step_count, copy_count, batch_size = batches.shape
    features = torch.from_numpy(examples.inputs.concatenate_groups(groups))
    has_label = torch.from_numpy(np.isfinite(examples.labels))[..., None]
    labels, levels = torch.from_numpy(np.nan_to_num(examples.labels))[..., None], torch.tensor(LEVELS)
    weights = _initialize_weights(features.shape[1], labels.shape[1] * (1 + len(basis)), copy_count, rng)
    parameter_groups = [
        {"params": [weight], "weight_decay": WEIGHT_DECAY.get(name, 0)} for name, weight in weights.items()
    ]
    optimizer = torch.optim.AdamW(parameter_groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, step_count, pct_start=0.15)
    noise_sd = np.concatenate(
        [[INPUT_NOISE_SD[name]] * getattr(examples.inputs, name).shape[1] for name in groups]
    )
    noise = torch.tensor(noise_sd * rng.normal(size=(NOISE_BATCHES * batch_size, len(noise_sd)))).float()
    for rows in torch.from_numpy(batches):
        start = rng.integers(len(noise) - batch_size)
        batch = features.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        quantiles = _predict_quantiles(
            weights, batch.add_(noise[start : start + batch_size]), torch.from_numpy(basis)
        )
        # The pinball loss's gradient, written out, which saves differentiating it.
        gradient = ((quantiles.detach() > labels[rows]).float() - levels) * has_label[rows]
        optimizer.zero_grad()
        quantiles.backward(gradient / gradient[0].numel())
        optimizer.step()
        schedule.step()
    return {name: weight.detach().numpy() for name, weight in weights.items()}


def _initialize_weights(
    feature_count: int, output_count: int, copy_count: int, rng: np.random.Generator
) -> dict[str, torch.Tensor]:
    arrays = {}
    for layer, size in enumerate(pairwise((feature_count, HIDDEN_WIDTH, HIDDEN_WIDTH, output_count))):
        gain = 0.1 if layer == 2 else 0.6
        arrays[f"weight{layer}"] = rng.normal(0, gain / np.sqrt(size[0]), (copy_count, *size))
        arrays[f"bias{layer}"] = np.zeros((copy_count, 1, size[1]))
    return {
        name: torch.tensor(array, dtype=torch.float32, requires_grad=True) for name, array in arrays.items()
    }


def _predict_quantiles(
    weights: dict[str, torch.Tensor], features: torch.Tensor, basis: torch.Tensor
) -> torch.Tensor:
    """Return ordered quantiles `[copy, row, horizon, level]`."""
    hidden = silu(features @ weights["weight0"] + weights["bias0"])
    hidden = silu(hidden @ weights["weight1"] + weights["bias1"])
    outputs = hidden @ weights["weight2"] + weights["bias2"]
    horizon_count = outputs.shape[-1] // (1 + len(basis))
    spreads = softplus(outputs[..., horizon_count:].contiguous()).unflatten(-1, (horizon_count, -1))
    return outputs[..., :horizon_count, None] + spreads @ basis
