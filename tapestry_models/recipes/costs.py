"""Approximate run times of fits and backtests, for progress bars and dry runs."""

from tapestry_models.recipes.external import Command, Replay
from tapestry_models.recipes.network import Fitting, Network
from tapestry_models.recipes.recipe import ForecasterSpec, Recipe
from tapestry_models.recipes.reporting import Nowcaster

# Seconds on one CPU core with the real data. Network times are per component at the default `epochs`.
FIT_SECONDS = {"baseline": 0, "plugin": 3, "pooled": 25, "learned": 0, "chain": 0, "ridge": 1, "tree": 8}
COMPONENT_SECONDS = {"mlp": 10, "convolution": 50}
ALL_CELLS_SECONDS = 500  # Additional time per component with 128 members and all cells.
BACKTEST_SECONDS, SECONDS_PER_SAMPLE = 2, 0.003
COMMAND_FIT_SECONDS, COMMAND_BACKTEST_SECONDS, REPLAY_SECONDS = 10, 60, 1


def estimate_fit_seconds(spec: ForecasterSpec | Nowcaster) -> float:
    if isinstance(spec, Command):
        return COMMAND_FIT_SECONDS if spec.fit else 0
    if isinstance(spec, Replay):
        return REPLAY_SECONDS
    if not isinstance(spec, Network):
        return FIT_SECONDS[spec.kind]
    architecture, fitting = spec.architecture, spec.fitting
    component_count = 3 if architecture.grouping == "pathogen" else 6
    decoding_seconds = 0 if fitting.training.cells else ALL_CELLS_SECONDS * fitting.training.members / 128
    component_seconds = COMPONENT_SECONDS[architecture.encoder] + decoding_seconds
    return component_count * component_seconds * min(1, fitting.epochs / Fitting().epochs)


def estimate_backtest_seconds(recipe: Recipe) -> float:
    """Return the time to predict a season with every component of `recipe`."""
    return sum(
        COMMAND_BACKTEST_SECONDS
        if isinstance(component.recipe.forecaster, Command)
        else BACKTEST_SECONDS + SECONDS_PER_SAMPLE * component.recipe.samples
        for component in recipe.list_components()
    )
