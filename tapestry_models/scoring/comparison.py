"""Rankings and main effects for one grid of configurations on one fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tapestry_models.scoring.bootstrap import PairedChange, summarize_change


class Configuration(NamedTuple):
    """A configuration's level on each axis."""

    model: str
    treatment: str
    protocol: str


class RankedConfiguration(NamedTuple):
    cell: Configuration
    rank: int
    composite: float
    seed_sd: float | None
    control: Configuration
    change: PairedChange | None  # None for the control itself, or if the control lacks a seed.


class MainEffect(NamedTuple):
    """The effect of `level` relative to `reference`, averaged over `pairs` settings of the other axes."""

    axis: str
    level: str
    reference: str
    pairs: int
    change: PairedChange


@dataclass(frozen=True)
class ComparisonGrid:
    """`scores` maps each planned cell, in design order, to its resampled composites by finished seed."""

    scores: Mapping[Configuration, Mapping[int, np.ndarray]]
    seeds: Sequence[int]

    @cached_property
    def complete(self) -> dict[Configuration, np.ndarray]:
        """Scores `[seed, 1 + resample]` of the cells that have every seed. Only these are compared."""
        complete_scores = {
            cell: scores for cell, scores in self.scores.items() if set(self.seeds) <= set(scores)
        }
        return {
            cell: np.array([scores[seed] for seed in self.seeds]) for cell, scores in complete_scores.items()
        }

    @cached_property
    def axes(self) -> dict[str, list[str]]:
        """The levels of each axis that varies."""
        levels = {
            axis: list(dict.fromkeys(getattr(cell, axis) for cell in self.scores))
            for axis in Configuration._fields
        }
        return {axis: names for axis, names in levels.items() if len(names) > 1}

    def get_control(self, cell: Configuration) -> Configuration:
        """Return `cell` with the first level of the first varying axis of treatment, model and protocol."""
        axis = next((axis for axis in ("treatment", "model", "protocol") if axis in self.axes), None)
        return cell._replace(**{axis: self.axes[axis][0]}) if axis else cell

    def rank_configurations(self) -> list[RankedConfiguration]:
        """Return the complete cells in order of increasing mean composite score."""
        order = sorted(self.complete, key=lambda cell: self.complete[cell][:, 0].mean())
        return [self._summarize_configuration(cell, rank) for rank, cell in enumerate(order, 1)]

    def compute_main_effects(self) -> list[MainEffect]:
        effects = []
        for axis, (reference, *levels) in self.axes.items():
            for level in levels:
                cells = [cell for cell in self.complete if getattr(cell, axis) == level]
                pairs = [(cell, cell._replace(**{axis: reference})) for cell in cells]
                if ratios := [
                    self.complete[treated] / self.complete[control]
                    for treated, control in pairs
                    if control in self.complete
                ]:
                    change = summarize_change(np.mean(ratios, axis=0))
                    effects.append(MainEffect(axis, level, reference, len(ratios), change))
        return effects

    def _summarize_configuration(self, cell: Configuration, rank: int) -> RankedConfiguration:
        scores, control = self.complete[cell], self.get_control(cell)
        comparable = control != cell and control in self.complete
        change = summarize_change(scores / self.complete[control]) if comparable else None
        seed_sd = float(scores[:, 0].std(ddof=1)) if len(scores) > 1 else None
        return RankedConfiguration(cell, rank, float(scores[:, 0].mean()), seed_sd, control, change)
