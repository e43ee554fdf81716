"""Backtest results for the command line, the API and the UI's jobs. Each call first builds what is stale."""

from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import pandas as pd

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.nowcast_scores import summarize_nowcasts
from tapestry_assets.assets.scores import read_summary
from tapestry_assets.assets.tasks import list_scorable_seasons
from tapestry_assets.assets.vintage_tables import decode_archive
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.freshness import Resolver
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import AssetPartition, BacktestKey
from tapestry_assets.engine.runs import materialize
from tapestry_assets.engine.scheduler import BuildResult, build
from tapestry_assets.files import write_atomically
from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import get_recipe
from tapestry_models.data.archive import Archive
from tapestry_models.data.folds import get_fold
from tapestry_models.errors import TapestryError
from tapestry_models.notes import add_note
from tapestry_models.recipes.named import DEFAULT_RECIPE, DEFAULT_SEEDS

LEADERBOARD, REPORT = AssetPartition("leaderboard"), AssetPartition("report")
MIN_DEFAULT_SEASON_WEEKS = 8


def resolve_backtests(
    home: Home, recipes: Iterable[str] | None, seasons: Iterable[str] | None, seeds: Iterable[int] | None
) -> list[BacktestKey]:
    """Return every combination of the given names and seeds, with defaults for those that are None."""
    names = [get_recipe(home, name)[0] for name in recipes or [DEFAULT_RECIPE]]
    folds = (
        [get_fold(season, read_domain(home)).name for season in seasons]
        if seasons
        else [find_default_fold(home)]
    )
    return list(dict.fromkeys(BacktestKey(*key) for key in product(names, folds, seeds or DEFAULT_SEEDS)))


def find_default_fold(home: Home) -> str:
    """Return the latest forward fold that can be scored."""
    if not (seasons := list_scorable_seasons(home, read_domain(home), MIN_DEFAULT_SEASON_WEEKS)):
        raise TapestryError(
            f"{home.root} has no season with truth to score against. "
            "Ingest a hub with `tapestry ingest`, name a fold with --season, or try `tapestry demo`."
        )
    return seasons[-1]


def load_artifacts(
    graph: Graph, nodes: Sequence[AssetPartition], options: ExecutionOptions | None = None
) -> list[Artifact]:
    result = materialize(graph, nodes, options)
    return [result.resolver.load(node) for node in nodes]


def load_table(
    home: Home, backtest: BacktestKey, kind: str, options: ExecutionOptions | None = None
) -> pd.DataFrame:
    """Return a backtest's `forecasts` or `scores`, with their notes in `attrs["notes"]`."""
    (artifact,) = load_artifacts(build_graph(home), [backtest.get_recipe_partition(kind)], options)
    return read_noted_table(artifact)


def read_noted_table(artifact: Artifact) -> pd.DataFrame:
    table = artifact.read_table()
    table.attrs["notes"] = artifact.manifest.notes
    return table


def load_archive(home: Home, fold: str) -> Archive:
    """Return every vintage of the weeks up to the end of a fold's season, later revisions included."""
    graph = build_graph(home)
    (inputs,) = load_artifacts(graph, [AssetPartition("round_inputs_final", fold)])
    return decode_archive(inputs, graph.domain)


def load_hub_tasks(home: Home, season: str) -> pd.DataFrame:
    """Return a season's tasks, and add their notes. `attrs["reference"]` is `ensemble` or `baseline`."""
    (artifact,) = load_artifacts(build_graph(home), [AssetPartition("hub_tasks", season)])
    for note in artifact.manifest.notes:
        add_note(note)
    tasks = artifact.read_table()
    tasks.attrs["reference"] = artifact.manifest.facts["reference"]
    return tasks


def run_backtests(
    home: Home, backtests: Sequence[BacktestKey], options: ExecutionOptions | None = None
) -> pd.DataFrame:
    """Return one row per backtest and signal, with its `notes`. The composite's signal is `all`."""
    graph, nodes = build_graph(home), [backtest.get_recipe_partition("scores") for backtest in backtests]
    result = materialize(graph, nodes, options)
    if result.computed:
        _update_leaderboard(graph)
    artifacts = [result.resolver.load(node) for node in nodes]
    return label_summaries(backtests, artifacts, [read_summary(artifact) for artifact in artifacts])


def score_nowcasts(
    home: Home, backtests: Sequence[BacktestKey], options: ExecutionOptions | None = None
) -> pd.DataFrame:
    """Return one row per backtest, corrected signal and age, with its `notes`."""
    graph, nodes = (
        build_graph(home),
        [backtest.get_recipe_partition("nowcast_scores") for backtest in backtests],
    )
    for backtest, node in zip(backtests, nodes, strict=True):
        if node.asset not in graph.stages:
            raise TapestryError(f"Recipe {backtest.recipe} has no nowcaster. Try pooled or c1-mixture.")
    artifacts = load_artifacts(graph, nodes, options)
    summaries = [summarize_nowcasts(artifact) for artifact in artifacts]
    for backtest, summary in zip(backtests, summaries, strict=True):
        if summary.empty:
            raise TapestryError(f"Season {backtest.fold} has no archived reports to nowcast.")
    return label_summaries(backtests, artifacts, summaries)


def materialize_report(graph: Graph, path: Path, options: ExecutionOptions) -> BuildResult:
    """Write the report of every stored backtest to `path`. With none stored, run the default one first."""
    if not graph.map_inputs(REPORT)["hub_tasks"]:
        run_backtests(graph.home, resolve_backtests(graph.home, None, None, None), options)
    result = materialize(graph, [REPORT], options)
    write_atomically(path, result.resolver.load(REPORT).content)
    return result


def label_summaries(
    backtests: Sequence[BacktestKey], artifacts: Sequence[Artifact], summaries: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    tables = []
    for (recipe, fold, seed), artifact, summary in zip(backtests, artifacts, summaries, strict=True):
        labels = pd.DataFrame({"recipe": recipe, "season": fold, "seed": seed}, summary.index)
        tables.append(labels.join(summary).assign(notes=[artifact.manifest.notes] * len(summary)))
    return pd.concat(tables, ignore_index=True)


def _update_leaderboard(graph: Graph) -> None:
    """Rebuild the leaderboard unless that would need another backtest, in which case it stays stale."""
    from tapestry_assets.engine.events import EventRecorder
    from tapestry_assets.engine.instance import use_instance

    if Resolver(graph).compute_fingerprint(LEADERBOARD):
        with use_instance(graph.home) as instance:
            build(graph, [LEADERBOARD], ExecutionOptions(device=None), EventRecorder(graph, instance))
