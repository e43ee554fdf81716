"""A build never waits for Slurm jobs that will not start. Shell scripts mock Slurm's commands."""

import pytest

from tapestry_assets.engine import slurm
from tapestry_models.errors import TapestryError


@pytest.fixture
def install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(slurm, "QUEUE_POLL_SECONDS", 0)

    def write_script(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write_script


def test_a_rejected_job_reports_slurms_reason(install_command):
    install_command(
        "sbatch", 'read queue; [ "$queue" = general ] || { echo "no partition $queue" >&2; exit 1; }'
    )
    slurm.check_script("general\n")
    with pytest.raises(TapestryError, match="no partition other"):
        slurm.check_script("other\n")


def test_the_wait_ends_only_when_slurm_lists_none_of_the_jobs(install_command):
    monitor = slurm.JobMonitor({"11", "12"})
    for script in ("echo 7; echo 12", "exit 1"):
        install_command("squeue", script)
        monitor.require_active_job()
    install_command("squeue", "echo 7; echo 112")
    with pytest.raises(TapestryError, match="Every Slurm job ended"):
        monitor.require_active_job()
