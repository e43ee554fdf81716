"""Sweeps: one partition per design. A Dagster run per fit would cost 0.2 s each and rule out batching."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tapestry_assets.assets import sweep_results
from tapestry_assets.assets.fits import name_fit_assets
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.freshness import Resolver
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.model_versions import hash_model
from tapestry_assets.engine.partitions import AssetPartition, Partitioning, list_fold_names
from tapestry_assets.engine.runs import materialize
from tapestry_assets.engine.scheduler import BuildResult
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_assets.files import hash_parts
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import load_recipes
from tapestry_assets.store.queries import list_store_notes
from tapestry_assets.sweep import library, text
from tapestry_assets.sweep.design import Experiment
from tapestry_assets.sweep.findings import ExperimentResult, SeedResult, build_findings, plan_confirmations
from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError
from tapestry_models.recipes.fits import ModelSpec, list_fits

ASSET = "sweep"
PARENTS = ("training_panel", "donor_library", "round_inputs")

type Builder = Callable[[Graph, Sequence[AssetPartition]], BuildResult]


def run_sweep(
    graph: Graph, design: str, experiments: Sequence[Experiment], options: ExecutionOptions, confirm: int = 0
) -> dict[str, Any]:
    """Compute what is missing and return the findings. `confirm` repeats that many winners on new seeds."""
    options = replace(options, isolate_failures=True)
    builder = partial(materialize, options=options, label=[AssetPartition(ASSET, design)])
    return _collect_findings(graph, experiments, builder, options.device, confirm)


def read_findings(
    graph: Graph, experiments: Sequence[Experiment], device: str, confirm: int = 0
) -> dict[str, Any]:
    """Return the findings of the results that are stored and fresh, and compute nothing."""
    return _collect_findings(
        graph, experiments, lambda graph, _: BuildResult(Resolver(graph, device)), device, confirm
    )


def compute_findings(context: StageContext) -> StageOutput:
    from tapestry_assets.assets.graph import build_graph

    experiments = _read_experiments(context.home, context.partition)
    findings = read_findings(build_graph(context.home), experiments, context.fingerprint.device)
    if any(comparison["incomplete"] for comparison in findings["comparisons"]):
        raise TapestryError(f"The data changed during sweep {context.partition}. Run it again.")
    return StageOutput(findings, facts={name: findings[name] for name in ("configurations", "fits")})


def format_findings_as_markdown(findings: dict[str, Any]) -> str:
    return textwrap.indent(text.format_findings(findings), "    ") + "\n"


def define_stage(home: Home, domain: Domain) -> Stage:
    parents = ["hub_tasks", *PARENTS, *(f"{name}_final" for name in PARENTS)]
    return Stage(
        ASSET,
        "sweeps",
        "The comparisons of one design in the home's `sweeps/designs`. `study` takes many hours.",
        compute_findings,
        Partitioning(lambda _: list(library.list_designs(home))),
        {asset: Dependency(asset, lambda _: list_fold_names(domain)) for asset in parents},
        format="json",
        display=_display_findings,
        uses_device=True,
        specialize=partial(_specialize, home),
    )


def _specialize(home: Home, stage: Stage, design: str) -> Stage:
    """Depend on the fold data that the design's recipes read, and on those recipes and their plug-ins."""
    from tapestry_assets.assets.graph import build_graph

    experiments = _read_experiments(home, design)
    graph, nodes = extend_graph(build_graph(home), experiments)
    ancestry = graph.collect_ancestry(nodes)
    folds = {
        asset: [node.partition for node in ancestry if node.asset == asset] for asset in stage.dependencies
    }
    dependencies = {asset: Dependency(asset, lambda _, asset=asset: folds[asset]) for asset in folds}  # type: ignore[misc]
    return replace(stage, dependencies=dependencies, hash_external=partial(_hash_design, design))


def _hash_design(design: str, home: Home) -> str:
    parts: list[str] = []
    specs: dict[str, ModelSpec] = {}
    for experiment in _read_experiments(home, design):
        parts += [experiment.block, experiment.fold.name, str(experiment.seeds)]
        for configuration, recipe in experiment.recipes.items():
            parts += [*configuration, recipe.digest]
            specs |= {fit.spec.digest: fit.spec for fit in list_fits(recipe).values()}
    return hash_parts(*parts, *(hash_model(spec, home) for spec in specs.values()))


def _read_experiments(home: Home, design: str) -> list[Experiment]:
    designs = library.list_designs(home)
    if design not in designs:
        raise TapestryError(f"Design {design} is no longer in {home.sweeps / 'designs'}.")
    return library.read_design(home, designs[design])


def extend_graph(graph: Graph, experiments: Sequence[Experiment]) -> tuple[Graph, list[AssetPartition]]:
    """Return the graph with the sweep's own stages, and the distinct result partitions in design order."""
    nodes = [
        sweep_results.get_result_partition(recipe, experiment.fold.name, seed)
        for experiment in experiments
        for recipe in experiment.recipes.values()
        for seed in experiment.seeds
    ]
    recipes = (recipe for experiment in experiments for recipe in experiment.recipes.values())
    stages = sweep_results.define_stages(graph.domain, recipes, name_fit_assets(load_recipes(graph.home)))
    return graph.add_stages(stages), list(dict.fromkeys(nodes))


def _collect_findings(
    graph: Graph, experiments: Sequence[Experiment], builder: Builder, device: str | None, confirm: int
) -> dict[str, Any]:
    results = _collect_results(builder(*extend_graph(graph, experiments)), experiments)
    if confirm and (confirmations := plan_confirmations(results, confirm)):
        results += _collect_results(builder(*extend_graph(graph, confirmations)), confirmations)
    return build_findings(results, device or "cpu", list_store_notes(graph.home))


def _collect_results(build_result: BuildResult, experiments: Sequence[Experiment]) -> list[ExperimentResult]:
    results = []
    for experiment in experiments:
        result = ExperimentResult(experiment, {configuration: {} for configuration in experiment.recipes}, {})
        for configuration, recipe in experiment.recipes.items():
            for seed in experiment.seeds:
                node = sweep_results.get_result_partition(recipe, experiment.fold.name, seed)
                if node in build_result.failures:
                    result.failures[configuration, seed] = build_result.failures[node]
                elif build_result.resolver.resolve(node):
                    artifact = build_result.resolver.load(node)
                    manifest, composite = artifact.manifest, artifact.read_state()["composite"]
                    result.seed_results[configuration][seed] = SeedResult(
                        composite, manifest.facts["summary"], manifest.notes
                    )
        results.append(result)
    return results


def _display_findings(artifact: Artifact) -> dict[str, Any]:
    return {"comparisons": format_findings_as_markdown(artifact.read_json())}
