"""Trajectories for a forecast that consists of quantiles.

Between and beyond its levels, a quantile function is taken to be linear in the normal score.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tapestry_models.data.domain import Domain, Target
from tapestry_models.data.panel import Panel
from tapestry_models.forecasting.coherence import aggregate_children

PATHOGEN_SHARE = 0.6  # The error correlation of two targets of one pathogen.


class Dependence(NamedTuple):
    """The shares of a target's error variance."""

    common_share: float = 0.35  # Of the persistent part: the correlation of two locations.
    persistent_share: float = 1.0  # A random walk over the horizons. The rest is independent noise.


def draw_from_quantiles(
    quantiles: np.ndarray,
    panel: Panel,
    sample_count: int,
    rng: np.random.Generator,
    dependence: Mapping[str, Dependence] | None = None,
) -> np.ndarray:
    """Return trajectories `[sample, target, horizon, location]` with the marginals `quantiles[..., level]`.

    Their ranks follow a Gaussian random walk over the horizons. A parent's are those of its children's sum.
    """
    from scipy.interpolate import make_interp_spline

    domain = panel.domain
    scores = ndtri((np.arange(sample_count) + 0.5) / sample_count)
    weights = make_interp_spline(ndtri(domain.levels), np.eye(len(domain.levels)), k=1)(scores)
    ordered = np.maximum(np.einsum("thlq,sq->thls", np.sort(quantiles), weights), 0).astype(np.float32)
    draws = np.moveaxis(
        _arrange_by_rank(ordered, _draw_random_walks(domain, dependence or {}, sample_count, rng)), -1, 0
    )
    parents, aggregates = np.setdiff1d(domain.parent_indices, -1), draws.copy()
    aggregate_children(aggregates, panel)
    parent_draws = _arrange_by_rank(ordered[:, :, parents], np.moveaxis(aggregates[..., parents], 0, -1))
    draws[..., parents] = np.moveaxis(parent_draws, -1, 0)
    return np.ascontiguousarray(draws)


def _arrange_by_rank(ordered: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return `ordered`, permuted on its last axis to have the ranks of `scores`."""
    arranged = np.empty_like(ordered)
    np.put_along_axis(arranged, scores.argsort(axis=-1), ordered, axis=-1)
    return arranged


def _draw_random_walks(
    domain: Domain, dependence: Mapping[str, Dependence], sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `[target, horizon, location, sample]`. A series has its own stream, whichever others exist."""
    entropy, shape = int(rng.integers(2**63)), (len(domain.horizons), sample_count)

    def draw_steps(*names: str) -> np.ndarray:
        stream = np.random.default_rng([entropy, int.from_bytes("\n".join(names).encode())])
        return stream.standard_normal(shape, np.float32)

    def draw_locations(*names: str) -> np.ndarray:
        return np.stack([draw_steps(*names, key) for key in domain.location_keys], axis=1)

    def draw_target(target: Target) -> np.ndarray:
        common_share, persistent_share = dependence.get(target.name, Dependence())
        steps = sum(
            (share * common_share) ** 0.5 * draw_steps(*names)[:, None]
            + (share * (1 - common_share)) ** 0.5 * draw_locations(*names)
            for share, names in (
                (PATHOGEN_SHARE, ("pathogen", target.pathogen or target.name)),
                (1 - PATHOGEN_SHARE, ("target", target.name)),
            )
        )
        step_counts = np.arange(1, len(domain.horizons) + 1, dtype=np.float32)[:, None, None]
        walks = np.cumsum(steps, axis=0) * (persistent_share / step_counts) ** 0.5
        return walks + (1 - persistent_share) ** 0.5 * draw_locations("noise", target.name)

    return np.stack([draw_target(target) for target in domain.targets])
