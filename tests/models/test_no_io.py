"""The science stays free of Dagster, files and the network."""

import ast
from pathlib import Path

import pytest

import tapestry_models

MODULES = {
    *("tapestry_assets", "dagster", "dagster_pandas", "duckdb", "pyarrow", "safetensors", "yaml", "pickle"),
    *("pathlib", "os", "io", "shutil", "tempfile", "glob", "subprocess"),
    *("socket", "http", "urllib", "httpx", "requests", "epidatpy"),
}
CALLS = {"open", "load", "save", "savez", "loadtxt", "read_csv", "read_parquet", "to_csv", "to_parquet"}


def find_io_violations(source):
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = (
                [node.module or ""]
                if isinstance(node, ast.ImportFrom)
                else [each.name for each in node.names]
            )
            found |= {name.split(".")[0] for name in names} & MODULES
        elif isinstance(node, ast.Call):
            found |= {getattr(node.func, "attr", None) or getattr(node.func, "id", None)} & CALLS
    return found


def test_the_models_package_touches_nothing_outside():
    files = list(Path(tapestry_models.__file__).parent.rglob("*.py"))
    assert len(files) > 20
    assert {path.name: found for path in files if (found := find_io_violations(path.read_text()))} == {}


@pytest.mark.parametrize("source", ["import dagster as dg", "from urllib.request import x", "pd.read_csv(x)"])
def test_the_check_can_fail(source):
    assert find_io_violations(source)
