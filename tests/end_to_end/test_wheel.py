import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import small_world

CHECK_SCRIPT = """
import tapestry_assets
from tapestry_assets import api
from tapestry_assets.settings.home import get_packaged_path
forecasts = api.forecasts("baseline", "2023-24")
print(tapestry_assets.__file__, get_packaged_path("workspace.yaml").is_file(), len(forecasts))
"""


@pytest.mark.wheel
def test_the_wheel_works_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    environment = os.environ | {"PYTHONPATH": str(site), "TAPESTRY_HOME": str(tmp_path / "home")}

    def run_program(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        )

    run_program(sys.executable, "-m", "build", "--outdir", tmp_path, Path(__file__).parents[2])
    run_program(
        sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")
    )
    small_world.build_releases().to_parquet(tmp_path / "rows.parquet")
    run_program(site / "bin" / "tapestry", "ingest", "rows.parquet")
    expected = [str(site / "tapestry_assets" / "__init__.py"), "True", str(11 * 6 * 4 * 53)]
    assert run_program(sys.executable, "-c", CHECK_SCRIPT).stdout.split() == expected
