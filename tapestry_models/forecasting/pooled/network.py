"""A small quantile network. It is trained with PyTorch and predicts with NumPy, which loads faster."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from tapestry_models.data.state import State
from tapestry_models.forecasting.pooled.examples import Examples
from tapestry_models.forecasting.pooled.features import FEATURE_GROUPS, Features
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.signals import LEVELS

BATCH_SIZE = 256
# Quantiles are a centre plus positive multiples of these: a spread and a tail on each side.
_UPPER_SCORES, _LOWER_SCORES = ndtri(LEVELS).clip(min=0), ndtri(LEVELS).clip(max=0)
QUANTILE_BASIS = np.array(
    [0.3 * _UPPER_SCORES, 0.3 * _LOWER_SCORES, 0.02 * _UPPER_SCORES**3, 0.02 * _LOWER_SCORES**3], np.float32
)


@dataclass(frozen=True)
class ShapeNetwork:
    """Several copies of a network with two hidden layers, whose quantiles are averaged."""

    excluded_groups: tuple[str, ...] = ()  # Of `FEATURE_GROUPS`.
    step_share: float = 1  # Of `Pooled.steps`.
    simulation_weight: float = 1  # Multiplies `Pooled.simulated_seasons`.

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(group for group in FEATURE_GROUPS if group not in self.excluded_groups)

    def fit(self, examples: Examples, spec: Pooled, rng: np.random.Generator) -> State:
        from tapestry_models.forecasting.network.device import use_single_thread
        from tapestry_models.forecasting.pooled.network_training import train_network

        size = (round(self.step_share * spec.steps), spec.copies, BATCH_SIZE)
        batches = examples.draw_rows(size, self.simulation_weight * spec.simulated_seasons, rng)
        with use_single_thread():
            return train_network(examples, self.groups, batches, QUANTILE_BASIS, rng)

    def predict(self, state: State, inputs: Features) -> np.ndarray:
        hidden = inputs.concatenate_groups(self.groups).reshape(inputs.anchor.size, -1)
        for layer in range(2):
            half = (hidden @ state[f"weight{layer}"] + state[f"bias{layer}"]) / 2
            hidden = half * (1 + np.tanh(half))  # SiLU.
        outputs = hidden @ state["weight2"] + state["bias2"]
        horizon_count = outputs.shape[-1] // (1 + len(QUANTILE_BASIS))
        spreads = np.log1p(np.exp(outputs[..., horizon_count:].clip(max=30))).mean(axis=0)  # Softplus.
        quantiles = outputs[..., :horizon_count].mean(axis=0).reshape(-1, 1) + (
            spreads.reshape(-1, len(QUANTILE_BASIS)) @ QUANTILE_BASIS
        )
        return quantiles.reshape(*inputs.anchor.shape, horizon_count, len(LEVELS))
