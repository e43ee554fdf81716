"""The one scheduler: it computes the stale partitions behind backtests, sweeps, audits and weekly rounds."""

from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter

from tapestry_assets.engine.artifacts import Artifact, Manifest
from tapestry_assets.engine.batches import Batch, group_into_batches
from tapestry_assets.engine.executors import ExecutionOptions, TaskExecutor, open_executor
from tapestry_assets.engine.freshness import DEFAULT_DEVICE, Resolver
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.model_versions import describe_model_sources
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.engine.progress import ProgressBar
from tapestry_assets.engine.stage import StageContext, Task
from tapestry_models.errors import LeakError, TapestryError
from tapestry_models.forecasting.network.device import use_device

WORKER_STARTUP_SECONDS = 3.0  # A cheaper task runs in the calling process.
POLL_SECONDS = 1.0
MAX_RESTARTS = 10


class BuildListener:
    """Receives the events of a build. This base class ignores them."""

    def on_start(self, node: AssetPartition) -> None: ...

    def on_computed(self, node: AssetPartition, artifact: Artifact) -> None:
        """Called before `artifact` is stored. Raise to reject it."""

    def on_fresh(self, node: AssetPartition, manifest: Manifest) -> None:
        """Called for every partition of the build, computed or not, after its parents."""

    def on_leak(self, node: AssetPartition, error: LeakError) -> None: ...


@dataclass
class BuildResult:
    resolver: Resolver
    computed: list[AssetPartition] = field(default_factory=list)
    failures: dict[AssetPartition, str] = field(default_factory=dict)  # Only with `isolate_failures`.


class _ExternalInputChangedError(Exception):
    """An ingest or an edit changed what a stage was reading."""


def build(
    graph: Graph,
    targets: Sequence[AssetPartition],
    options: ExecutionOptions | None = None,
    listener: BuildListener | None = None,
    forced: Collection[AssetPartition] = (),
) -> BuildResult:
    """Make `targets` and their ancestors fresh. Partitions in `forced` are computed even if they are."""
    for _ in range(MAX_RESTARTS):
        try:
            with ExitStack() as resources:
                arguments = options or ExecutionOptions(), listener or BuildListener(), forced, resources
                return _Scheduler(graph, targets, *arguments).run()
        except _ExternalInputChangedError:
            continue
    raise TapestryError(f"The store or a plug-in changed during each of {MAX_RESTARTS} attempts to build.")


class _Scheduler:
    def __init__(
        self,
        graph: Graph,
        targets: Sequence[AssetPartition],
        options: ExecutionOptions,
        listener: BuildListener,
        forced: Collection[AssetPartition],
        resources: ExitStack,
    ) -> None:
        self._graph, self._options, self._listener = graph, options, listener
        self._forced, self._resources = forced, resources
        self._resolver = Resolver(graph, options.device)
        self._result = BuildResult(self._resolver)
        self._parents = graph.collect_ancestry(targets)
        self._order = TopologicalSorter(self._parents)
        specs = {spec.digest: spec for node in self._parents for spec in graph.get_stage(node).models}
        self._model_sources = {key: describe_model_sources(spec, graph.home) for key, spec in specs.items()}
        self._queue: deque[Batch] = deque()
        self._running: dict[Future, Batch] = {}
        self._crashed: set[Batch] = set()
        stale = [node for node in self._parents if node in forced or not self._resolver.resolve(node)]
        costs = {node: graph.get_stage(node).estimated_seconds for node in stale}
        self._stale = set(stale)
        self._progress = resources.enter_context(closing(ProgressBar(costs, options.show_progress)))

    def run(self) -> BuildResult:
        self._order.prepare()
        while self._order.is_active():
            self._enqueue(self._run_cheap_partitions())
            if self._queue and not self._needs_workers():
                self._run_inline(self._queue.popleft())
            elif self._queue or self._running:
                self._dispatch()
        self._delete_expired_artifacts()
        return self._result

    def _delete_expired_artifacts(self) -> None:
        """Call last: until then, an old artifact that has become fresh again may have no reference."""
        stages = (self._graph.stages[node.asset] for node in self._result.computed)
        for kind in {stage.kind for stage in stages if stage.is_listed and not stage.is_retained}:
            self._graph.store.delete_unreferenced(kind)

    def _run_cheap_partitions(self) -> list[AssetPartition]:
        """Finish all that is fresh or cheap, so that invalid data fails before any fit. Return the rest."""
        expensive = []
        while ready := self._order.get_ready():
            for node in ready:
                if node in self._stale:
                    self._resolver.invalidate(node)  # Its parents may have been rebuilt with equal content.
                if causes := [*filter(None, map(self._result.failures.get, self._parents[node]))]:
                    self._fail(node, causes[0])
                elif node not in self._forced and self._resolver.resolve(node):
                    self._progress.skip(node)
                    self._finish(node)
                elif self._is_expensive(node):
                    expensive.append(node)
                else:
                    self._run_inline((node,))
        return expensive

    def _is_expensive(self, node: AssetPartition) -> bool:
        stage = self._graph.get_stage(node)
        return stage.is_remote and (
            self._always_uses_workers or stage.estimated_seconds >= WORKER_STARTUP_SECONDS
        )

    @property
    def _always_uses_workers(self) -> bool:
        return self._options.isolate_failures or self._options.is_clustered

    def _needs_workers(self) -> bool:
        is_parallel = self._options.workers > 1 and len(self._queue) + len(self._running) > 1
        return self._always_uses_workers or is_parallel

    def _enqueue(self, nodes: Sequence[AssetPartition]) -> None:
        """Put new tasks first so that results arrive early, unless that would leave a fit to run alone."""
        batches = group_into_batches(self._graph, nodes, self._options)
        if len(self._queue) > max(len(self._running), self._options.workers):
            self._queue.extendleft(reversed(batches))
        else:
            self._queue.extend(batches)

    @cached_property
    def _executor(self) -> TaskExecutor:
        if self._options.device and not self._options.is_clustered:
            with use_device(self._options.device):  # Without a GPU, fail once and not in every task.
                pass
        return self._resources.enter_context(open_executor(self._options))

    def _dispatch(self) -> None:
        capacity = self._executor.get_capacity()
        while self._queue and len(self._running) < capacity:
            worker_share = self._options.workers // (len(self._queue) + len(self._running))
            batch = self._queue.popleft()
            task = self._create_task(batch, 1 if self._options.is_clustered else max(1, worker_share))
            self._running[self._executor.submit(task)] = batch
        self._progress.show_running([batch[0] for batch in self._running.values()][:2])
        for future in wait(self._running, POLL_SECONDS, FIRST_COMPLETED).done:
            batch = self._running.pop(future)
            if future.cancelled():
                raise TapestryError("The Dask scheduler cancelled a task. Run the command again to resume.")
            if error := future.exception():
                self._handle_error(batch, error)
            else:
                self._store(batch, future.result())

    def _run_inline(self, batch: Batch) -> None:
        self._progress.show_running(batch[:2])
        task = self._create_task(batch, self._options.workers)
        try:
            artifacts = task()
        except LeakError as error:
            raise self._report_leak(batch[0], error) from None
        self._store(batch, artifacts)

    def _create_task(self, batch: Batch, worker_count: int) -> Task:
        stage = self._graph.get_stage(batch[0])
        contexts = [self._create_context(node, worker_count) for node in batch]
        # A stage that is not remote runs in the submitting process, which may have no GPU.
        device = contexts[0].fingerprint.device if stage.is_remote else DEFAULT_DEVICE
        return Task(stage.compute, stage.batching, stage.format, stage.models, device, contexts)

    def _create_context(self, node: AssetPartition, worker_count: int) -> StageContext:
        self._listener.on_start(node)
        context = self._resolver.create_context(node, worker_count)
        if context is None:  # Another process materialized a partition that `node` selects dynamically.
            raise _ExternalInputChangedError
        return context

    def _handle_error(self, batch: Batch, error: BaseException) -> None:
        """Bisect a failed batch to isolate the failing fit. Retry once a task whose process died."""
        if len(batch) > 1:
            self._queue.extendleft([batch[len(batch) // 2 :], batch[: len(batch) // 2]])
            return
        if isinstance(error, BrokenExecutor):
            if batch not in self._crashed:
                self._crashed.add(batch)
                self._queue.append(batch)
                return
            error = TapestryError(f"The worker process of {batch[0]} died twice, perhaps for lack of memory.")
        elif isinstance(error, LeakError):
            error = self._report_leak(batch[0], error)
        if not self._options.isolate_failures:
            raise error
        self._fail(
            batch[0], str(error) if isinstance(error, TapestryError) else f"{type(error).__name__}: {error}"
        )

    def _report_leak(self, node: AssetPartition, error: LeakError) -> LeakError:
        self._listener.on_leak(node, error)
        return LeakError(f"{node}: {error}")

    def _check_inputs_are_unchanged(self, node: AssetPartition, artifact: Artifact) -> None:
        """Raise if `artifact` may come from other data or code than its fingerprint names."""
        stage, home = self._graph.get_stage(node), self._graph.home
        if stage.hash_external and stage.hash_external(home) != artifact.manifest.fingerprint.external:
            raise _ExternalInputChangedError
        if any(
            describe_model_sources(spec, home) != self._model_sources[spec.digest] for spec in stage.models
        ):
            raise _ExternalInputChangedError

    def _store(self, batch: Batch, artifacts: Sequence[Artifact]) -> None:
        self._check_inputs_are_unchanged(batch[0], artifacts[0])
        for node, artifact in zip(batch, artifacts, strict=True):
            self._listener.on_computed(node, artifact)
            self._graph.store.write(artifact)
            self._resolver.accept(node, artifact.manifest)
            self._result.computed.append(node)
            self._progress.advance(node)
            self._finish(node)

    def _finish(self, node: AssetPartition) -> None:
        manifest = self._resolver.resolve(node)
        assert manifest is not None
        update_reference(self._graph, node, manifest)
        self._listener.on_fresh(node, manifest)
        self._order.done(node)

    def _fail(self, node: AssetPartition, cause: str) -> None:
        self._result.failures[node] = cause
        self._progress.skip(node)
        self._order.done(node)


def update_reference(graph: Graph, node: AssetPartition, manifest: Manifest) -> None:
    """Point a listed asset's partition at its fresh artifact."""
    stage, key = graph.stages[node.asset], manifest.fingerprint.key
    if stage.is_listed and graph.store.read_reference(node) != key:
        graph.store.write_reference(node, key)
