import shutil

import pytest

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.engine.runs import materialize
from tapestry_assets.settings.home import Home
from tests.engine_helpers import FORECASTS
from tests.small_world import add_plugin, build_plugin_source, build_releases, ingest_rows


@pytest.fixture(scope="session")
def template_home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("built") / "home")
    ingest_rows(home, build_releases())
    add_plugin(home, build_plugin_source())
    materialize(build_graph(home), [FORECASTS])
    return home


@pytest.fixture
def built_home(home, template_home):
    """The test's own home, in which `FORECASTS` is fresh."""
    shutil.copytree(template_home.root, home.root)
    return home
