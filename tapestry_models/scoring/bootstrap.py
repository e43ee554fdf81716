"""A paired block bootstrap of relative WIS.

Neighbouring rounds forecast the same weeks, so rounds are resampled in blocks. Every method scored on the
same tasks gets the same resamples, which pairs them by task.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.scoring.relative import (
    average_finite,
    compute_composite,
    compute_location_ratios,
    compute_relative_wis,
)
from tapestry_models.signals import HORIZONS

RESAMPLES = 1000
BLOCK_ROUNDS = len(HORIZONS)
MIN_ROUNDS = 2 * BLOCK_ROUNDS  # With fewer, the resamples are nearly all the same.
INTERVAL = (0.025, 0.975)
CHUNK_CELLS = 500_000  # Resampled sums that are held at once.


class PairedChange(NamedTuple):
    """The mean over seeds of a method's score over its control's, minus 1, with a 95% interval."""

    change: float
    low: float
    high: float
    seeds_better: int


def sum_by_round(task_scores: pd.DataFrame, column: str, domain: Domain = CDC) -> np.ndarray:
    """Sum `column` over horizons, as `[round, target, location]`."""
    rounds, references = pd.factorize(task_scores["reference_date"], sort=True)
    targets = pd.Categorical(task_scores["signal"], domain.target_names).codes
    locations = pd.Categorical(task_scores["location"], domain.location_keys).codes
    sums = np.zeros((len(references), len(domain.target_names), len(domain.location_keys)))
    np.add.at(sums, (rounds, targets, locations), task_scores[column].to_numpy(float))
    return sums


def resample_scores(task_scores: pd.DataFrame, domain: Domain = CDC) -> np.ndarray:
    """Return the composite of one backtest: first as observed, then in each resample.

    One signal's rows give its relative WIS. A signal or location that a resample misses is left out.
    """
    wis, ensemble_wis = (sum_by_round(task_scores, column, domain) for column in ("wis", "ensemble_wis"))
    return compute_composite(resample_relative_wis(wis, ensemble_wis, domain), domain)


def resample_relative_wis(wis: np.ndarray, ensemble_wis: np.ndarray, domain: Domain) -> np.ndarray:
    """Return relative WIS `[1 + resample, ...]` from sums `[round, ..., location]`."""
    chunks = np.array_split(_draw_round_counts(len(wis)), 1 + RESAMPLES * wis[0].size // CHUNK_CELLS)
    scores = [
        compute_relative_wis(np.tensordot(counts, wis, 1), np.tensordot(counts, ensemble_wis, 1), domain)
        for counts in chunks
    ]
    return _correct_resamples(np.concatenate(scores), ensemble_wis.any(axis=-1).sum(axis=0))


def resample_ratios(wis: np.ndarray, ensemble_wis: np.ndarray) -> np.ndarray:
    """Return the ratios `[1 + resample, ...]` of the totals of sums `[round, ...]`."""
    counts = _draw_round_counts(len(wis))
    ratios = compute_location_ratios(np.tensordot(counts, wis, 1), np.tensordot(counts, ensemble_wis, 1))
    return _correct_resamples(ratios, (ensemble_wis > 0).sum(axis=0))


def summarize_change(ratios: np.ndarray) -> PairedChange:
    """Summarize paired ratios `[seed, 1 + resample]`. The interval resamples the seeds as well."""
    return summarize_changes(ratios[..., None])[0]


def summarize_changes(ratios: np.ndarray) -> list[PairedChange]:
    """Return `summarize_change` of each group of `ratios[seed, 1 + resample, group]`. NaN is ignored."""
    seeds = np.random.default_rng(0).integers(len(ratios), size=(len(ratios), RESAMPLES))
    ordered = np.sort(ratios[seeds, 1 + np.arange(RESAMPLES)].mean(axis=0), axis=0)
    positions = np.outer(INTERVAL, np.maximum(np.isfinite(ordered).sum(axis=0) - 1, 0))
    below, above = (
        np.take_along_axis(ordered, step(positions).astype(int), 0) for step in (np.floor, np.ceil)
    )
    low, high = below + (above - below) * (positions % 1)
    observed = ratios[:, 0]
    columns = (observed.mean(axis=0) - 1, low - 1, high - 1, (observed < 1).sum(axis=0))
    return list(map(PairedChange, *(column.tolist() for column in columns), strict=True))


def _correct_resamples(scores: np.ndarray, round_counts: np.ndarray) -> np.ndarray:
    """Centre the resamples of `scores[1 + resample, ...]` on the observed value, and widen them.

    A season has few blocks, so plain percentiles cover only 75-90%. The exponent undoes the circular
    bootstrap's variance bias, 1 - 1 / blocks, and replaces the normal quantile by Student's t.
    """
    from scipy.special import ndtri, stdtrit  # Slow to import.

    block_counts = np.maximum(round_counts, MIN_ROUNDS) / BLOCK_ROUNDS
    exponent = stdtrit(block_counts, INTERVAL[1]) / ndtri(INTERVAL[1]) / np.sqrt(1 - 1 / block_counts)
    centre = average_finite(np.moveaxis(scores[1:], 0, -1), np.ones(1))
    scores[1:] = scores[0] * (scores[1:] / np.where(centre > 0, centre, 1)) ** exponent
    return scores


@cache
def _draw_round_counts(round_count: int) -> np.ndarray:
    """Return counts `[1 + resample, round]`, whose first row is all ones. Blocks wrap around."""
    block_count = -(-round_count // BLOCK_ROUNDS)
    starts = np.random.default_rng(round_count).integers(round_count, size=(RESAMPLES, block_count, 1))
    drawn = (starts + np.arange(BLOCK_ROUNDS)).reshape(RESAMPLES, -1)[:, :round_count] % round_count
    return np.vstack([np.ones(round_count), (drawn[..., None] == np.arange(round_count)).sum(axis=1)])
