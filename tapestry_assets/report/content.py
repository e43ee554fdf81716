"""Everything that the report shows for one fold."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tapestry_assets.pages.arrays import PackedArray, pack_array, select_fan_levels
from tapestry_assets.pages.labels import format_fold_title
from tapestry_assets.pages.rendering import encode_json
from tapestry_assets.report import series
from tapestry_assets.report.backtests import Backtest, FoldResults
from tapestry_assets.report.breakdowns import compute_breakdowns
from tapestry_assets.report.comparisons import build_comparisons
from tapestry_assets.report.extra_targets import compare_extra_targets
from tapestry_assets.report.leaderboard import ENSEMBLE, build_entries, build_leaderboard, score_hub_models
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_models.data.archive import Archive, to_round_indices
from tapestry_models.data.domain import Domain
from tapestry_models.forecasting.recipe_nowcasts import get_nowcast_source
from tapestry_models.nowcasting.evaluation import nowcast_table
from tapestry_models.nowcasting.revisions import get_newest_weeks
from tapestry_models.recipes.reporting import covers_signal
from tapestry_models.scoring.task_arrays import get_round_range, to_task_array

MAX_SERIES = 600  # Those with charts of their own. Each adds about 4 kB per backtest.
BASELINE_RECIPE = "baseline"


class FoldContent:
    """The fold's `backtests` in rank order, its `leaderboard`, and its charts' JSON `data`."""

    def __init__(self, home: Home, results: FoldResults) -> None:
        fold, tasks, domain = results.fold, results.tasks, results.fold.domain
        self.backtests = sorted(
            results.backtests, key=lambda backtest: (backtest.uses_future_data, backtest.composite)
        )
        self.reference = "the hub ensemble" if results.has_ensemble else f"the {BASELINE_RECIPE} recipe"
        self._rounds = rounds = get_round_range(tasks, domain)
        self._breakdowns = [
            compute_breakdowns(backtest.scores, rounds, domain) for backtest in self.backtests
        ]
        observed = to_task_array(tasks, ["observed"], rounds, domain).reshape(*domain.is_forecast.shape, -1)
        sizes = np.where(np.isfinite(observed).any(axis=-1), np.nansum(observed, axis=-1), -1)
        self._locations = _select_locations(sizes, self._breakdowns[0].by_location[:, :, -1, 0])
        self.omitted_location_count = int(np.delete(sizes >= 0, self._locations, axis=1).any(axis=0).sum())
        # The domain of the plotted arrays.
        self._domain = replace(domain, locations=tuple(domain.locations[index] for index in self._locations))
        self._archive = Archive.from_vintages(results.vintages, self._domain)

        submitted = queries.query_hub_forecasts(home, fold.season)
        hub_scores = score_hub_models(submitted, tasks, domain)
        entries = build_entries(self.backtests, hub_scores, domain)
        self.extra_targets = compare_extra_targets(home, results)
        self.leaderboard = build_leaderboard(entries, tasks, domain)
        reference_model = ENSEMBLE if results.has_ensemble else BASELINE_RECIPE
        compared = {reference_model: [tasks.assign(wis=tasks["ensemble_wis"])]}
        compared |= {backtest.name: backtest.seed_scores for backtest in self.backtests}
        for name in (entry.name for entry in entries if entry.group == "hub" and entry.name != ENSEMBLE):
            compared[f"{name} (hub)" if name in compared else name] = [hub_scores[name]]
        self.data: dict[str, Any] = {
            "name": fold.name,
            "title": format_fold_title(fold),
            "reference": self.reference,
            "rounds": list(map(domain.get_reference_date, rounds)),
            "weeks": list(map(domain.get_week_end, series.list_weeks(rounds, domain).tolist())),
            "locations": [
                {"key": location.key, "label": location.label} for location in self._domain.locations
            ],
            "scoredLocations": [np.flatnonzero(row >= 0) for row in sizes[:, self._locations]],
            "largestLocations": sizes[:, self._locations].argmax(axis=1),
            "final": series.pack_final_values(self._archive, rounds),
            "known": series.pack_known_values(self._archive, rounds),
            "ensemble": self._build_ensemble_data(submitted, hub_scores[ENSEMBLE], domain)
            if ENSEMBLE in hub_scores
            else None,
            "recipes": [self._build_recipe_data(rank) for rank in range(len(self.backtests))],
            "nowcasters": {},
            "comparisons": build_comparisons(tasks, compared, domain),
        }

    def add_detail(self, rank: int) -> int:
        """Add a backtest's forecasts, nowcasts and locations' scores to the data, and return their bytes."""
        backtest, recipe_data, domain = self.backtests[rank], self.data["recipes"][rank], self._domain
        added = {
            "fans": series.pack_quantiles(
                backtest.forecasts.read_table(), self._rounds, domain, select_fan_levels(domain)
            ),
            "locationScores": _pack_scores(self._breakdowns[rank].by_location[:, self._locations]),
        }
        recipe_data |= added
        if (key := recipe_data["nowcaster"]) not in self.data["nowcasters"]:
            added[key] = self.data["nowcasters"][key] = self._build_nowcast_data(backtest)
        return len(encode_json(added))

    def _build_ensemble_data(
        self, submitted: pd.DataFrame, scores: pd.DataFrame, domain: Domain
    ) -> dict[str, Any]:
        forecasts = submitted[submitted["model"].isin([hub.ensemble for hub in domain.hubs])]
        median = domain.levels[domain.find_nearest_level(0.5)]
        breakdowns = compute_breakdowns(scores, self._rounds, domain)
        return {
            "medians": series.pack_quantiles(forecasts, self._rounds, self._domain, [median]),
            "scores": _pack_scores(breakdowns.overall),
            "locationScores": _pack_scores(breakdowns.by_location[:, self._locations]),
        }

    def _build_recipe_data(self, rank: int) -> dict[str, Any]:
        backtest, signals = self.backtests[rank], self._domain.target_names
        source = get_nowcast_source(backtest.recipe)
        return {
            "name": backtest.name,
            "seed": backtest.seeds[0],
            "signals": list(backtest.summary.index[:-1]),
            # Recipes with identical nowcasts share one entry of `nowcasters`.
            "nowcaster": backtest.nowcasts.manifest.checksum if backtest.nowcasts else "",
            "nowcastMethod": source and source.label,
            "correctedSignals": [name for name in signals if source and covers_signal(source.signals, name)],
            "scores": _pack_scores(self._breakdowns[rank].overall),
            "locationTotals": _pack_scores(self._breakdowns[rank].by_location[:, self._locations, -1]),
        }

    def _build_nowcast_data(self, backtest: Backtest) -> dict[str, Any]:
        if backtest.nowcasts:
            nowcasts = backtest.nowcasts.read_table()
            nowcasts = nowcasts[
                np.isin(to_round_indices(nowcasts["reference_date"], self._domain), self._rounds)
            ]
        else:
            nowcasts = nowcast_table(get_newest_weeks, self._archive, self._rounds)
        return {
            "values": series.pack_nowcasts(nowcasts, self._rounds, self._domain),
            "errors": series.pack_nowcast_errors(nowcasts, self._domain),
        }


def _pack_scores(scores: np.ndarray) -> PackedArray:
    """Pack without rounding, so that the charts agree with the leaderboard in its last digit."""
    return pack_array(scores, round_below=0)


def _select_locations(sizes: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Return the indices of up to `MAX_SERIES` series' locations: the largest and the worst forecast.

    Both arguments are `[signal, location]`, and `sizes` is negative for a series with no task.
    """
    ranks = np.argsort(np.argsort([-sizes, -ratios], kind="stable")).min(axis=0)
    order = np.argsort(np.where(sizes >= 0, ranks, sizes.size).min(axis=0), kind="stable")
    return np.sort(order[: max(MAX_SERIES // len(sizes), 1)])
