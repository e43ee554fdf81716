"""The learned nowcaster's features. Those of a round use only the reports known at that round."""

from typing import NamedTuple

import numpy as np

from tapestry_models.data.hierarchy import MIN_PEER_COUNT
from tapestry_models.data.statistics import compute_median
from tapestry_models.nowcasting.revisions import CORRECTED_AGES

OFFSET_EVENTS = 3  # Added before taking logs.
HALF_WEIGHT_EVENTS = 10  # A report of this size has half the weight of a large one.
RECORD_AGES, RECORD_HALF_LIFE_WEEKS = 6, 16
PEER_WEIGHT, PRIOR_WEIGHT = 0.7, 3  # Of the peers' mean in a location's record, and of the prior in theirs.
PRIOR_ABSOLUTE_REVISIONS = (0.04 * 0.5 ** np.arange(RECORD_AGES, dtype=np.float32))[:, None, None]
MAX_REVISION, MAX_ABSOLUTE_REVISION = 0.3, 0.7  # Limit the influence of one week on a record.
GROWTH_SD = 0.1  # Of a location's weekly log growth around that of its peers, without counting noise.
INTERCEPT = 0.3  # The size of the other features, so that one penalty suits all coefficients.


class Features(NamedTuple):
    """Arrays `[round, age, target, location]`, in logs. A *record* is the mean revision still to come."""

    intercept: np.ndarray
    record: np.ndarray
    absolute_record: np.ndarray
    robust_record: np.ndarray  # From signed square roots: near 0 if most reports are never revised.
    feed_record: np.ndarray  # The record over all targets, minus `record`.
    dip: np.ndarray  # How far the report lies below the previous week times the peers' growth.
    positive_dip: np.ndarray
    feed_dip: np.ndarray  # The mean dip over all targets: a late hospital lowers them all.


def compute_event_weights(events: np.ndarray) -> np.ndarray:
    return np.nan_to_num(events / (events + HALF_WEIGHT_EVENTS))


def compute_features(
    events: np.ndarray, logs: np.ndarray, revisions: np.ndarray, peers: np.ndarray
) -> Features:
    """`events`, `logs` and `revisions` are triangles `[round, age, target, location]` of one feed."""
    weights = compute_event_weights(events[:, 1 : RECORD_AGES + 1]) * np.isfinite(revisions[:, :RECORD_AGES])
    revisions, weight_sums = np.nan_to_num(revisions[:, :RECORD_AGES]), _sum_discounted(weights)

    def compute_mean(values: np.ndarray, prior: np.ndarray | float = 0.0) -> np.ndarray:
        return _shrink_mean(_sum_discounted(values * weights), weight_sums, peers, prior)

    sums = _sum_discounted(revisions.clip(-MAX_REVISION, MAX_REVISION) * weights)
    record = _sum_older_ages(_shrink_mean(sums, weight_sums, peers))
    feed_record = _sum_older_ages(
        _shrink_mean(sums.sum(axis=2, keepdims=True), weight_sums.sum(axis=2, keepdims=True), peers)
    )
    sizes = np.abs(revisions)
    absolute_record = _sum_older_ages(
        compute_mean(np.minimum(sizes, MAX_ABSOLUTE_REVISION), PRIOR_ABSOLUTE_REVISIONS)
    )[:, :CORRECTED_AGES]
    root_mean = compute_mean(np.sign(revisions) * np.sqrt(sizes))
    dip, feed_dip = _compute_dips(events, logs[:, :RECORD_AGES] + record, absolute_record, peers)
    return Features(
        np.broadcast_to(np.float32(INTERCEPT), dip.shape),
        record[:, :CORRECTED_AGES],
        absolute_record,
        _sum_older_ages(root_mean * np.abs(root_mean))[:, :CORRECTED_AGES],
        (feed_record - record)[:, :CORRECTED_AGES],
        dip,
        np.maximum(dip, 0),
        feed_dip,
    )


def _sum_discounted(values: np.ndarray) -> np.ndarray:
    """Return running sums over rounds, in which a round's weight halves every `RECORD_HALF_LIFE_WEEKS`."""
    sums = values.copy()
    for index in range(1, len(sums)):
        sums[index] += 0.5 ** (1 / RECORD_HALF_LIFE_WEEKS) * sums[index - 1]
    return sums


def _shrink_mean(
    sums: np.ndarray, weights: np.ndarray, peers: np.ndarray, prior: np.ndarray | float = 0.0
) -> np.ndarray:
    peer_sum, peer_weight = (values[..., peers].sum(axis=-1, keepdims=True) for values in (sums, weights))
    peer_mean = (peer_sum + PRIOR_WEIGHT * prior) / (peer_weight + PRIOR_WEIGHT)
    return (sums + PEER_WEIGHT * peer_mean) / (weights + PEER_WEIGHT)


def _sum_older_ages(values: np.ndarray) -> np.ndarray:
    return values[:, ::-1].cumsum(axis=1)[:, ::-1]


def _compute_dips(
    events: np.ndarray, corrected_logs: np.ndarray, absolute_record: np.ndarray, peers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each target's dip and the feed's, scaled by the size of revisions against that of noise."""
    previous = np.s_[:, 1 : CORRECTED_AGES + 1]
    growth = corrected_logs[:, :CORRECTED_AGES] - corrected_logs[previous]
    peer_growth = np.nan_to_num(compute_median(growth[..., peers], MIN_PEER_COUNT)).astype(np.float32)
    dip = np.nan_to_num(peer_growth[..., None] - growth).clip(-1, 1)
    variance = 2 / (events[previous] + OFFSET_EVENTS) + GROWTH_SD**2
    precision = np.where(np.isnan(growth), 0, 1 / variance)
    feed_precision = precision.sum(axis=2, keepdims=True)
    feed_dip = (dip * precision).sum(axis=2, keepdims=True) / (feed_precision + 1e-6)
    ratio, feed_ratio = ((absolute_record + 0.01) * np.sqrt(value) for value in (precision, feed_precision))
    return dip * ratio / (1 + ratio), feed_dip * feed_ratio / (1 + feed_ratio)
