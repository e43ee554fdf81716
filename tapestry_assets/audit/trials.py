"""The audit's builds and predictions. Each runs in a new process, on a scratch home of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from tapestry_assets.audit.altered_stores import AlteredStores, Slice
from tapestry_assets.audit.scratch import create_scratch_home, use_scratch_home
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.fitted_recipes import ModelEnvironment, create_fitted_recipe
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import AssetPartition, BacktestKey
from tapestry_assets.engine.scheduler import build
from tapestry_assets.files import hash_parts
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import load_recipes
from tapestry_models.data.archive import Archive
from tapestry_models.data.domain import Domain
from tapestry_models.errors import LeakError
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.hub.round_forecast import build_round_forecast

type GraphBuilder = Callable[[Home], Graph]
type Alteration = Literal["deleted", "falsified"]

# Continuing every trajectory to the season's end would take three quarters of a round's time.
SEASON_TRAJECTORIES = 100


class RoundOutputs(NamedTuple):
    """What one round would submit, or the error that prevented it."""

    quantiles: (
        np.ndarray | None
    )  # [target, horizon, location, level]; -1 where they are not the recipe's own.
    hashes: dict[str, str]  # By output, such as `samples`.
    error: str | None = None

    @property
    def task_count(self) -> int:
        return 0 if self.quantiles is None else self.quantiles[..., 0].size


@dataclass(frozen=True)
class AuditSetup:
    build_graph: GraphBuilder
    home: Home  # The user's.
    unaltered_home: Home  # A scratch home with a copy of its store.
    directory: Path
    backtest: BacktestKey
    domain: Domain


def build_unaltered(setup: AuditSetup, nodes: Mapping[str, AssetPartition]) -> dict[str, Artifact]:
    return _build_nodes(setup, setup.unaltered_home, nodes)


def refit_altered(
    setup: AuditSetup, stores: AlteredStores, alteration: Alteration, nodes: Sequence[AssetPartition]
) -> dict[str, str]:
    """Rebuild `nodes` from a store altered after the cutoff, and return their checksums by name."""
    scratch = create_scratch_home(setup.home, setup.directory / f"fit-{alteration}")
    stores.write_store(scratch, 0, falsify=alteration == "falsified")
    artifacts = _build_nodes(setup, scratch, {str(node): node for node in nodes})
    return {name: artifact.manifest.checksum for name, artifact in artifacts.items()}


def predict_rounds(
    setup: AuditSetup,
    inputs: Mapping[str, Artifact],
    rounds: Sequence[int],
    stores: AlteredStores | None = None,
    alteration: Alteration | None = None,
) -> list[RoundOutputs]:
    """Predict each round with the unaltered fits, from inputs and a store altered after its deadline."""
    scratch = (
        create_scratch_home(setup.home, setup.directory / f"rounds-{alteration}")
        if stores
        else setup.unaltered_home
    )
    archive, outputs = Archive.from_vintages(inputs["inputs"].read_table(), setup.domain), []
    fitted = _create_fitted_recipe(setup, scratch, inputs)
    for position, round_index in enumerate(rounds):
        if stores:
            stores.write_store(scratch, position, falsify=alteration == "falsified")
        altered = _alter_archive(archive, round_index, alteration)
        outputs.append(_predict_round(setup, scratch, fitted, altered, round_index))
    return outputs


def predict_in_real_home(
    setup: AuditSetup, inputs: Mapping[str, Artifact], rounds: Sequence[int]
) -> list[RoundOutputs]:
    """Predict as a backtest does, beside the assets, rounds and clones that no scratch home has."""
    archive = Archive.from_vintages(inputs["inputs"].read_table(), setup.domain)
    fitted = _create_fitted_recipe(setup, setup.home, inputs)
    return [_predict_round(setup, setup.home, fitted, archive, round_index) for round_index in rounds]


def predict_after_restatements(
    setup: AuditSetup,
    inputs: Mapping[str, Artifact],
    inputs_node: AssetPartition,
    stores: AlteredStores,
    restatements: Sequence[Slice],
    rounds: Mapping[int, int],
) -> list[RoundOutputs]:
    """Rebuild the inputs through the SQL views from an altered store, and predict `rounds` (by position)."""
    scratch = create_scratch_home(setup.home, setup.directory / "restated")
    stores.write_store(scratch, max(rounds), falsify=True, added=restatements)
    archive = Archive.from_vintages(
        _build_nodes(setup, scratch, {"inputs": inputs_node})["inputs"].read_table(), setup.domain
    )
    fitted = _create_fitted_recipe(setup, scratch, inputs)
    return [_predict_round(setup, scratch, fitted, archive, round_index) for round_index in rounds.values()]


def _build_nodes(
    setup: AuditSetup, scratch: Home, nodes: Mapping[str, AssetPartition]
) -> dict[str, Artifact]:
    with use_scratch_home(setup.home, scratch) as opened:
        resolver = build(setup.build_graph(scratch), list(nodes.values())).resolver
    if opened:
        raise LeakError(f"{setup.backtest.get_recipe_partition('forecaster')}: {_describe_access(opened)}")
    return {name: resolver.load(node) for name, node in nodes.items()}


def _create_fitted_recipe(setup: AuditSetup, scratch: Home, inputs: Mapping[str, Artifact]) -> FittedRecipe:
    recipe = load_recipes(scratch)[setup.backtest.recipe]
    environment = ModelEnvironment(scratch, setup.domain, reuses_rounds=False)
    return create_fitted_recipe(environment, recipe, setup.backtest.seed, inputs)


def _alter_archive(archive: Archive, round_index: int, alteration: Alteration | None) -> Archive:
    if alteration != "falsified":
        return archive.until(round_index) if alteration else archive
    changes = {
        signal: rows._replace(value=np.where(rows.round > round_index, 0.6 * rows.value + 0.001, rows.value))
        for signal, rows in archive.changes.items()
    }
    return replace(archive, changes=changes)


def _predict_round(
    setup: AuditSetup, scratch: Home, fitted: FittedRecipe, archive: Archive, round_index: int
) -> RoundOutputs:
    try:
        with use_scratch_home(setup.home, scratch) as opened:
            view = fitted.build_view(archive, round_index)
            prediction = fitted.predict_round(view)
            forecast = build_round_forecast(
                fitted, view, season_trajectory_count=SEASON_TRAJECTORIES, prediction=prediction
            )
    except LeakError as error:
        return RoundOutputs(None, {}, str(error).partition(": ")[2])
    except Exception as error:
        if scratch == setup.unaltered_home:
            raise
        if scratch == setup.home:
            return RoundOutputs(None, {}, f"It fails in the real home alone: {type(error).__name__}: {error}")
        return RoundOutputs(None, {}, f"It fails once later data is altered: {type(error).__name__}: {error}")
    if opened:
        return RoundOutputs(None, {}, _describe_access(opened))
    arrays = {
        "quantiles": forecast.quantiles[:, 1:],
        "horizon -1": forecast.quantiles[:, 0],
        "samples": forecast.trajectories,
        "rate change": forecast.rate_change,
        "peaks": forecast.flu_season,
    }
    hashes = {name: hash_parts(array.tobytes()) for name, array in arrays.items() if array is not None}
    # The baseline's forecasts would pass the control even for a model that ignores its inputs.
    return RoundOutputs(np.where(prediction.is_fallback[..., None], -1, prediction.quantiles), hashes)


def _describe_access(opened: Sequence[str]) -> str:
    return f"It opened files in {opened[0]} directly, which hold later data."
