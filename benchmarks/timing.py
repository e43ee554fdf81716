"""Measures the time and memory of `tapestry` commands in a subprocess."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired
from tempfile import TemporaryFile
from typing import NamedTuple

import psutil


class CommandCost(NamedTuple):
    seconds: float
    gigabytes: float  # Peak RSS of the command and its workers, sampled at 10 Hz.
    cpu_seconds: float


def measure_command(home: Path, *arguments: object, repeats: int = 1) -> CommandCost:
    """Run a command `repeats` times and return the cost of the run with the median wall time."""
    return sorted(_run_command(home, [str(argument) for argument in arguments]) for _ in range(repeats))[
        repeats // 2
    ]


def _run_command(home: Path, arguments: list[str]) -> CommandCost:
    command, environment = (
        [sys.executable, "-m", "tapestry_assets"],
        os.environ | {"TAPESTRY_HOME": str(home)},
    )
    with TemporaryFile("w+") as errors:
        start, initial_cpu_seconds, peak = time.perf_counter(), _get_child_cpu_seconds(), 0
        process = psutil.Popen([*command, *arguments], env=environment, stdout=DEVNULL, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.Error, TimeoutExpired):
                process_tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in process_tree))
                process.wait(0.1)
        seconds = time.perf_counter() - start
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(f"tapestry {' '.join(arguments)} failed:\n{errors.read()}")
    return CommandCost(seconds, peak / 1e9, _get_child_cpu_seconds() - initial_cpu_seconds)


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
