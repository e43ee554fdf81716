"""Forecasts from a fitted recipe. Backtests, sweeps, audits and live rounds all use this module."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from tapestry_models.data.archive import Archive
from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import Fold
from tapestry_models.data.views import View, build_view, count_stand_ins
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.baseline import fill_with_baseline
from tapestry_models.forecasting.coherence import aggregate_children, find_derivable_parents
from tapestry_models.forecasting.coverage import select_reported_rows
from tapestry_models.forecasting.interface import (
    Prediction,
    Predictor,
    State,
    build_forecaster,
    get_import_path,
)
from tapestry_models.forecasting.trajectories import draw_from_quantiles
from tapestry_models.notes import add_note
from tapestry_models.recipes.external import Plugin
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.signals import ADMISSIONS
from tapestry_models.weeks import get_season_weeks

FLU_MAX_POPULATION_SHARE, FLU_MAX_ED_SHARE = 0.005, 0.25  # FluSight's plausibility bounds, inclusive.
MANY_SERIES = 500  # Beyond it, the number of samples falls in proportion, to `MIN_SAMPLES`.
MIN_SAMPLES = 256


@lru_cache(maxsize=8)
def compute_ceiling(domain: Domain) -> np.ndarray:
    """Return the largest value `[target, 1, location]` that the hubs accept."""
    bounds: dict[str, np.ndarray | float] = {target.name: target.upper_bound for target in domain.targets}
    if domain.is_cdc:
        bounds |= dict.fromkeys(ADMISSIONS, domain.populations - 1) | {
            "flu_admissions": np.floor(FLU_MAX_POPULATION_SHARE * domain.populations),
            "flu_ed": FLU_MAX_ED_SHARE,
        }
    exact = np.array([np.broadcast_to(bound, len(domain.locations)) for bound in bounds.values()])[:, None, :]
    ceiling = exact.astype(np.float32)
    may_round_up = (ceiling > 2**24) | (ceiling > exact)
    return np.where(may_round_up, np.nextafter(ceiling, np.float32(0)), ceiling)


CEILING = compute_ceiling(CDC)


@dataclass
class RoundPrediction:
    """A recipe's finite, in-range forecast of every target, horizon and location of one round."""

    quantiles: np.ndarray  # [target, horizon, location, level]
    is_fallback: np.ndarray  # [target, horizon, location]: the forecast is not the recipe's own.
    create_draws: Callable[[], np.ndarray]  # A backtest needs none, and deriving them from quantiles is slow.

    @cached_property
    def draws(self) -> np.ndarray:
        """Trajectories `[sample, target, horizon, location]`."""
        return self.create_draws()

    @property
    def fallback_mask(self) -> np.ndarray:
        """A mask `[target, location]` of the series in which no horizon is the recipe's own."""
        return self.is_fallback.all(axis=1)


@dataclass
class FittedRecipe:
    """A recipe with the states of its forecaster and nowcaster, ready to forecast from one archive."""

    recipe: Recipe
    seed: int
    forecaster_state: State
    nowcaster_state: State | None = None
    # Given a round's index, returns the context in which the recipe's own code runs for that round.
    isolate_round: Callable[[int], AbstractContextManager] = nullcontext
    create_predictor: Callable[[], Predictor] | None = None  # The default is `build_forecaster`.
    map_rounds: Callable[[Callable, Iterable[int]], Iterable] = map  # A command's is concurrent.

    @cached_property
    def forecaster(self) -> Predictor:
        """The instance that serves every round. A plug-in is built anew for each."""
        return self._create_predictor()

    def build_view(self, archive: Archive, round_: int) -> View:
        return build_view(archive, round_, self.recipe.protocol)

    def draw_trajectories(self, view: View) -> np.ndarray:
        """Return finite, in-range trajectories `[sample, target, horizon, location]`."""
        prediction = self.predict_round(view)
        self.note_coverage(view, prediction)
        return prediction.draws

    def note_coverage(self, view: View, prediction: RoundPrediction) -> None:
        """Add the notes on the tasks of one round that are not the recipe's own."""
        _build_recipe_table(
            self.recipe, view.domain, [view.round], [prediction.quantiles], [prediction.is_fallback]
        )

    def predict_round(self, view: View) -> RoundPrediction:
        rng, domain = np.random.default_rng([self.seed, view.round]), view.domain
        with self.isolate_round(view.round):
            if isinstance(self.recipe.forecaster, Plugin):
                forecaster, state = self._create_predictor(), deepcopy(self.forecaster_state)
            else:
                forecaster, state = self.forecaster, self.forecaster_state
            mixture = self._build_input_mixture(view, rng)
            outputs = [(forecaster.predict(state, inputs, count, rng), count) for inputs, count in mixture]
        if len(outputs) == 1 and isinstance(output := outputs[0][0], Prediction):
            prediction = self._complete_quantiles(output, view, rng)
        else:
            draws = np.concatenate([self._convert_to_draws(*output, view, rng) for output in outputs])
            prediction = _complete_draws(draws, view, rng)
        is_requested = np.isin(domain.target_names, self.recipe.select_targets(domain))
        prediction.is_fallback |= ~(is_requested[:, None] & domain.is_forecast)[:, None]
        return prediction

    def _count_samples(self, view: View) -> int:
        """Return `recipe.samples`, or fewer if the round has data for very many series."""
        reported = (np.isfinite(view.panel[name]).any(axis=0).sum() for name in view.domain.target_names)
        series_count = int(sum(reported))
        if series_count <= MANY_SERIES:
            return self.recipe.samples
        add_note(
            f"With over {MANY_SERIES} series, a round draws fewer trajectories than the recipe's `samples`."
        )
        return max(self.recipe.samples * MANY_SERIES // series_count, min(self.recipe.samples, MIN_SAMPLES))

    def _create_predictor(self) -> Predictor:
        return self.create_predictor() if self.create_predictor else build_forecaster(self.recipe.forecaster)

    def _build_input_mixture(self, view: View, rng: np.random.Generator) -> list[tuple[View, int]]:
        """Return the input views, each with the number of samples to draw from it."""
        samples, correction = self._count_samples(view), self.recipe.correction
        if correction is None:
            return [(view, samples)]
        from tapestry_models.nowcasting.interface import correct_view

        corrected = correct_view(correction, self.nowcaster_state or {}, view, rng)
        sample_groups = np.array_split(np.arange(round(samples * correction.share)), len(corrected))
        counts = [len(group) for group in sample_groups]
        mixture = [(view, samples - sum(counts)), *zip(corrected, counts, strict=True)]
        return [(inputs, count) for inputs, count in mixture if count]

    def _convert_to_draws(
        self, output: np.ndarray | Prediction, samples: int, view: View, rng: np.random.Generator
    ) -> np.ndarray:
        if isinstance(output, Prediction):
            return _derive_draws(output, view, samples, rng)
        draws, expected_shape = np.asarray(output, np.float32), (samples, *view.domain.draw_shape)
        if draws.shape != expected_shape:
            raise TapestryError(
                f"{get_import_path(self.recipe.forecaster)} returned shape {draws.shape}; "
                f"[sample, target, horizon, location] must be {expected_shape}."
            )
        return draws

    def _complete_quantiles(
        self, output: Prediction, view: View, rng: np.random.Generator
    ) -> RoundPrediction:
        """Clip the quantiles. A missing parent aggregates its children; the rest get the baseline."""
        samples, ceiling = self._count_samples(view), compute_ceiling(view.domain)
        is_missing = ~np.isfinite(output.quantiles).all(axis=-1)
        (baseline_rng,) = rng.spawn(1)  # So that a missing series does not change the others' trajectories.
        # Stored forecasts are scored as they were submitted, even if they are implausibly large.
        quantiles = np.clip(output.quantiles, 0, None if self.recipe.is_partial else ceiling[..., None])
        if (quantiles != output.quantiles)[~is_missing].any():
            add_note("Some quantiles were negative or above the hub's bounds, and are clipped.")
        baseline = np.where(is_missing, np.float32("nan"), np.zeros((samples, 1, 1, 1), np.float32))
        if is_missing.any():
            quantiles[is_missing] = _complete_draws(baseline, view, baseline_rng, False).quantiles[is_missing]
        completed, is_derived = (
            output._replace(quantiles=quantiles),
            find_derivable_parents(is_missing, view.panel),
        )
        prediction = RoundPrediction(
            quantiles, is_missing, lambda: np.clip(_derive_draws(completed, view, samples, rng), 0, ceiling)
        )
        if is_derived.any() and not self.recipe.is_partial:
            aggregate_children(draws := prediction.draws, view.panel, is_derived)
            np.clip(draws, 0, ceiling, out=draws)
            quantiles[is_derived] = compute_quantiles(draws, view.domain)[is_derived]
            prediction.is_fallback &= ~is_derived
        return prediction


def _complete_draws(
    draws: np.ndarray, view: View, rng: np.random.Generator, aggregates: bool = True
) -> RoundPrediction:
    """Fill the missing series of `draws` with the baseline's and bound all of them, in place."""
    domain, ceiling = view.domain, compute_ceiling(view.domain)
    is_missing = np.repeat(fill_with_baseline(draws, view, rng)[:, None], len(domain.horizons), axis=1)
    if aggregates and domain.sums_children:
        aggregate_children(np.clip(draws, 0, ceiling, out=draws), view.panel)
        is_missing &= ~find_derivable_parents(is_missing, view.panel)
    np.clip(draws, 0, ceiling, out=draws)
    return RoundPrediction(compute_quantiles(draws, domain), is_missing, lambda: draws)


def _derive_draws(prediction: Prediction, view: View, samples: int, rng: np.random.Generator) -> np.ndarray:
    """Return the model's own trajectories where it has some, and elsewhere draws from its quantiles."""
    derived = draw_from_quantiles(prediction.quantiles, view.panel, samples, rng, prediction.dependence)
    return (
        derived
        if prediction.draws is None
        else np.where(np.isnan(prediction.draws), derived, prediction.draws)
    )


def compute_quantiles(draws: np.ndarray, domain: Domain = CDC) -> np.ndarray:
    """Return quantiles `[target, horizon, location, level]`, linearly interpolated. Counts round half up."""
    ordered = np.empty((*draws.shape[1:], len(draws)), draws.dtype)
    for start in range(0, len(draws), 64):  # Transposing in blocks stays within the cache.
        ordered[..., start : start + 64] = np.moveaxis(draws[start : start + 64], 0, -1)
    ordered.sort(axis=-1)
    position = np.array(domain.levels) * (len(draws) - 1)
    lower_index = position.astype(int)
    lower, upper = ordered[..., lower_index].astype(float), ordered[..., lower_index + 1].astype(float)
    return round_counts(lower + (upper - lower) * (position - lower_index), domain)


def round_counts(quantiles: np.ndarray, domain: Domain) -> np.ndarray:
    """Round the counts among `quantiles[target, ...]` half up, in place."""
    is_count = [target.is_count for target in domain.targets]
    quantiles[is_count] = np.floor(quantiles[is_count] + 0.5)
    return quantiles


def build_forecast_table(
    quantiles: np.ndarray, reference_dates: Iterable[date], domain: Domain = CDC, **columns: np.ndarray
) -> pd.DataFrame:
    """Return one row per task, from `quantiles[round, target, horizon, location, level]` and `columns`."""
    axes = [pd.to_datetime(list(reference_dates)), domain.target_names, domain.horizons, domain.location_keys]
    index = pd.MultiIndex.from_product(axes, names=["reference_date", "signal", "horizon", "location"])
    table = pd.DataFrame(quantiles.reshape(-1, len(domain.levels)), index, list(domain.quantile_columns))
    table = table.assign(**{name: values.ravel() for name, values in columns.items()})
    is_task = np.broadcast_to(domain.is_forecast[:, None], (len(axes[0]), *domain.draw_shape)).ravel()
    return (table if is_task.all() else table[is_task]).reset_index()


def list_fold_rounds(archive: Archive, fold: Fold) -> range:
    """Return the season's rounds, up to the one after the last dated release of a target."""
    season = get_season_weeks(fold.season)
    target_changes = [
        archive.changes[target] for target in archive.domain.target_names if target in archive.changes
    ]
    last_rounds = [
        np.where(changes.dated, changes.round, changes.week + 1).max() for changes in target_changes
    ]
    return range(season.start, min(season.stop, int(max(last_rounds, default=0)) + 2))


def forecast_rounds(fitted: FittedRecipe, archive: Archive, rounds: Iterable[int]) -> pd.DataFrame:
    """Return the forecast table of `rounds`. Its column `is_fallback` marks the baseline's forecasts."""

    def forecast_round(round_: int) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
        view = fitted.build_view(archive, round_)
        prediction = fitted.predict_round(view)
        counts = count_stand_ins(view) if fitted.recipe.protocol == "scheduled" else (0, 0)
        return prediction.quantiles, prediction.is_fallback, counts

    rounds = list(rounds)
    quantiles, fallback_masks, counts = zip(*fitted.map_rounds(forecast_round, rounds), strict=True)
    table = _build_recipe_table(fitted.recipe, archive.domain, rounds, quantiles, fallback_masks)
    stand_in_count, input_count = np.sum(counts, axis=0)
    if input_count:
        add_note(f"Final values stand in for {stand_in_count / input_count:.1%} of the target inputs.")
    return table


def _build_recipe_table(
    recipe: Recipe,
    domain: Domain,
    rounds: Sequence[int],
    quantiles: Sequence[np.ndarray],
    fallback_masks: Sequence[np.ndarray],
) -> pd.DataFrame:
    references = map(domain.get_reference_date, rounds)
    table = build_forecast_table(
        np.array(quantiles), references, domain, is_fallback=np.array(fallback_masks)
    )
    return select_reported_rows(table, recipe, domain)
