import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tapestry_assets.engine.versions import hash_libraries
from tapestry_assets.settings.home import Home

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home, which commands run by the test use too."""
    monkeypatch.setenv("TAPESTRY_HOME", str(tmp_path / "home"))
    return Home.default()


@pytest.fixture(scope="session")
def pack():
    """The directory of real data. Tests that use it carry the `pack` mark."""
    directory = Path(os.environ.get("TAPESTRY_PACK", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("the real data pack is absent")
    return directory


@pytest.fixture(scope="session")
def world_home(tmp_path_factory):
    """A home that holds the synthetic world. Tests only read it."""
    from tapestry_assets.sources.synthetic import ingest_world

    home = Home(tmp_path_factory.mktemp("world"))
    ingest_world(home)
    return home


@pytest.fixture
def world(home, world_home):
    """The test's own home, holding a copy of the synthetic world."""
    shutil.copytree(world_home.store, home.store)
    return home


@pytest.fixture(scope="session")
def pack_hubs(pack, tmp_path_factory):
    """The directory that holds clones of the pack's three hubs."""
    directory = tmp_path_factory.mktemp("hubs")
    subprocess.run(["bash", pack / "clone-hubs", directory], check=True)
    return directory


@pytest.fixture(scope="session")
def pack_home(pack, pack_hubs, tmp_path_factory):
    """A home that holds the whole pack."""
    from tapestry_assets.sources.ingest import ingest

    home = Home(tmp_path_factory.mktemp("pack"))
    ingest(home, [str(path) for path in (*pack_hubs.iterdir(), *pack.glob("releases/*.parquet"))])
    return home


@pytest.fixture
def install_library(tmp_path, monkeypatch):
    """A function that installs or upgrades a one-module library in a temporary site-packages."""
    directory = tmp_path / "site-packages"
    directory.mkdir()
    monkeypatch.syspath_prepend(directory)

    def install(name, version, source=None):
        for path in directory.glob(f"{name}-*.dist-info"):
            path.rmdir()
        (directory / f"{name}-{version}.dist-info").mkdir()
        if source:
            (directory / f"{name}.py").write_text(source)
        sys.modules.pop(name, None)  # These two lines mock the start of a new process.
        hash_libraries.cache_clear()

    yield install
    hash_libraries.cache_clear()
