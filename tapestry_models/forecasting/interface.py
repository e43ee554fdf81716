"""The forecaster protocol, and the construction of a forecaster from its settings."""

from collections.abc import Mapping
from copy import deepcopy
from importlib import import_module
from typing import NamedTuple, Protocol

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.data.views import View
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.trajectories import Dependence
from tapestry_models.places import LOCATIONS
from tapestry_models.recipes.external import ObjectPlugin, Plugin
from tapestry_models.recipes.recipe import ForecasterSpec
from tapestry_models.recipes.reporting import Nowcaster
from tapestry_models.signals import HORIZONS, TARGETS

DRAW_SHAPE = (len(TARGETS), len(HORIZONS), len(LOCATIONS))

# Imported on first use, so that only commands that need PyTorch load it.
BUILT_IN_PATHS = {
    "baseline": "tapestry_models.forecasting.baseline:FlatForecaster",
    "network": "tapestry_models.forecasting.network.forecaster:NetworkForecaster",
    "pooled": "tapestry_models.forecasting.pooled.forecaster:PooledForecaster",
}
NOWCASTING_MODULE = "tapestry_models.nowcasting.interface"


class Prediction(NamedTuple):
    """A forecast that consists of quantiles. The arrays are NaN in the tasks that they lack."""

    quantiles: np.ndarray  # [target, horizon, location, level]
    draws: np.ndarray | None = None  # [sample, target, horizon, location], if the model gives trajectories.
    dependence: Mapping[str, Dependence] | None = (
        None  # By target, for trajectories drawn from the quantiles.
    )


class Predictor(Protocol):
    """One instance serves one state and one archive, so it may cache work between rounds.

    A round's samples must not depend on which other rounds the instance has forecast.
    """

    def predict(
        self, state: State, view: View, samples: int, rng: np.random.Generator
    ) -> np.ndarray | Prediction:
        """Return trajectories `[sample, target, horizon, location]` in the targets' units, or quantiles.

        The baseline replaces the trajectories of each target and location that has a NaN.
        """
        ...


class Forecaster(Predictor, Protocol):
    def fit(self, training: Training, seed: int) -> State:
        """Fit to the fold's permitted seasons."""
        ...


def get_import_path(spec: ForecasterSpec) -> str:
    return spec.path if isinstance(spec, Plugin) else BUILT_IN_PATHS[spec.kind]


def get_module_name(spec: ForecasterSpec | Nowcaster) -> str:
    """Return the name of the module that fits `spec`."""
    return NOWCASTING_MODULE if isinstance(spec, Nowcaster) else get_import_path(spec).split(":")[0]


def build_forecaster(spec: ForecasterSpec) -> Forecaster:
    """Return a built-in forecaster or a plug-in."""
    if isinstance(spec, ObjectPlugin):
        return deepcopy(spec.instance)
    module, name = get_import_path(spec).split(":")
    if not isinstance(spec, Plugin):
        return getattr(import_module(module), name)(spec)
    try:
        return getattr(import_module(module), name)(**spec.options)
    except (ImportError, AttributeError, TypeError) as error:
        raise TapestryError(f"Cannot load the forecaster {spec.path}: {error}.") from error
