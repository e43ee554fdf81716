"""Field case 45: a change to any code behind a forecast makes it stale."""

import os
import py_compile
import shutil
import sys
from importlib import import_module

import pytest

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.engine import versions
from tapestry_assets.engine.freshness import Resolver
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_models.errors import TapestryError
from tests.engine_helpers import FORECASTER, FORECASTS, build_partitions, sum_medians
from tests.small_world import FOLD, add_plugin, build_plugin_source


def assert_edit_takes_effect(home, set_multiplier):
    set_multiplier(1)
    build_partitions(home)
    assert build_partitions(home) == []
    before = sum_medians(home)
    set_multiplier(100)
    assert build_partitions(home)[-2:] == [FORECASTER, FORECASTS]
    assert sum_medians(home) > 10 * before


@pytest.fixture
def editable_package(tmp_path, monkeypatch):
    """A package on `sys.path` outside site-packages, where `pip install -e` puts one."""
    package = tmp_path / "checkout" / "team_models"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(package.parent)
    return package


@pytest.fixture
def edit_project(tmp_path, monkeypatch):
    """A function that edits a copy of the project, which the code hashes then read."""
    for name in versions.PROJECT_PACKAGES:
        shutil.copytree(versions.PROJECT_ROOT / name, tmp_path / name, ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(versions, "PROJECT_ROOT", tmp_path)

    def clear_caches():
        for function in (versions.hash_code, versions.hash_project_package, versions._hash_project_source):
            function.cache_clear()

    def append_line(path):
        (tmp_path / path).write_text((tmp_path / path).read_text() + "\nMULTIPLIER = 3\n")
        clear_caches()

    yield append_line
    clear_caches()


def test_an_edited_plugin(built_home):
    assert_edit_takes_effect(
        built_home, lambda value: add_plugin(built_home, build_plugin_source(scale=value))
    )


def test_an_edit_of_equal_size_within_one_second_is_imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source, start_ns = tmp_path / "quick_edit.py", 1_700_000_000 * 10**9
    source.write_text("VALUE = 1")
    os.utime(source, ns=(start_ns, start_ns))
    os.utime(py_compile.compile(source), ns=(start_ns + 10**8,) * 2)
    source.write_text("VALUE = 3")
    os.utime(source, ns=(start_ns + 2 * 10**8,) * 2)
    versions.unload_plugin("quick_edit")
    assert import_module("quick_edit").VALUE == 3


def test_an_editable_install(built_home, editable_package):
    built_home.recipes.write_text("mine: {forecaster: 'team_models.model:Model', samples: 8}")
    source = "from . import constants" + build_plugin_source(scale="constants.MULTIPLIER")
    (editable_package / "model.py").write_text(source)
    constants = editable_package / "constants.py"
    assert_edit_takes_effect(built_home, lambda value: constants.write_text(f"MULTIPLIER = {value}"))


@pytest.mark.parametrize(
    ("name", "template", "expression"),
    [
        ("data/multiplier.txt", "{}", "float(PATH.read_text())"),
        ("multiplier.sh", "echo {}", "float(subprocess.check_output(['sh', PATH]))"),
    ],
    ids=["data file", "script"],
)
def test_a_file_in_the_plugin_directory(built_home, name, template, expression):
    header = f"import pathlib, subprocess\nPATH = pathlib.Path(__file__).parent / {name!r}\n"
    add_plugin(built_home, f"{header}MULTIPLIER = {expression}{build_plugin_source(scale='MULTIPLIER')}")
    path = built_home.plugins / name
    path.parent.mkdir(exist_ok=True)
    assert_edit_takes_effect(built_home, lambda value: path.write_text(template.format(value)))


def test_an_imported_editable_library(built_home, editable_package):
    add_plugin(built_home, "import team_models" + build_plugin_source(scale="team_models.MULTIPLIER"))
    path = editable_package / "__init__.py"
    assert_edit_takes_effect(built_home, lambda value: path.write_text(f"MULTIPLIER = {value}"))


def test_an_imported_library_reinstalled_with_the_same_version(built_home, install_library):
    add_plugin(built_home, "import solver" + build_plugin_source(scale="solver.MULTIPLIER"))
    assert_edit_takes_effect(
        built_home, lambda value: install_library("solver", "1.0", f"MULTIPLIER = {value}")
    )


def test_a_library_in_a_target_directory_is_not_imported_twice(tmp_path, monkeypatch):
    (tmp_path / "libraries" / "compiled-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "libraries" / "compiled.py").touch()
    (tmp_path / "uses_compiled.py").write_text("import compiled")
    for directory in (tmp_path, tmp_path / "libraries"):
        monkeypatch.syspath_prepend(directory)
    import_module("uses_compiled")
    versions.unload_plugin("uses_compiled")
    assert "uses_compiled" not in sys.modules and sys.modules.pop("compiled")


def test_a_library_upgrade_refits_a_built_in_forecaster(built_home, install_library):
    node = BacktestKey("baseline", FOLD, 42).get_recipe_partition("forecaster")
    install_library("solver", "1.0")
    build_partitions(built_home, [node])
    assert build_partitions(built_home, [node]) == []
    install_library("solver", "2.0")
    assert node in build_partitions(built_home, [node])


@pytest.mark.parametrize(
    ("path", "is_stale"),
    [
        ("tapestry_models/data/training.py", True),  # The season filter, `Training.filter_seasons_since`.
        ("tapestry_models/forecasting/baseline.py", True),  # Imported by name at run time.
        ("tapestry_assets/assets/fits.py", True),
        ("tapestry_assets/cli/ui.py", False),
    ],
)
def test_a_change_to_built_in_code(built_home, edit_project, path, is_stale):
    node = BacktestKey("baseline", FOLD, 42).get_recipe_partition("forecaster")
    stored = Resolver(build_graph(built_home)).compute_fingerprint(node)
    edit_project(path)
    assert Resolver(build_graph(built_home)).has_changed_definition(node, stored) == is_stale


def test_a_forecaster_in_the_main_module_is_rejected(built_home):
    built_home.recipes.write_text("mine: {forecaster: '__main__:Model'}")
    with pytest.raises(TapestryError, match="in __main__ cannot be detected"):
        build_partitions(built_home)
