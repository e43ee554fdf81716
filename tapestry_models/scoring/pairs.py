"""Paired comparisons of any two models, on the tasks that both forecast."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tapestry_models.data.domain import Domain
from tapestry_models.places import US
from tapestry_models.scoring.bootstrap import (
    MIN_ROUNDS,
    PairedChange,
    resample_ratios,
    resample_relative_wis,
    summarize_changes,
)
from tapestry_models.scoring.relative import compute_composite
from tapestry_models.scoring.summary import COMPOSITE
from tapestry_models.scoring.task_arrays import get_round_range, to_task_array

type Scale = Literal["natural", "log"]
SCORE_BY_SCALE: dict[Scale, str] = {"natural": "wis", "log": "log_wis"}
CHUNK_LOCATIONS = 250  # Locations whose resamples are held at once.


class PairedComparison(NamedTuple):
    signal: str
    task_count: int
    first: float  # Relative WIS on the shared tasks, averaged over seeds.
    second: float
    change: PairedChange  # Of the first over the second. Its bounds are NaN with under `MIN_ROUNDS` rounds.
    location: str | None = None


class PairedScores:
    """The task scores of several models on `tasks`, with one table per seed of each.

    The model `None` is the reference of `tasks`. The log scale covers counts only.
    """

    def __init__(
        self,
        tasks: pd.DataFrame,
        scores: Mapping[str, Sequence[pd.DataFrame]],
        domain: Domain,
        scale: Scale = "natural",
    ) -> None:
        self._tasks, self._rounds, self._domain = tasks, get_round_range(tasks, domain), domain
        self._scale, column = scale, SCORE_BY_SCALE[scale]
        self._reference = self._to_array(tasks, f"ensemble_{column}")
        self._wis: dict[str | None, np.ndarray] = {  # [seed, target, location, round, horizon]
            model: np.array([self._to_array(table, column) for table in tables])
            for model, tables in scores.items()
        }
        self._wis[None] = self._reference[None]
        self._has_task = {model: np.isfinite(wis).all(axis=0) for model, wis in self._wis.items()}
        self._resamples: dict[tuple[str | None, int, int], np.ndarray] = {}
        self._groups: dict[tuple[str, ...], tuple[list[dict], np.ndarray]] = {(): ([{}], np.zeros(1))}

    def compare_models(
        self, first: str, second: str | None, selection: np.ndarray | bool = True
    ) -> list[PairedComparison]:
        """Return a comparison for each signal with shared tasks, then for their composite.

        Equally many seeds are paired in order. Otherwise the model with fewer is averaged over its seeds.
        `selection` is a mask `[target, location, round, horizon]`.
        """
        is_shared = self._has_task[first] & self._has_task[second] & selection
        if self._scale == "log" and self._domain.is_cdc:
            is_shared[:, US] = False
        if not is_shared.any():
            return []
        pair = (self._resample_targets(model, is_shared)[:, :, None] for model in (first, second))
        return self._summarize_pair(is_shared.sum(axis=(1, 3))[:, None], [None], *pair)

    def compare_locations(
        self, first: str, second: str | None, selection: np.ndarray | bool = True
    ) -> list[PairedComparison]:
        """Return `compare_models` within each location."""
        is_shared, comparisons = self._has_task[first] & self._has_task[second] & selection, []
        rounds, indices = is_shared.any(axis=(0, 1, 3)), np.flatnonzero(is_shared.any(axis=(0, 2, 3)))
        for start in range(0, len(indices), CHUNK_LOCATIONS):
            chunk = indices[start : start + CHUNK_LOCATIONS]
            mask = is_shared[:, chunk]
            reference = _sum_horizons(self._reference[:, chunk], mask, rounds)
            pair = (
                np.array([resample_ratios(_sum_horizons(wis, mask, rounds), reference) for wis in seeds])
                for seeds in (self._wis[first][:, :, chunk], self._wis[second][:, :, chunk])
            )
            keys = [self._domain.location_keys[index] for index in chunk]
            comparisons += self._summarize_pair(mask.sum(axis=-1), keys, *pair)
        return comparisons

    def compare_groups(self, first: str, second: str | None, by: Sequence[str] = ()) -> pd.DataFrame:
        """Return `compare_models` as a table, within each group of the columns `by` of the tasks."""
        compare = self.compare_locations if "location" in by else self.compare_models
        labels, codes = self._group_tasks(tuple(column for column in by if column != "location"))
        rows = [
            {**label, **comparison._asdict(), **comparison.change._asdict()}
            for code, label in enumerate(labels)
            for comparison in compare(first, second, codes == code)
        ]
        return pd.DataFrame(
            rows, columns=[*by, "signal", "task_count", "first", "second", *PairedChange._fields]
        )

    def _to_array(self, table: pd.DataFrame, column: str) -> np.ndarray:
        return to_task_array(table, [column], self._rounds, self._domain)[..., 0]

    def _group_tasks(self, columns: tuple[str, ...]) -> tuple[list[dict], np.ndarray]:
        """Return each group's values of `columns`, and the index of each task's group."""
        if columns not in self._groups:
            groups = self._tasks.groupby(list(columns), observed=True)
            labels = groups.size().index.to_frame().to_dict("records")
            self._groups[columns] = labels, self._to_array(self._tasks.assign(group=groups.ngroup()), "group")
        return self._groups[columns]

    def _resample_targets(self, model: str | None, is_shared: np.ndarray) -> np.ndarray:
        """Return relative WIS `[seed, 1 + resample, target]`. The targets share their resampled rounds."""
        rounds, by_target = is_shared.any(axis=(0, 1, 3)), {}
        for target in np.flatnonzero(is_shared.any(axis=(1, 2, 3))).tolist():
            mask = is_shared[target]
            key = (model, target, hash((rounds.tobytes(), mask.tobytes())))
            if key not in self._resamples:
                reference, *seeds = (
                    _sum_horizons(values, mask, rounds)
                    for values in (self._reference[target], *self._wis[model][:, target])
                )
                self._resamples[key] = np.array([self._resample_sums(wis, reference) for wis in seeds])
            by_target[target] = self._resamples[key]
        resamples = np.stack(list(by_target.values()), axis=-1)
        scores = np.full((*resamples.shape[:-1], len(is_shared)), np.nan)
        scores[..., list(by_target)] = resamples
        return scores

    def _resample_sums(self, wis: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Log scores are comparable between locations, so their sums `[round, location]` are pooled."""
        if self._scale == "log":
            return resample_ratios(wis.sum(axis=1), reference.sum(axis=1))
        return resample_relative_wis(wis, reference, self._domain)

    def _summarize_pair(
        self, task_counts: np.ndarray, locations: Sequence[str | None], *pair: np.ndarray
    ) -> list[PairedComparison]:
        """Take `task_counts[target, location, round]` and scores `[seed, 1 + resample, location, target]`."""
        totals, round_counts = task_counts.sum(axis=-1).T, (task_counts > 0).sum(axis=-1).T
        totals = np.column_stack([totals, totals.sum(axis=1)])
        round_counts = np.column_stack([round_counts, round_counts.max(axis=1)])
        cells, seed_count = np.nonzero(totals), max(map(len, pair))
        first, second = (
            scores if len(scores) == seed_count else scores.mean(axis=0, keepdims=True)
            for scores in (self._append_composite(scores)[:, :, *cells] for scores in pair)
        )
        signals = (*self._domain.target_names, COMPOSITE)
        return [
            PairedComparison(
                signals[signal],
                int(totals[location, signal]),
                first_score,
                second_score,
                change
                if round_counts[location, signal] >= MIN_ROUNDS
                else change._replace(low=np.nan, high=np.nan),
                locations[location],
            )
            for location, signal, change, first_score, second_score in zip(
                *cells,
                summarize_changes(first / np.where(second > 0, second, np.nan)),
                first[:, 0].mean(axis=0).tolist(),
                second[:, 0].mean(axis=0).tolist(),
                strict=True,
            )
        ]

    def _append_composite(self, scores: np.ndarray) -> np.ndarray:
        return np.concatenate([scores, compute_composite(scores, self._domain)[..., None]], axis=-1)


def _sum_horizons(values: np.ndarray, mask: np.ndarray, rounds: np.ndarray) -> np.ndarray:
    """Sum the masked `values[..., round, horizon]` of `rounds`, and reverse the remaining axes."""
    return np.where(mask, values, 0).sum(axis=-1).T[rounds]
