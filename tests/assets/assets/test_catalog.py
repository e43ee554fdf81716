"""What the UI shows, as Dagster's own staleness resolver computes it from the recorded events."""

import shutil
from dataclasses import dataclass

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from tapestry_assets.assets import sensors
from tapestry_assets.assets.backtests import run_backtests
from tapestry_assets.assets.graph import build_all_graphs, build_graph
from tapestry_assets.definitions import build_definitions
from tapestry_assets.engine import events
from tapestry_assets.engine.events import to_asset_key
from tapestry_assets.engine.instance import open_instance
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.settings.home import Home, get_packaged_path
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store.ledger import undo_ingest
from tests.described_hubs import build_cases, build_forecasts, create_hub, write_description
from tests.scored_world import RECIPES, create_scored_world, ingest_revision
from tests.small_world import FOLD

BACKTESTS = [BacktestKey("quick", FOLD, seed) for seed in (42, 43)]
SEED_42, SEED_43 = f"{FOLD}|42", f"{FOLD}|43"
ROUND = "2023-09-16"
PREVIOUS_CONFIG = """\
telemetry:
  enabled: false

concurrency:
  runs:
    max_concurrent_runs: 2

# Assets log through Dagster's events. Capturing stdout as well would start two processes for every run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

nux:
  enabled: false
"""


@dataclass
class Catalog:
    home: Home

    @property
    def instance(self):
        return open_instance(self.home)

    def run_sensor(self):
        sensor = sensors.build_definitions(build_all_graphs(self.home)).resolve_sensor_def(
            "catalog_freshness"
        )
        sensor(dg.build_sensor_context(self.instance))

    def materialize(self, asset, partition=None, **config):
        job = build_definitions(self.home).resolve_implicit_global_asset_job_def()
        return job.execute_in_process(
            {"ops": {asset: {"config": config}}} if config else None,
            self.instance,
            partition,
            raise_on_error=False,
            asset_selection=[to_asset_key(asset)],
        )

    def list_stale(self):
        graph = build_definitions(self.home).resolve_asset_graph()
        resolver = CachingStaleStatusResolver(self.instance, graph, LoadingContextForTest(self.instance))
        return {
            f"{key.to_user_string()} {partition or ''}".strip()
            for key in self.instance.all_asset_keys()
            for partition in self.instance.get_materialized_partitions(key) or [None]
            if resolver.get_status(key, partition).value == "STALE"
        }

    def read_metadata(self, asset, partition=None):
        query = dg.AssetRecordsFilter(to_asset_key(asset), asset_partitions=partition and [partition])
        (record,) = self.instance.fetch_materializations(query, limit=1).records
        return {name: entry.value for name, entry in record.asset_materialization.metadata.items()}

    def count_events(self):
        return self.instance.event_log_storage.get_maximum_record_id()


@pytest.fixture(scope="module")
def built_home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("built") / "home")
    create_scored_world(home)
    run_backtests(home, BACKTESTS)
    return home


@pytest.fixture
def catalog(home, built_home):
    shutil.copytree(built_home.root, home.root)
    return Catalog(home)


def get_failure(result):
    (event,) = result.get_step_failure_events()
    return event.event_specific_data.error


def test_an_ingest_marks_descendants_until_each_is_rebuilt(catalog):
    outdated = catalog.read_metadata("scores/quick", SEED_42)["composite"]
    assert catalog.list_stale() == set()
    ingest_revision(catalog.home)
    catalog.run_sensor()
    stale_43 = {f"forecasts/quick {SEED_43}", f"scores/quick {SEED_43}", "leaderboard"}
    assert catalog.list_stale() == stale_43 | {f"forecasts/quick {SEED_42}", f"scores/quick {SEED_42}"}
    assert catalog.read_metadata("scores/quick", SEED_42) == {
        "status": "Stale: forecasts/quick changed or must be rebuilt. Materialize to rebuild it."
    }

    assert catalog.materialize("scores/quick", SEED_42).success
    assert catalog.list_stale() == stale_43
    assert catalog.materialize("leaderboard").success
    assert catalog.list_stale() == set()
    composites = [catalog.read_metadata("scores/quick", key)["composite"] for key in (SEED_42, SEED_43)]
    (row,) = catalog.read_metadata("leaderboard")["leaderboard"].records
    assert min(composites) > outdated + 0.1
    assert row.data["composite"] == pytest.approx(sum(composites) / 2, abs=1e-3)
    event_count = catalog.count_events()
    catalog.run_sensor()
    assert catalog.count_events() == event_count > 0


@pytest.mark.parametrize("partition_limit", [100, 1])
def test_a_recipe_edit_marks_its_results_until_it_is_reverted(catalog, monkeypatch, partition_limit):
    for module in (events, dg._core.definitions.data_version):
        limit = partition_limit + 1  # Dagster ignores a parent of which this many partitions are read.
        monkeypatch.setattr(module, "SKIP_PARTITION_DATA_VERSION_DEPENDENCY_THRESHOLD", limit)
    catalog.home.recipes.write_text(RECIPES.replace("8", "16"))
    catalog.run_sensor()
    results = {f"{kind}/quick {key}" for kind in ("forecasts", "scores") for key in (SEED_42, SEED_43)}
    assert catalog.list_stale() == results | {"leaderboard"}
    catalog.home.recipes.write_text(RECIPES)
    catalog.run_sensor()
    assert catalog.list_stale() == set()


def test_undo_restores_the_earlier_scores(catalog):
    expected = catalog.read_metadata("scores/quick", SEED_42)["composite"]
    ingest_revision(catalog.home)
    run_backtests(catalog.home, BACKTESTS[:1])
    undo_ingest(catalog.home)
    catalog.run_sensor()
    assert catalog.list_stale() == set()
    assert catalog.read_metadata("scores/quick", SEED_42)["composite"] == expected


def test_a_deleted_catalog_is_restored_from_the_artifacts(catalog):
    expected = catalog.read_metadata("scores/quick", SEED_43)
    shutil.rmtree(catalog.home.dagster)
    catalog.run_sensor()
    assert catalog.read_metadata("scores/quick", SEED_43) == expected
    assert catalog.list_stale() == set()


def test_a_round_names_its_parents_even_when_stale(catalog):
    assert catalog.materialize("submissions", ROUND, recipe="quick", seed=43).success
    catalog.run_sensor()
    assert catalog.list_stale() == set()
    metadata = catalog.read_metadata("submissions", ROUND)
    assert list(metadata["parents"]) == [f"forecaster/baseline[{SEED_43}]", f"round_inputs[{FOLD}]"]
    graph = build_definitions(catalog.home).resolve_asset_graph()
    assert to_asset_key("forecaster/baseline") in graph.get(to_asset_key("submissions")).parent_keys

    ingest_revision(catalog.home)
    catalog.run_sensor()
    assert f"submissions {ROUND}" in catalog.list_stale()
    assert catalog.read_metadata("submissions", ROUND)["parents"] == metadata["parents"]


def test_results_of_an_earlier_version_are_stale(home):
    create_scored_world(home)
    home.dagster.mkdir()
    (home.dagster / "dagster.yaml").write_text(PREVIOUS_CONFIG)
    (edition := home.rounds / ROUND / "2").mkdir(parents=True)
    catalog = Catalog(home)
    for asset, partition in (("scores/baseline", SEED_42), ("leaderboard", None), ("sweep", "study")):
        event = dg.AssetMaterialization(to_asset_key(asset), None, {"composite": 1.317}, partition)
        catalog.instance.report_runless_asset_event(event)
    catalog.run_sensor()
    expected = {f"scores/baseline {SEED_42}", "leaderboard", "sweep study", f"submissions {ROUND}"}
    assert catalog.list_stale() == expected
    assert list(catalog.read_metadata("scores/baseline", SEED_42)) == ["status"]
    assert catalog.read_metadata("submissions", ROUND)["folder"] == str(edition)
    assert (home.dagster / "dagster.yaml").read_text() == get_packaged_path("dagster.yaml").read_text()


def test_an_edited_instance_configuration_is_kept(home):
    home.dagster.mkdir(parents=True)
    (home.dagster / "dagster.yaml").write_text(PREVIOUS_CONFIG.replace("runs: 2", "runs: 5"))
    assert open_instance(home).get_concurrency_config().run_queue_config.max_concurrent_runs == 5


def test_only_backfills_are_limited(home):
    queue = open_instance(home).get_concurrency_config().run_queue_config
    assert queue.max_concurrent_runs == -1
    assert queue.tag_concurrency_limits == [{"key": "dagster/backfill", "limit": 2}]


@pytest.mark.parametrize(
    ("asset", "partition", "cause"),
    [
        ("submissions", "2024-01-13", "set `allow_stale: true` in the launchpad"),
        ("scores/pooled", "2022-23|42", "Season 2022-23 has no hub ensemble with truth"),
    ],
)
def test_a_run_fails_with_its_cause_before_any_fit(catalog, asset, partition, cause):
    error = get_failure(catalog.materialize(asset, partition))
    assert cause in error.message and "--allow-stale" not in error.message
    assert error.cause is None and error.context is None
    assert build_graph(catalog.home).store.list_partitions("forecaster/pooled") == []


def test_an_empty_home_stores_no_forecast(home):
    error = get_failure(Catalog(home).materialize("forecasts/baseline", SEED_42))
    assert "tapestry ingest" in error.message
    assert build_graph(home).store.list_partitions("forecasts/baseline") == []


def test_the_report_asset_writes_its_page_to_the_home(catalog):
    assert catalog.materialize("report").success
    assert "quick" in (catalog.home.root / "report.html").read_text()
    assert catalog.read_metadata("report")["path"] == str(catalog.home.root / "report.html")
    assert catalog.list_stale() == set()


def test_an_ingest_marks_only_the_prefixed_keys_of_its_domain(home, tmp_path):
    cases = build_cases("cases,AT,2024-12-22,4", "cases,AT,2024-12-29,5")
    hub = create_hub(tmp_path, cases | build_forecasts())
    hub.commit("2025-01-10T12:00Z", build_cases("cases,AT,2025-01-05,6"))
    catalog, partition = Catalog(home), "2024-25|42"
    for name in ("other-hub", "alpine"):
        ingest(home, [write_description(tmp_path, name=name)])
        run_backtests(home.select_domain(name), [BacktestKey("baseline", "2024-25", 42)])
    outdated = catalog.read_metadata("alpine/scores/baseline", partition)["composite"]

    hub.commit("2025-01-14T12:00Z", build_cases("cases,AT,2025-01-05,10"))
    ingest(home, [write_description(tmp_path)])
    catalog.run_sensor()
    results = {f"alpine/{kind}/baseline {partition}" for kind in ("forecasts", "scores")}
    assert catalog.list_stale() == results | {"alpine/leaderboard"}
    assert catalog.materialize("alpine/scores/baseline", partition).success
    assert catalog.list_stale() == {"alpine/leaderboard"}
    assert catalog.read_metadata("alpine/scores/baseline", partition)["composite"] > outdated
    assert catalog.read_metadata("other-hub/scores/baseline", partition)["composite"] == outdated
