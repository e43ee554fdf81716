"""The fair CRPS loss and its per-cell weights."""

import numpy as np
import torch
from torch import Tensor

from tapestry_models.forecasting.network.shape import LOCATION_COUNT
from tapestry_models.places import US
from tapestry_models.signals import ADMISSIONS, ED_WEIGHT, TARGETS, US_WEIGHT

MAX_PAIRWISE_MEMBERS = 8
TARGET_WEIGHTS = np.array([1 if target in ADMISSIONS else ED_WEIGHT for target in TARGETS])


def compute_fair_crps(members: Tensor, label: Tensor) -> Tensor:
    """Return the fair CRPS of `members[..., member]`, which is unbiased for two or more members."""
    count = members.shape[-1]
    error = (members - label[..., None]).abs().mean(-1)
    return error - _sum_pairwise_distances(members) / (2 * count * (count - 1))


def _sum_pairwise_distances(members: Tensor) -> Tensor:
    """Sum the absolute differences of all ordered pairs. Sorting is faster for many members."""
    count = members.shape[-1]
    if count <= MAX_PAIRWISE_MEMBERS:
        return (members[..., :, None] - members[..., None, :]).abs().sum((-2, -1))
    below = torch.arange(1, count, device=members.device)  # The number of members below each gap.
    return (members.sort().values.diff() * (2 * below * (count - below))).sum(-1)


def compute_cell_weights(labelled: np.ndarray, season: np.ndarray) -> np.ndarray:
    """Return weights `[episode, target, horizon, location]` that sum to 1, or zeros if there is no label.

    `season[episode, horizon]` is each label's season index. Cells are averaged within a location, then over
    the locations, targets and seasons that have labels.
    """
    by_season = []
    for season_index in np.unique(season):
        cells = labelled & (season == season_index)[:, None, :, None]
        counts = cells.sum(axis=(0, 2))  # [target, location]
        is_us = np.arange(LOCATION_COUNT) == US
        states = _normalize_weights((counts > 0) & ~is_us)
        locations = _normalize_weights((1 - US_WEIGHT) * states + US_WEIGHT * ((counts > 0) & is_us))
        targets = _normalize_weights(TARGET_WEIGHTS * counts.any(axis=1))
        by_season.append(cells * (targets[:, None] * locations / np.maximum(counts, 1))[:, None])
    weights = sum(by_season, np.zeros(labelled.shape))
    return weights / (weights.sum() or 1)


def _normalize_weights(weights: np.ndarray) -> np.ndarray:
    total = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(total > 0, total, 1)
