"""The stored backtests that a report shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.pages.labels import format_fold_title
from tapestry_models.data.folds import Fold
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.scoring.summary import COMPOSITE, summarize_scores


@dataclass(frozen=True)
class Backtest:
    """One recipe on one fold. Scores are means over seeds; forecasts and nowcasts are the first seed's."""

    name: str
    recipe: Recipe
    fold: Fold
    scores_by_seed: dict[int, Artifact]
    forecasts: Artifact
    nowcasts: Artifact | None
    season_grid: pd.DataFrame
    extra_targets: Artifact | None = None
    audits: Sequence[dict[str, Any]] = ()  # The up-to-date verdicts, as in `tapestry audit --json`.

    @property
    def fold_title(self) -> str:
        return format_fold_title(self.fold)

    @property
    def seeds(self) -> list[int]:
        return list(self.scores_by_seed)

    @property
    def notes(self) -> list[str]:
        return list(
            dict.fromkeys(note for scores in self.scores_by_seed.values() for note in scores.manifest.notes)
        )

    @cached_property
    def seed_scores(self) -> list[pd.DataFrame]:
        return [artifact.read_table() for artifact in self.scores_by_seed.values()]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Task scores averaged over seeds. Every summary statistic is linear in them."""
        values = [table.loc[:, "observed":].astype(float) for table in self.seed_scores]
        return self.seed_scores[0].assign(**(sum(values[1:], values[0]) / len(values)))

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summarize_scores(self.scores, domain=self.fold.domain).set_index("signal")

    @property
    def composite(self) -> float:
        return self.summary.loc[COMPOSITE, "relative_wis"]

    @property
    def uses_future_data(self) -> bool:
        return not self.recipe.realtime


class FoldResults(NamedTuple):
    fold: Fold
    tasks: pd.DataFrame
    has_ensemble: bool  # If not, scores are relative to the `baseline` recipe.
    vintages: pd.DataFrame
    backtests: list[Backtest]
    ensemble_extra_targets: Artifact | None = None
