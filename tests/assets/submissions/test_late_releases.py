"""The advice given for data released after a round's deadline."""

import pytest
from typer.testing import CliRunner

from tapestry_assets.cli import app
from tapestry_assets.sources.ingest import ingest
from tests.deadline_helpers import ROUND
from tests.ingest_helpers import FLU_FILE, Clone, build_snapshot, run_cli


@pytest.mark.parametrize("previous_week", ["2023-12-30", "2023-12-09"], ids=["warning", "stale"])
def test_field_case_28_late_release_message_has_the_deadline_command(home, tmp_path, previous_week):
    clone = Clone(tmp_path / "hub").commit(
        "2024-01-03T18:00Z", {FLU_FILE: build_snapshot(f"{previous_week},39,70")}
    )
    ingest(home, [str(clone.commit("2024-01-15T18:00Z", {FLU_FILE: build_snapshot("2024-01-06,39,80")}))])
    home.recipes.write_text("flat: {base: baseline, samples: 200}")

    def get_flu_messages():
        arguments = ["forecast", "--date", str(ROUND), "--recipe", "flat", "--out", str(tmp_path / "out")]
        result = CliRunner().invoke(app, arguments)
        lines = f"{result.output}\n{result.exception}".splitlines()
        return result.exit_code, "\n".join(line for line in lines if "flu_admissions:" in line)

    _, messages = get_flu_messages()
    assert "Newer data is stored: week 2024-01-06" in messages and "tapestry ingest" not in messages
    assert "`tapestry deadline 2024-01-13 2024-01-15T23:00`" in messages
    run_cli("deadline", "2024-01-13", "2024-01-15T23:00")
    assert get_flu_messages() == (0, "")
