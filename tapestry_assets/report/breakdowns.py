"""Relative WIS, its components and coverage by round and horizon, overall and for each location."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tapestry_models.data.domain import Domain
from tapestry_models.scoring.relative import compute_location_ratios, compute_relative_wis
from tapestry_models.scoring.task_arrays import to_task_array
from tapestry_models.scoring.tasks import INTERVALS
from tapestry_models.scoring.wis import WisComponents

RELATIVE_COLUMNS = ("wis", *WisComponents._fields)
COVERAGE_COLUMNS = tuple(f"covered_{percent}" for percent in INTERVALS)
METRICS = (*RELATIVE_COLUMNS, *COVERAGE_COLUMNS)


class Breakdowns(NamedTuple):
    """The group axis holds each round, then each horizon, then the season. The last axis is `METRICS`."""

    overall: np.ndarray  # [signal, group, metric]
    by_location: np.ndarray  # [signal, location, group, metric]


def compute_breakdowns(scores: pd.DataFrame, rounds: range, domain: Domain) -> Breakdowns:
    """Relative WIS is linear in WIS, so its components add up to the leaderboard's measure."""
    values = to_task_array(scores, ["ensemble_wis", *METRICS], rounds, domain)
    sums, counts = (
        _sum_groups(np.nan_to_num(values)),
        _sum_groups(np.isfinite(values[..., -len(INTERVALS) :])),
    )
    reference, wis, covered = np.split(sums, [1, 1 + len(RELATIVE_COLUMNS)], axis=-1)
    with np.errstate(invalid="ignore"):
        overall = [
            compute_relative_wis(np.moveaxis(wis, 1, -1), np.moveaxis(reference, 1, -1), domain),
            covered.sum(axis=1) / counts.sum(axis=1),
        ]
        by_location = [compute_location_ratios(wis, reference), covered / counts]
    return Breakdowns(np.concatenate(overall, axis=-1), np.concatenate(by_location, axis=-1))


def _sum_groups(values: np.ndarray) -> np.ndarray:
    by_round = values.sum(axis=3)
    return np.concatenate([by_round, values.sum(axis=2), by_round.sum(axis=2, keepdims=True)], axis=2)
