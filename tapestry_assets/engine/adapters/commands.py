"""A forecaster that runs an external command, and exchanges files with it."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import duckdb
import numpy as np

from tapestry_assets.engine.adapters.inputs import ModelScope, get_reported_panel
from tapestry_assets.engine.adapters.outputs import parse_prediction
from tapestry_assets.engine.adapters.round_cache import RoundCache
from tapestry_assets.engine.command_files import resolve_path
from tapestry_assets.engine.model_versions import describe_model_sources, hash_model
from tapestry_assets.engine.processes import SINGLE_THREADED, open_process_group
from tapestry_assets.engine.versions import hash_libraries
from tapestry_assets.files import hash_file, hash_parts
from tapestry_assets.settings.home import MODEL_DOMAIN_VARIABLE, Home
from tapestry_assets.sources.table_files import check_size
from tapestry_assets.store.visibility import LIMIT_VARIABLE
from tapestry_models.data.panel import Panel
from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.data.views import View
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.interface import Prediction
from tapestry_models.notes import add_note, collect_notes
from tapestry_models.recipes.external import Command

STATE_FILE, OUTPUT_FILE, STDERR_FILE, STDOUT_FILE = "state", "output.csv", "stderr", "stdout"
TAIL_BYTES, TAIL_LINES = 4000, 20
POLL_SECONDS = 0.1


@dataclass
class CommandForecaster:
    spec: Command
    scope: ModelScope
    home: Home
    first_round: int | None = None  # The round of the fit's request.
    is_realtime: bool = False  # A round's command sees the store as it was at the deadline.
    cache: RoundCache | None = None
    worker_count: int = 1
    _is_interrupted: Event = field(default_factory=Event)

    def fit(self, training: Training, seed: int) -> State:
        if not self.spec.fit:
            return {}
        assert self.first_round is not None
        with self._open_run("The fit", self.spec.fit) as directory:
            self._write_inputs(directory, training.panel, self.first_round, {})
            return {STATE_FILE: np.frombuffer(self._run(self.spec.fit, directory, STATE_FILE, {}), np.uint8)}

    def predict(self, state: State, view: View, samples: int, rng: np.random.Generator) -> Prediction:
        deadline = view.domain.deadlines.get_deadline(view.reference_date)
        variables = {LIMIT_VARIABLE: deadline.isoformat()} if self.is_realtime else {}
        with self._open_run(f"Round {view.reference_date}", self.spec.command) as directory:
            inputs = self._write_inputs(directory, get_reported_panel(view), view.round, state)
            sources = describe_model_sources(self.spec, self.home)
            key = hash_parts(
                *(hash_model(self.spec, self.home), hash_libraries(), json.dumps(self.spec.command)),
                *variables.values(),
                *map(hash_file, inputs),
            )
            cached = self.cache and self.cache.read(key)
            content = cached or self._run(self.spec.command, directory, OUTPUT_FILE, variables)
            try:
                prediction = parse_prediction(OUTPUT_FILE, content, self.scope, samples)
            except TapestryError as error:
                raise TapestryError(f"wrote an invalid file: {error}") from None
        if self.cache and not cached and sources == describe_model_sources(self.spec, self.home):
            self.cache.write(key, content)
        return prediction

    def map_rounds[Result](self, function: Callable[[int], Result], rounds: Iterable[int]) -> list[Result]:
        """Call `function` in threads. After a failure the running rounds finish, and no other one starts."""

        has_failed = Event()

        def run_round(round_: int) -> tuple[Result, list[str]]:
            if has_failed.is_set():  # A thread takes its next round before the pool can cancel it.
                raise CancelledError
            try:
                with collect_notes() as notes:
                    return function(round_), notes
            except BaseException:
                has_failed.set()
                raise

        with ThreadPoolExecutor(self.worker_count) as pool:
            futures = [pool.submit(run_round, round_) for round_ in rounds]
            try:
                wait(futures)
            except BaseException:
                self._is_interrupted.set()
                pool.shutdown(cancel_futures=True)
                raise
        results = [
            future.result() for future in futures if not isinstance(future.exception(), CancelledError)
        ]
        for note in (note for _, notes in results for note in notes):
            add_note(note)
        return [result for result, _ in results]

    @contextmanager
    def _open_run(self, subject: str, arguments: Sequence[str]) -> Iterator[Path]:
        """Yield a temporary directory. An error gets `subject`, the command and the end of its stderr."""
        with TemporaryDirectory(prefix="tapestry-command-", ignore_cleanup_errors=True) as name:
            try:
                yield Path(name)
            except TapestryError as error:
                # Some programs report errors on stdout, as Rscript does for a missing script.
                details = _format_tail(Path(name, STDERR_FILE)) or _format_tail(Path(name, STDOUT_FILE))
                raise TapestryError(f"{subject}: `{shlex.join(arguments)}` {error}{details}") from None

    def _write_inputs(self, directory: Path, panel: Panel, round_: int, state: State) -> list[Path]:
        (inputs := directory / "input").mkdir()
        with duckdb.connect(config={"threads": 1}) as database:
            rows = database.from_df(self.scope.build_data(panel))
            rows.select("* REPLACE (week_end::DATE AS week_end)").write_csv(str(inputs / "data.csv"))
        request = json.dumps(self.scope.build_request(round_, panel), ensure_ascii=False)
        (inputs / "request.json").write_text(f"{request}\n", "utf-8")
        if STATE_FILE in state:
            (inputs / STATE_FILE).write_bytes(state[STATE_FILE].tobytes())
        return sorted(inputs.iterdir())

    def _run(
        self, arguments: Sequence[str], directory: Path, output_name: str, variables: Mapping[str, str]
    ) -> bytes:
        """Run the command in a process group of its own, which is killed afterwards. Return its output."""
        if missing := [path for path in self.spec.depends_on if not resolve_path(self.home, path).exists()]:
            raise TapestryError(f"cannot start: {missing[0]} in `depends_on` does not exist.")
        output = directory / output_name
        with (
            (directory / STDOUT_FILE).open("wb") as stdout,
            (directory / STDERR_FILE).open("wb") as stderr,
            open_process_group() as start_process,
        ):
            try:
                process = start_process(
                    [*arguments, directory / "input", output],
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=self.home.root,
                    env={
                        **os.environ,
                        **SINGLE_THREADED,
                        **variables,
                        "TAPESTRY_HOME": str(self.home.root),
                        MODEL_DOMAIN_VARIABLE: self.home.domain,
                    },
                )
            except (OSError, ValueError) as error:
                raise TapestryError(f"cannot start: {error}.") from None
            status = self._wait_for_exit(process)
        if status:
            raise TapestryError(
                f"exited with status {status}." if status > 0 else f"died of signal {-status}."
            )
        if not output.is_file():
            raise TapestryError("wrote no file at the path in its last argument.")
        check_size("wrote a file that", output.stat().st_size)
        return output.read_bytes()

    def _wait_for_exit(self, process: subprocess.Popen) -> int:
        deadline = time.monotonic() + self.spec.timeout
        while not self._is_interrupted.is_set() and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(POLL_SECONDS)
        raise TapestryError(f"timed out after {self.spec.timeout:g} s. Raise the forecaster's `timeout`.")


def _format_tail(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        lines = file.read(TAIL_BYTES).decode(errors="replace").rstrip().splitlines()
    return "\n  ".join([f"\nThe end of its {path.name}:", *lines[-TAIL_LINES:]]) if lines else ""
