"""Builds recorded as Dagster runs, in the instance that the UI reads. No daemon is involved."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.freshness import Resolver
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.scheduler import BuildListener, BuildResult, build

QUIET_RUN_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
MAX_TAG_ITEMS = 6

_active_listener: ContextVar[BuildListener | None] = ContextVar("active_listener", default=None)


@contextmanager
def use_listener(listener: BuildListener) -> Iterator[None]:
    """Send the builds inside the block to `listener`, so that they start no Dagster run of their own."""
    token = _active_listener.set(listener)
    try:
        yield
    finally:
        _active_listener.reset(token)


def materialize(
    graph: Graph,
    targets: Sequence[AssetPartition],
    options: ExecutionOptions | None = None,
    forced: Collection[AssetPartition] = (),
    label: Sequence[AssetPartition] = (),
) -> BuildResult:
    """Make `targets` fresh in one Dagster run, which is named after `label` or else after `targets`.

    If all are fresh already, no run starts and Dagster is not imported.
    """
    options = options or ExecutionOptions()
    if listener := _active_listener.get():
        return build(graph, targets, options, listener, forced)
    resolver = Resolver(graph, options.device)
    if not forced and all(_is_current(resolver, node) for node in graph.collect_ancestry(targets)):
        return BuildResult(resolver)
    return _build_in_run(graph, targets, options, forced, label or targets)


def _is_current(resolver: Resolver, node: AssetPartition) -> bool:
    manifest, graph = resolver.resolve(node), resolver.graph
    return manifest is not None and (
        not graph.stages[node.asset].is_listed or graph.store.read_reference(node) == manifest.fingerprint.key
    )


def _build_in_run(
    graph: Graph,
    targets: Sequence[AssetPartition],
    options: ExecutionOptions,
    forced: Collection[AssetPartition],
    label: Sequence[AssetPartition],
) -> BuildResult:
    import dagster as dg

    from tapestry_assets.engine.events import EventRecorder
    from tapestry_assets.engine.instance import fail_abandoned_runs, get_owner_tags, use_instance

    assets, partitions = zip(*label, strict=True)
    tags = {"asset": _join_items(assets), "partition": _join_items(partitions) or "none"}
    tags["domain"] = graph.domain.name

    @dg.op(name="build")
    def run_build(context: dg.OpExecutionContext) -> BuildResult:
        return build(graph, targets, options, EventRecorder(graph, context.instance, context), forced)

    @dg.job(name="materialize_" + assets[0].partition("/")[0])
    def run_job() -> None:
        run_build()

    with use_instance(graph.home) as instance:
        fail_abandoned_runs(graph.home, instance)
        tags |= get_owner_tags(graph.home)
        try:
            result = run_job.execute_in_process(QUIET_RUN_CONFIG, instance, tags=tags)
        except dg.DagsterExecutionInterruptedError:  # Dagster's handler of SIGINT raises it.
            raise KeyboardInterrupt from None
    return result.output_for_node("build")


def _join_items(items: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(filter(None, items)))
    omitted = len(distinct) - MAX_TAG_ITEMS
    return ", ".join(distinct[:MAX_TAG_ITEMS]) + (f" and {omitted} more" if omitted > 0 else "")
