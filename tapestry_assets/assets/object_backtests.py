"""Backtests of a forecaster object, such as one defined in a notebook.

Its code has no version, so its fit, forecasts and scores are computed on every call and never stored.
"""

from typing import Any, NamedTuple

import pandas as pd

from tapestry_assets.assets import fits, forecasts, scores
from tapestry_assets.assets.backtests import label_summaries, read_noted_table
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.engine.artifacts import Artifact, Fingerprint
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.freshness import DEFAULT_DEVICE
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import AssetPartition, BacktestKey
from tapestry_assets.engine.runs import materialize
from tapestry_assets.engine.stage import StageContext, Task
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import apply_signal_names
from tapestry_assets.settings.yaml_files import validate_settings
from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError
from tapestry_models.recipes.external import ObjectPlugin
from tapestry_models.recipes.recipe import Recipe

ASSET_NAME = "_object"  # No recipe can have this name.


class ObjectBacktest(NamedTuple):
    """`forecasts` and `scores` are as `load_table` returns them, and `summary` as `run_backtests` does."""

    forecasts: pd.DataFrame
    scores: pd.DataFrame
    summary: pd.DataFrame


def backtest_object(
    home: Home,
    forecaster: Any,
    fold: str,
    seed: int,
    options: ExecutionOptions | None = None,
    **settings: Any,
) -> ObjectBacktest:
    """Fit, forecast and score copies of `forecaster`. `settings` are recipe keys, such as `targets`."""
    graph = build_graph(home)
    recipes = {ASSET_NAME: (recipe := _build_recipe(forecaster, settings, graph.domain))}
    fit_assets = fits.name_fit_assets(recipes)
    graph = graph.add_stages(
        [
            *fits.define_stages(graph.domain, recipes, fit_assets, is_listed=False),
            forecasts.define_stage(
                graph.domain, ASSET_NAME, recipe, fits.get_fit_dependencies(recipe, fit_assets)
            ),
            scores.define_stage(ASSET_NAME),
        ]
    )
    key = BacktestKey(ASSET_NAME, fold, seed)
    ancestry = graph.collect_ancestry([key.get_recipe_partition("scores")])
    own_nodes = [node for node in ancestry if node.asset.endswith(f"/{ASSET_NAME}")]
    parents = [parent for node in own_nodes for parent in ancestry[node] if parent not in own_nodes]
    resolver = materialize(graph, parents, options).resolver
    artifacts = {parent: resolver.load(parent) for parent in parents}
    for node in own_nodes:
        artifacts[node] = _compute_unstored(graph, node, artifacts)
    predicted, scored = (artifacts[key.get_recipe_partition(kind)] for kind in ("forecasts", "scores"))
    label = key._replace(recipe=type(forecaster).__name__)
    summary = label_summaries([label], [scored], [scores.read_summary(scored)])
    return ObjectBacktest(read_noted_table(predicted), read_noted_table(scored), summary)


def _build_recipe(forecaster: Any, settings: dict[str, Any], domain: Domain) -> Recipe:
    name = type(forecaster).__name__
    has_methods = hasattr(forecaster, "predict_frame") or (
        hasattr(forecaster, "fit") and hasattr(forecaster, "predict")
    )
    if isinstance(forecaster, type) or not has_methods:
        raise TapestryError(
            f"Expected an instance with `predict_frame`, or with `fit` and `predict`; got {forecaster!r:.80}."
        )
    settings = apply_signal_names(settings | {"forecaster": {"kind": "plugin"}}, domain)
    spec = ObjectPlugin(path=f"__main__:{name}", instance=forecaster, **settings["forecaster"])
    recipe = validate_settings(Recipe, settings | {"forecaster": spec}, f"The settings of {name}")
    recipe.check_domain(name, domain)
    return recipe


def _compute_unstored(
    graph: Graph, node: AssetPartition, artifacts: dict[AssetPartition, Artifact]
) -> Artifact:
    stage = graph.get_stage(node)
    inputs = {
        name: {parent.partition: artifacts[parent] for parent in parents}
        for name, parents in graph.map_inputs(node).items()
    }
    unversioned = dict.fromkeys(("code", "domain", "settings", "external"), "")
    fingerprint = Fingerprint(
        kind=stage.kind, partition=node.partition, device=DEFAULT_DEVICE, parents={}, **unversioned
    )
    context = StageContext(graph.home, graph.domain, fingerprint, stage.settings, inputs)
    return Task(stage.compute, None, stage.format, (), DEFAULT_DEVICE, [context])()[0]
