"""The size of a design and a rough time for it, without reading any data."""

from collections.abc import Sequence
from math import ceil
from typing import Any

from tapestry_assets.sweep.design import Experiment
from tapestry_models.recipes.costs import estimate_backtest_seconds, estimate_fit_seconds
from tapestry_models.recipes.fits import list_fits
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.recipes.reporting import Nowcaster


def count_fits(experiments: Sequence[Experiment]) -> dict[str, int]:
    """Count the distinct configurations, and their fits: one for each configuration, season and seed."""
    backtests = _list_backtests(experiments)
    return {"configurations": len({digest for digest, _, _ in backtests}), "fits": len(backtests)}


def estimate_design(experiments: Sequence[Experiment], device: str, workers: int) -> dict[str, Any]:
    """The estimated time is that of CPU workers, whatever the device."""
    backtests = _list_backtests(experiments)
    specs = {
        (settings.digest, fold, seed): settings.spec
        for (_, fold, seed), recipe in backtests.items()
        for settings in list_fits(recipe).values()
    }.values()
    nowcaster_count = sum(isinstance(spec, Nowcaster) for spec in specs)
    seconds = sum(map(estimate_fit_seconds, specs)) + sum(map(estimate_backtest_seconds, backtests.values()))
    return count_fits(experiments) | {
        "forecasters_trained": len(specs) - nowcaster_count,
        "nowcasters_trained": nowcaster_count,
        "device": device,
        "workers": workers,
        "estimated_seconds": ceil(seconds / min(workers, len(backtests))),
    }


def _list_backtests(experiments: Sequence[Experiment]) -> dict[tuple[str, str, int], Recipe]:
    return {
        (recipe.digest, experiment.fold.name, seed): recipe
        for experiment in experiments
        for recipe in experiment.recipes.values()
        for seed in experiment.seeds
    }
