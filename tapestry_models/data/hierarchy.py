"""The parents and peers of a domain's locations."""

import numpy as np

from tapestry_models.data.domain import Domain

MIN_PEER_COUNT = 5  # For a median over peers.


class Hierarchy:
    """Location indices, among those with `has_data[location]`. A peer is scored and has no child."""

    def __init__(self, domain: Domain, has_data: np.ndarray) -> None:
        children = np.flatnonzero(has_data & (domain.parent_indices >= 0))
        self.children = children[np.argsort(domain.parent_indices[children], kind="stable")]
        self.parents, self._starts, counts = np.unique(
            domain.parent_indices[self.children], return_index=True, return_counts=True
        )
        self.peers = np.setdiff1d(np.flatnonzero(has_data & domain.is_scored), self.parents)
        # Each child's share of its parent's population; equal shares where that is unknown.
        shares = domain.populations[self.children] / domain.populations[self.parents].repeat(counts)
        self.shares = np.where(np.isnan(shares), 1 / counts.repeat(counts), shares)

    def sum_children(self, values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """Return `[..., parent]` from `values[..., location]` and `weights[child]`."""
        return np.add.reduceat(values[..., self.children] * weights, self._starts, axis=-1)
