"""The HTML report of every stored backtest."""

from collections.abc import Collection, Mapping
from functools import cache, partial

from tapestry_assets.assets.audits import read_verdict
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.freshness import Resolver
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.lineage import Lineage
from tapestry_assets.engine.partitions import AssetPartition, BacktestKey, parse_fold_and_seed
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_assets.engine.storage import ArtifactStore
from tapestry_assets.report.backtests import Backtest, FoldResults
from tapestry_assets.store.extra_targets import list_extra_target_seasons
from tapestry_models.data.folds import get_fold
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.recipe_nowcasts import get_nowcast_source
from tapestry_models.recipes.recipe import Recipe

type Inputs = Mapping[str, Mapping[str, Artifact]]


def compute_report(context: StageContext) -> StageOutput:
    from tapestry_assets.assets.graph import build_graph
    from tapestry_assets.report.report import render_report

    graph, inputs = build_graph(context.home), context.inputs
    if not inputs["hub_tasks"]:
        raise TapestryError("No backtest is stored. Materialize a partition of `scores/<recipe>` first.")
    backtests = [_load_backtest(graph, inputs, key) for key in _list_backtests(inputs)]
    folds = [
        FoldResults(
            get_fold(fold, context.domain),
            tasks.read_table(),
            tasks.manifest.facts["reference"] == "ensemble",
            inputs["round_inputs_final"][fold].read_table(),
            [backtest for backtest in backtests if backtest.fold.name == fold],
            inputs.get("hub_extra_targets", {}).get(fold),
        )
        for fold, tasks in inputs["hub_tasks"].items()
    ]
    return StageOutput(render_report(context.home, context.domain, folds))


def _list_backtests(inputs: Inputs) -> list[BacktestKey]:
    """Return one key per recipe and fold, with its lowest seed."""
    return [
        BacktestKey(asset.removeprefix("forecasts/"), *parse_fold_and_seed(partition))
        for asset, partitions in inputs.items()
        if asset.startswith("forecasts/")
        for partition in partitions
    ]


def _load_backtest(graph: Graph, inputs: Inputs, key: BacktestKey) -> Backtest:
    forecasts = key.get_recipe_partition("forecasts")
    recipe, fold = graph.stages[forecasts.asset].settings, get_fold(key.fold, graph.domain)
    assert isinstance(recipe, Recipe)
    scores = {parse_fold_and_seed(name): value for name, value in inputs[f"scores/{key.recipe}"].items()}
    return Backtest(
        name=key.recipe,
        recipe=recipe.adapt_to_fold(fold),
        fold=fold,
        scores_by_seed={seed: scores[name, seed] for name, seed in sorted(scores) if name == key.fold},
        forecasts=inputs[forecasts.asset][forecasts.partition],
        nowcasts=inputs.get(f"nowcast_scores/{key.recipe}", {}).get(forecasts.partition),
        season_grid=Lineage(graph, key).build_season_grid(),
        extra_targets=inputs.get(f"extra_targets/{key.recipe}", {}).get(forecasts.partition),
        audits=[
            read_verdict(artifact).to_dict()
            for partition, artifact in inputs[f"audit/{key.recipe}"].items()
            if parse_fold_and_seed(partition)[0] == key.fold
        ],
    )


def define_stage(
    recipes: Mapping[str, Recipe], extra_target_assets: Collection[str], store: ArtifactStore
) -> Stage:
    def select_scored(name: str, partition: str) -> list[str]:
        return store.list_partitions(f"scores/{name}")

    def select_first_seeds(name: str, partition: str) -> list[str]:
        """Single forecasts and nowcasts are shown for each fold's lowest seed."""
        seeds = dict(sorted(map(parse_fold_and_seed, select_scored(name, partition)), reverse=True))
        return [f"{fold}|{seed}" for fold, seed in seeds.items()]

    def select_extra_targets(name: str, partition: str) -> list[str]:
        seasons, keys = list_extra_target_seasons(store.home), select_first_seeds(name, partition)
        return [key for key in keys if get_fold(parse_fold_and_seed(key)[0]).season in seasons]

    def select_folds(partition: str) -> list[str]:
        return sorted(
            {parse_fold_and_seed(key)[0] for name in recipes for key in select_scored(name, partition)}
        )

    @cache
    def select_fresh_audits(name: str, partition: str) -> list[str]:
        """An audit is too slow to repeat for a report, which therefore leaves out a stale one."""
        from tapestry_assets.assets.graph import build_graph

        nodes = [AssetPartition(f"audit/{name}", key) for key in store.list_partitions(f"audit/{name}")]
        if not nodes:
            return []
        resolver = Resolver(build_graph(store.home))
        return [node.partition for node in nodes if resolver.resolve(node)]

    dependencies = [
        Dependency("releases"),
        Dependency("hub_tasks", select_folds),
        Dependency("round_inputs_final", select_folds),
    ]
    if extra_target_assets:
        dependencies.append(Dependency("hub_extra_targets", select_folds))
    for name, recipe in recipes.items():
        dependencies.append(Dependency(f"scores/{name}", partial(select_scored, name)))
        dependencies.append(Dependency(f"forecasts/{name}", partial(select_first_seeds, name)))
        dependencies.append(Dependency(f"audit/{name}", partial(select_fresh_audits, name)))
        if f"extra_targets/{name}" in extra_target_assets:
            dependencies.append(Dependency(f"extra_targets/{name}", partial(select_extra_targets, name)))
        if get_nowcast_source(recipe):
            dependencies.append(Dependency(f"nowcast_scores/{name}", partial(select_first_seeds, name)))
    return Stage(
        "report",
        "scores",
        "One offline page on every stored backtest. Open the file at `path` in a browser.",
        compute_report,
        dependencies={dependency.asset: dependency for dependency in dependencies},
        format="html",
        display=lambda artifact: {
            "path": store.get_data_path(artifact.manifest),
            "megabytes": round(len(artifact.content) / 1e6, 1),
        },
        estimated_seconds=3,
    )
