"""The location axis of a series: its peers, neighbours and total. Every operation is linear in its length."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.data.geography import compute_positions_km
from tapestry_models.data.rates import POPULATION_100K
from tapestry_models.forecasting.pooled.gaps import divide_or_nan
from tapestry_models.places import US

NEIGHBOUR_KM, NEIGHBOUR_COUNT = 500, 16


@dataclass(frozen=True)
class Layout:
    """Arrays `[location, ...]`."""

    sizes: np.ndarray  # Proportional to the events behind one unit of rate.
    positions: np.ndarray  # In km; NaN where unknown.
    families: np.ndarray  # A label shared by siblings and their parent, or by one place's groups; else -1.
    is_peer: np.ndarray  # It is scored and has no child.
    total: int | None = None  # The index of the location that is the sum of the peers.

    def __len__(self) -> int:
        return len(self.sizes)

    def select(self, indices: np.ndarray) -> Layout:
        return Layout(
            *(field[indices] for field in (self.sizes, self.positions, self.families, self.is_peer))
        )

    @cached_property
    def is_total(self) -> np.ndarray:
        return np.arange(len(self)) == self.total

    def compute_total(self, values: np.ndarray) -> np.ndarray:
        """Return `[..., 1]`: the values of the total, or else the peers' mean."""
        return self.average_peers(values) if self.total is None else values[..., [self.total]]

    def average_peers(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted mean `[..., 1]` of the peers that have a value."""
        return _average_locations(values, np.where(self.is_peer, np.sqrt(self.sizes), np.float32(1e-3))[None])

    def average_neighbours(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted mean of each location's neighbours, or the peers' where none has a value."""
        means = _average_locations(values.reshape(-1, len(self)), self._neighbour_weights)
        means = means.reshape(values.shape)
        return np.where(np.isnan(means), self.average_peers(values), means)

    @cached_property
    def _neighbour_weights(self) -> csr_array:
        """Weights `[destination, source]` of the nearest locations, or of the family's largest members."""
        sources = np.tile(np.arange(len(self))[:, None], NEIGHBOUR_COUNT + 1)
        proximity = np.ones(sources.shape)
        order = np.lexsort([-self.sizes, self.families])
        first, stop = (
            np.searchsorted(self.families[order], self.families, side) for side in ("left", "right")
        )
        ranks = first[:, None] + np.arange(NEIGHBOUR_COUNT + 1)
        is_relative = (ranks < stop[:, None]) & (self.families >= 0)[:, None]
        sources[is_relative] = order[ranks[is_relative]]
        if len(located := np.flatnonzero(np.isfinite(self.positions[:, 0]))):
            distances, nearest = KDTree(self.positions[located]).query(
                self.positions[located], NEIGHBOUR_COUNT + 1
            )
            sources[located] = located[np.minimum(nearest, len(located) - 1)]
            proximity[located] = np.exp(-distances / NEIGHBOUR_KM)
        destinations = np.indices(sources.shape)[0]
        weights = (proximity * np.sqrt(self.sizes)[sources] * (sources != destinations)).astype(np.float32)
        return csr_array((weights.ravel(), (destinations.ravel(), sources.ravel())), (len(self), len(self)))


def build_layout(domain: Domain, locations: np.ndarray, sizes: np.ndarray) -> Layout:
    """Return the layout of the indices `locations`. The domain's other locations do not affect it."""
    parents = domain.parent_indices[locations]
    is_parent = np.isin(locations, parents)
    families = np.where(is_parent, locations, parents)
    if domain.group_columns:
        codes = np.unique([domain.locations[index].code for index in locations], return_inverse=True)[1]
        families = np.where(families >= 0, families, len(domain.locations) + codes)
    positions = compute_positions_km(domain.coordinates[locations])
    return Layout(sizes, positions, families, domain.is_scored[locations] & ~is_parent)


def _average_locations(values: np.ndarray, weights: np.ndarray | csr_array) -> np.ndarray:
    """Return weighted means over the locations that have a value."""
    is_reported = np.isfinite(values)
    return divide_or_nan(
        np.where(is_reported, values, 0) @ weights.T, is_reported.astype(np.float32) @ weights.T
    )


CDC_LAYOUT = replace(build_layout(CDC, np.arange(len(CDC.locations)), POPULATION_100K), total=US)
