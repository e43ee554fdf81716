"""What a change of data, settings or stored files rebuilds."""

import os
import shutil
import subprocess
import sys
import time
from datetime import timedelta

import dagster as dg
import pytest

from tapestry_assets.engine import scheduler
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.instance import open_instance
from tapestry_assets.engine.partitions import AssetPartition, BacktestKey
from tapestry_assets.engine.storage import RETENTION_SECONDS, ArtifactStore
from tapestry_assets.store.ledger import undo_ingest
from tapestry_models.errors import TapestryError
from tests.engine_helpers import FORECASTER, FORECASTS, build_partitions, read_artifact
from tests.small_world import FOLD, add_plugin, build_plugin_source, build_releases, ingest_rows

# It has no `__main__` guard, and calls the API inside an event loop as a notebook does.
UNGUARDED_SCRIPT = f"""
import asyncio
from tapestry_assets import api
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.assets.backtests import load_table
from tapestry_assets.settings.home import Home

async def run_cell():
    print(len(api.forecasts("mine", "{FOLD}", 1)))

print("started", flush=True)
asyncio.run(run_cell())
in_workers = ExecutionOptions(isolate_failures=True)
print(len(load_table(Home.default(), BacktestKey("mine", "{FOLD}", 2), "forecasts", in_workers)))
"""


def build_revision(week, delay):
    """Return a new value for one week of California, released `delay` after the last release."""
    rows = build_releases()
    row = rows[rows["location"] == "06"].iloc[[2 * week]]
    return row.assign(value=7, released=rows["released"].max() + delay)


def set_sample_count(home, sample_count):
    home.recipes.write_text(f"mine: {{forecaster: 'mine:Model', samples: {sample_count}}}")


def expire_artifacts(home):
    timestamp = time.time() - RETENTION_SECONDS - 1
    for directory in home.assets.glob("artifacts/*/*"):
        os.utime(directory, (timestamp, timestamp))


def test_nothing_is_rebuilt_when_nothing_changed(built_home):
    assert build_partitions(built_home) == []


def test_a_new_release_that_revises_a_training_season_refits_nothing(built_home):
    ingest_rows(built_home, build_revision(week=30, delay=timedelta(days=7)))
    computed = build_partitions(built_home)
    assert FORECASTS in computed
    assert FORECASTER not in computed


def test_a_release_from_before_the_cutoff_refits(built_home):
    ingest_rows(built_home, build_revision(week=3, delay=timedelta(weeks=-30)))
    assert FORECASTER in build_partitions(built_home)


def test_changed_settings_rebuild_only_what_they_affect(built_home):
    set_sample_count(built_home, 16)
    assert build_partitions(built_home) == [FORECASTS]


@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [
        ("*.safetensors", lambda content: content[:-1] + b"?"),
        ("*.safetensors", None),
        ("manifest", lambda content: content.replace(b'"rows": 309', b'"rows": 308')),
    ],
)
def test_a_corrupt_or_deleted_file_is_rebuilt_and_its_children_stay_fresh(built_home, pattern, corrupt):
    expected = read_artifact(built_home, FORECASTER)
    (path,) = ArtifactStore(built_home).get_data_path(expected.manifest).parent.glob(pattern)
    path.write_bytes(corrupt(path.read_bytes())) if corrupt else path.unlink()
    assert build_partitions(built_home) == [FORECASTER]
    assert read_artifact(built_home, FORECASTER).content == expected.content


def test_a_fit_records_its_provenance(built_home):
    instance = open_instance(built_home)
    (record,) = instance.fetch_materializations(dg.AssetKey(["forecaster", "mine"]), limit=1).records
    metadata = {key: entry.value for key, entry in record.asset_materialization.metadata.items()}
    assert metadata["seasons read"] == "2022-23"
    assert metadata["last week read"] == "2023-07-29"
    assert metadata["latest release read"] == "2023-08-02T17:00:00+00:00"
    assert metadata["rows read"] == 3 * (2 * 52 - 1)  # The last week's second report comes after the cutoff.


def test_workers_give_the_same_bits_and_seeds_differ(built_home, monkeypatch):
    monkeypatch.setattr(scheduler, "WORKER_STARTUP_SECONDS", 0)
    expected = read_artifact(built_home).content
    shutil.rmtree(built_home.assets / "artifacts/forecasts")
    other_seed = BacktestKey("mine", FOLD, 43).get_recipe_partition("forecasts")
    assert FORECASTS in build_partitions(built_home, [FORECASTS, other_seed], ExecutionOptions(workers=2))
    assert read_artifact(built_home).content == expected != read_artifact(built_home, other_seed).content


def test_a_script_with_no_main_guard_runs_once(built_home, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True, timeout=300)
    assert output.split() == ["started", *[str(read_artifact(built_home).manifest.row_count)] * 2]


def test_recipes_with_the_same_forecaster_share_its_fit(built_home):
    built_home.recipes.write_text(built_home.recipes.read_text() + "more:\n  base: mine\n  samples: 32\n")
    node = BacktestKey("more", FOLD, 42).get_recipe_partition("forecasts")
    assert build_partitions(built_home, [node]) == [node]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (build_plugin_source().replace("(samples, 6, 4, 53)", "(samples, 53)"), "returned shape"),
        (build_plugin_source().replace('{"spread":', '{"name": self, "spread":'), "the type mine.Model"),
        ("class Other: pass", "Cannot load the forecaster mine:Model"),
    ],
    ids=["wrong shape", "own class in the state", "no such class"],
)
def test_an_invalid_plugin_is_a_clear_error(built_home, source, message):
    add_plugin(built_home, source)
    with pytest.raises(TapestryError, match=message):
        build_partitions(built_home)


def test_the_first_fold_has_no_training_data_and_still_forecasts(built_home):
    built_home.recipes.write_text("flat: {base: baseline, samples: 8}")
    node = BacktestKey("flat", "2022-23", 42).get_recipe_partition("forecasts")
    build_partitions(built_home, [node])
    assert read_artifact(built_home, AssetPartition("training_panel", "2022-23")).manifest.row_count == 0
    assert read_artifact(built_home, node).manifest.row_count == 51 * 6 * 4 * 53  # No data at round 1.


def test_unreferenced_artifacts_expire_and_fits_do_not(built_home):
    store = ArtifactStore(built_home)
    fit_key, forecasts_key = map(store.read_reference, (FORECASTER, FORECASTS))
    expire_artifacts(built_home)
    add_plugin(built_home, build_plugin_source(scale="100"))
    build_partitions(built_home)
    assert store.read(forecasts_key), "The retention period starts when the reference is removed."
    expire_artifacts(built_home)
    add_plugin(built_home, build_plugin_source(scale="1000"))
    assert build_partitions(built_home) == [FORECASTER, FORECASTS]
    assert store.read(fit_key) and not store.read(forecasts_key)


def test_expired_artifacts_that_are_fresh_again_are_reused(built_home):
    expected = read_artifact(built_home).content
    ingest_rows(built_home, build_revision(week=3, delay=timedelta(weeks=-30)))
    build_partitions(built_home)
    expire_artifacts(built_home)
    undo_ingest(built_home)
    set_sample_count(built_home, 16)
    assert build_partitions(built_home) == [FORECASTS]
    set_sample_count(built_home, 8)
    build_partitions(built_home)
    assert read_artifact(built_home).content == expected
