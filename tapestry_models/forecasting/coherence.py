"""Make each parent's trajectories the aggregate of its children's."""

import numpy as np

from tapestry_models.data.domain import Domain
from tapestry_models.data.panel import Panel

RATIO_WEEKS = 8


def aggregate_children(draws: np.ndarray, panel: Panel, is_replaced: np.ndarray | bool = True) -> None:
    """Replace each parent in `draws[sample, target, horizon, location]` where `is_replaced`, in place.

    Counts are summed, and other units are averaged by population. A parent that reports more or less than
    its children's aggregate keeps that ratio. Children with no value in `panel` are left out.
    """
    domain = panel.domain
    families, is_replaced = _list_families(domain), np.broadcast_to(is_replaced, draws.shape[1:])
    for index, target in enumerate(domain.targets):
        history = panel[target.name]
        has_data = np.isfinite(history).any(axis=0)
        for parent, all_children in families:
            if not len(children := all_children[has_data[all_children]]):
                continue
            weights = np.ones(len(children)) if target.is_count else _get_shares(domain.populations[children])
            ratio = _estimate_ratio(history[:, parent], history[:, children] @ weights)
            aggregate = (draws[:, index][..., children] * (ratio * weights)).sum(axis=-1)
            np.copyto(draws[:, index, :, parent], aggregate, where=is_replaced[index, :, parent])


def find_derivable_parents(is_missing: np.ndarray, panel: Panel) -> np.ndarray:
    """Return the tasks of `is_missing[target, horizon, location]` that aggregate only tasks that are not."""
    if not panel.domain.sums_children:
        return np.zeros_like(is_missing)
    values = np.where(is_missing, np.nan, 0)[None]
    aggregate_children(values, panel, is_missing)
    return is_missing & np.isfinite(values[0])


def _list_families(domain: Domain) -> list[tuple[int, np.ndarray]]:
    """Return each parent with its children, and before its own parent."""
    parents = domain.parent_indices
    depths, ancestors = np.zeros(len(parents), int), parents
    while (ancestors >= 0).any():
        depths += ancestors >= 0
        ancestors = np.where(ancestors >= 0, parents[ancestors], -1)
    order = sorted(set(parents[parents >= 0]), key=lambda parent: -depths[parent])
    return [(parent, np.flatnonzero(parents == parent)) for parent in order]


def _get_shares(populations: np.ndarray) -> np.ndarray:
    weights = populations if (populations > 0).all() else np.ones(len(populations))
    return weights / weights.sum()


def _estimate_ratio(parent: np.ndarray, aggregate: np.ndarray) -> float:
    """Return the ratio of two weekly series over the last `RATIO_WEEKS` weeks that both have, or else 1."""
    weeks = np.flatnonzero(np.isfinite(parent) & (aggregate > 0))[-RATIO_WEEKS:]
    return float(parent[weeks].sum(dtype=float) / aggregate[weeks].sum()) if len(weeks) else 1.0
