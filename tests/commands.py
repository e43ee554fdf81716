"""Runs the real command line in a subprocess."""

import subprocess
import sys

TAPESTRY = [sys.executable, "-m", "tapestry_assets"]


def start_command(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*TAPESTRY, *map(str, arguments)], **(pipes | options))


def wait_for_command(process, status=0):
    stdout, stderr = process.communicate(timeout=600)
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr
    return stdout if status == 0 else stdout + stderr


def run_command(*arguments, status=0):
    return wait_for_command(start_command(*arguments), status)
