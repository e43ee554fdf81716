"""The Dagster UI in Chromium. Screenshots go to `$TAPESTRY_SCREENSHOTS` if that is set.

The tests share one server and one home. State is polled through GraphQL, which costs less than a page.
"""

import json
import os
import shutil
from datetime import timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from tapestry_assets.assets.backtests import run_backtests
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_assets.engine.scheduler import build
from tapestry_assets.settings.home import Home
from tapestry_assets.store.ledger import undo_ingest
from tapestry_assets.submissions.editions import find_newest_edition
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.scoring.summary import COMPOSITE, summarize_scores
from tests.commands import run_command, start_command, wait_for_command
from tests.described_hubs import build_cases, build_forecasts, create_hub, write_description
from tests.scored_world import (
    RECIPES,
    create_scored_world,
    get_due_round,
    ingest_recent_weeks,
    ingest_revision,
)
from tests.small_world import FOLD, add_plugin, build_plugin_source
from tests.ui_server import serve_ui, wait_until

pytestmark = pytest.mark.ui
PAGE_TIMEOUT_MS = 60_000
SEED_42, SEED_43 = f"{FOLD}|42", f"{FOLD}|43"
# It depends on the store's files, which include later releases.
LEAKING_PANEL = '{"flu_admissions": np.eye(2) * len(list(Home.default().store.rglob("*.parquet")))}'
DESIGN = f"{{recipes: baseline, protocols: [realtime, finalized], seasons: {FOLD}, seeds: 42, samples: 8}}"
DIALOG_TITLE = "Launch runs to materialize"
# A forecaster whose fit lasts as long as the file `hold` exists in the home.
BLOCKING_PLUGIN = """
import time
import mine

class Model(mine.Model):
    def fit(self, training, seed):
        while (mine.Home.default().root / "hold").exists():
            time.sleep(0.2)
        return super().fit(training, seed)
"""

expect.set_options(timeout=PAGE_TIMEOUT_MS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serve a home that has two backtests, and whose `dagster/` directory has been deleted since."""
    home = Home(tmp_path_factory.mktemp("served") / "home")
    create_scored_world(home)
    ingest_recent_weeks(home)
    add_plugin(home, build_plugin_source(fit=LEAKING_PANEL))
    (home.plugins / "blocking.py").write_text(BLOCKING_PLUGIN)
    with home.recipes.open("a") as recipes:
        recipes.write(f"{RECIPES}blocking: {{forecaster: 'blocking:Model', samples: 8}}\n")
    (home.sweeps / "designs").mkdir(parents=True)
    (home.sweeps / "designs" / "tiny.yaml").write_text(DESIGN)
    run_backtests(home, [BacktestKey("quick", FOLD, seed) for seed in (42, 43)])
    shutil.rmtree(home.dagster)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAPESTRY_HOME", str(home.root))
        with serve_ui(home) as server:
            yield server


@pytest.fixture(scope="module")
def browser_context():
    """One context for all tests, so that the UI's scripts are compiled once."""
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        context = browser.new_context(viewport={"width": 1280, "height": 900}, reduced_motion="reduce")
        context.set_default_timeout(PAGE_TIMEOUT_MS)
        yield context


@pytest.fixture
def page(browser_context, request):
    with browser_context.new_page() as page:
        yield page
        save_screenshot(page, request.node.name)


def save_screenshot(page, name):
    if directory := os.environ.get("TAPESTRY_SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{name.replace('/', '-')}.png")


def open_asset(page, server, asset, partition=None):
    query = f"view=partitions&partition={partition}" if partition else "view=overview"
    page.goto(f"{server.url}/assets/{asset}?{query}")


def expect_request(page, text):
    """Wait, after the block, for the response to a request whose body contains `text`."""
    return page.expect_response(lambda response: text in (response.request.post_data or ""))


def click_materialize(page, next_locator):
    page.get_by_role("button", name="Materialize").first.click()
    confirm = page.get_by_role("button", name="Confirm")  # Dagster warns of parents that were never built.
    confirm.or_(next_locator).first.wait_for()
    if confirm.count():
        confirm.click()


def launch(page, server, asset, partition=None, query=""):
    """Materialize an asset from its page, which is then left so that it stops polling the server."""
    open_asset(page, server, asset, partition and partition + query)
    with expect_request(page, "mutation Launch"):
        click_materialize(page, page.get_by_text(DIALOG_TITLE if partition else "Launched run"))
        if partition:
            page.get_by_role("button", name="Launch").click()
    page.goto("about:blank")


def compute_composite(home, seed):
    """Return the true score from a copy of the home, which leaves the served one as it is."""
    copy = Home(home.root.with_name("copy"))
    shutil.rmtree(copy.root, ignore_errors=True)
    shutil.copytree(home.store, copy.store)
    copy.recipes.write_text(RECIPES)
    node = BacktestKey("quick", FOLD, seed).get_recipe_partition("scores")
    scores = build(build_graph(copy), [node]).resolver.load(node).read_table()
    return summarize_scores(scores).set_index("signal").loc[COMPOSITE, "relative_wis"]


def expect_fresh_score(page, server, partition, composite):
    open_asset(page, server, "scores/quick", partition)
    expect(page.get_by_text(str(round(composite, 4)), exact=True)).to_be_visible()
    assert server.read_asset("scores/quick", partition)["staleStatus"] == "FRESH"
    expect(page.get_by_text("Unsynced")).to_be_hidden()


def expect_stale_score(page, server, partition):
    open_asset(page, server, "scores/quick", partition)
    expect(page.get_by_text("Unsynced")).to_be_visible()
    expect(page.get_by_text("Stale: forecasts/quick changed or must be rebuilt")).to_be_visible()
    expect(page.get_by_text("rel_wis")).to_be_hidden()


def test_ui_demo_builds_the_demo_first(page, home):
    with serve_ui(home.demo, "--demo") as server:
        open_asset(page, server, "leaderboard")
        expect(page.get_by_text("small-pooled").first).to_be_visible()
        expect(page.get_by_text("Synthetic data").first).to_be_visible()
        assert server.read_asset("leaderboard")["staleStatus"] == "FRESH"
        open_asset(page, server, "scores/small-pooled", "2025-26|42")  # It has all six signals.
        expect(page.get_by_role("columnheader", name="cov_90")).to_be_in_viewport(ratio=1)


def test_a_deleted_catalog_is_restored_and_the_score_table_fits_1280_pixels(page, server):
    expect_fresh_score(page, server, SEED_42, compute_composite(server.home, 42))
    expect(page.get_by_role("columnheader", name="cov_90")).to_be_in_viewport(ratio=1)
    expect(page.get_by_alt_text("Relative WIS by signal")).to_have_js_property("naturalWidth", 390)


def test_the_lineage_shows_each_folds_permitted_seasons(page, server):
    page.goto(f"{server.url}/assets/scores/quick?view=lineage&lineageScope=upstream&lineageDepth=9")
    for asset in ("releases", "vintages", "training_panel", "donor_library", "round_inputs"):
        expect(page.get_by_text(asset, exact=True).first).to_be_attached()
    page.goto(f"{server.url}/asset-groups/training_panel")
    expect(
        page.get_by_text("Fold 2024-25 reads before-2022-23, 2022-23, 2023-24", exact=True)
    ).to_be_visible()


def test_a_recipe_edit_marks_the_scores_without_a_click(page, server):
    recipes = server.home.recipes.read_text()
    server.home.recipes.write_text(recipes.replace(RECIPES, RECIPES.replace("8", "16")))
    try:
        server.wait_for_status("STALE", "scores/quick", SEED_42)
        expect_stale_score(page, server, SEED_42)
    finally:
        server.home.recipes.write_text(recipes)
    server.wait_for_status("FRESH", "leaderboard")


def test_an_ingest_marks_each_seed_until_it_or_the_leaderboard_is_materialized(page, server):
    outdated = compute_composite(server.home, 42)
    ingest_revision(server.home)
    composites = [compute_composite(server.home, seed) for seed in (42, 43)]
    assert min(composites) > outdated + 0.1
    server.wait_for_status("STALE", "leaderboard")
    expect_stale_score(page, server, SEED_42)

    with server.expect_runs():
        launch(page, server, "scores/quick", SEED_42)
    expect_fresh_score(page, server, SEED_42, composites[0])
    expect_stale_score(page, server, SEED_43)
    save_screenshot(page, "stale-seed")

    with server.expect_runs():
        launch(page, server, "leaderboard")
    server.wait_for_status("FRESH", "scores/quick", SEED_43)
    open_asset(page, server, "leaderboard")
    expect(page.get_by_text(str(round(sum(composites) / 2, 3)), exact=True)).to_be_visible()


@pytest.mark.parametrize(
    ("asset", "partition", "cause"),
    [
        ("submissions", "2024-01-13", "set `allow_stale: true` in the launchpad"),
        ("scores/c1", "2022-23|42", "Season 2022-23 has no hub ensemble with truth"),
    ],
    ids=["stale data", "no ensemble"],
)
def test_a_run_fails_with_its_cause_before_any_fit(page, server, asset, partition, cause):
    with server.expect_runs("FAILURE") as run_ids:
        launch(page, server, asset, partition)
    page.goto(f"{server.url}/runs/{run_ids[0]}")
    expect(page.get_by_text(cause).first).to_be_visible()
    expect(page.get_by_text("--allow-stale")).to_have_count(0)
    store = build_graph(server.home).store
    assert store.list_partitions("forecaster/c1") == []
    assert SEED_42 not in store.list_partitions("forecaster/pooled")


def test_runs_are_named_and_commands_block_no_backfill(page, server):
    (hold := server.home.root / "hold").touch()
    commands = [
        start_command("backtest", "--recipe", "blocking", "--season", FOLD, "--seed", seed, "--workers", 1)
        for seed in (42, 43)
    ]
    try:
        wait_until(lambda: sum(run["status"] == "STARTED" for run in server.list_runs()) == 2)
        with server.expect_runs(count=2) as run_ids:
            launch(page, server, "scores/mine", FOLD, "&seed_range=43,44")
    finally:
        hold.unlink()
        for command in commands:
            wait_for_command(command)
    page.goto(f"{server.url}/runs")
    expect(page.get_by_text("materialize_scores")).to_have_count(2)
    expect(page.get_by_text("asset: scores/blocking")).to_have_count(2)
    expect(page.get_by_text(f"partition: {SEED_43}").first).to_be_visible()
    expect(page.get_by_text("__ephemeral_asset_job__")).to_have_count(0)
    save_screenshot(page, "runs")
    page.goto(f"{server.url}/runs/{run_ids[0]}?logs=Computing")
    expect(page.get_by_text(f"Computing forecaster/mine[{FOLD}|")).to_be_visible()


def test_a_sweep_from_the_ui_shows_its_ranking_and_shares_its_results(page, server):
    with server.expect_runs():
        launch(page, server, "sweep", "tiny")
    ranking = json.loads(run_command("sweep", "tiny", "--status", "--json"))["comparisons"][0]["ranking"]
    assert {row["protocol"] for row in ranking} == {"finalized", "realtime"}
    page.goto(f"{server.url}/assets/sweep?view=events")
    expect(page.get_by_text(f"{ranking[0]['composite']:.4f}")).to_be_visible()


def test_a_planted_leak_fails_the_audit_job(page, server):
    with server.expect_runs("FAILURE") as run_ids:
        page.goto(f"{server.url}/locations/tapestry/jobs/audit_fold/playground")
        page.get_by_text("No missing config").wait_for()
        page.get_by_placeholder("Partition").click()
        with expect_request(page, SEED_42):
            page.get_by_text(SEED_42).click()
        page.get_by_text(f"partition: {SEED_42}").wait_for()
        with expect_request(page, "recipe: mine"):
            page.locator(".CodeMirror").first.evaluate(
                "e => e.CodeMirror.setValue('ops: {audit: {config: {recipe: mine}}}')"
            )
        page.get_by_role("button", name="Launch Run").click()
        page.wait_for_url("**/runs/*")
        page.goto("about:blank")
    page.goto(f"{server.url}/runs/{run_ids[0]}")
    expect(page.get_by_text(f"Audit verdict: leak. forecaster/mine[{SEED_42}]").first).to_be_visible()


def test_the_sensor_makes_the_round_again_after_undo(page, server):
    def read_newest_forecasts():
        (path,) = find_newest_edition(server.home, get_due_round()).directory.glob("*/model-output/*/*.csv")
        return path.read_bytes()

    with server.expect_runs():
        page.goto(f"{server.url}/locations/tapestry/sensors/on_new_release")
        with expect_request(page, "mutation StartSensor"):
            page.locator("label:has(input[type=checkbox])").first.click()
        page.goto("about:blank")
    expected = read_newest_forecasts()
    with server.expect_runs():
        ingest_recent_weeks(server.home, week_count=1, scale=3, minutes=1)
    assert read_newest_forecasts() != expected
    with server.expect_runs():
        undo_ingest(server.home)
    assert read_newest_forecasts() == expected
    open_asset(page, server, "submissions", str(get_due_round()))
    expect(page.get_by_text(f"rounds/{get_due_round()}/3")).to_be_visible()


def test_forecast_shows_its_round_and_parents_in_the_catalog(page, server, tmp_path):
    run_command("forecast", "--date", "2023-09-16", "--recipe", "quick", "--out", tmp_path)
    parent = {"path": ["forecaster", "baseline"]}  # It appears once the server has reloaded itself.
    wait_until(lambda: parent in server.read_asset("submissions").get("dependencyKeys", []))
    server.wait_for_status("FRESH", "submissions", "2023-09-16")
    open_asset(page, server, "submissions", "2023-09-16")
    expect(page.get_by_text("rounds/2023-09-16/1")).to_be_visible()
    expect(page.get_by_text(f"forecaster/baseline[{SEED_42}]")).to_be_visible()


def test_the_due_round_is_the_first_choice_on_its_wednesday(page, server):
    due = get_due_round()
    page.clock.set_system_time(CDC_DEADLINES.get_usual_deadline(due) - timedelta(hours=7))
    open_asset(page, server, "submissions")
    click_materialize(page, page.get_by_text(DIALOG_TITLE))
    page.get_by_text("Select a partition").first.click()
    expect(page.get_by_role("menu").get_by_text("20").first).to_have_text(str(due))
    save_screenshot(page, "round-list")
    open_asset(page, server, "submissions")
    page.get_by_role("link", name=f"Select round {due}").click()
    click_materialize(page, page.get_by_text(DIALOG_TITLE))
    expect(page.get_by_role("dialog").get_by_text(str(due)).first).to_be_visible()
    expect(page.get_by_role("button", name="Launch 1 run")).to_be_enabled()


def test_a_new_domain_appears_with_its_lineage_and_takes_a_backfill(page, server, tmp_path):
    hub = create_hub(
        tmp_path, build_cases("cases,AT,2024-12-22,4", "cases,AT,2024-12-29,5") | build_forecasts()
    )
    hub.commit("2025-01-10T12:00Z", build_cases("cases,AT,2025-01-05,6"))
    run_command("ingest", write_description(tmp_path))
    server.wait_for_status("MISSING", "alpine/scores/quick", "2024-25|42")
    page.goto(f"{server.url}/assets/alpine/scores/quick?view=lineage&lineageScope=upstream&lineageDepth=9")
    expect(page.get_by_text("training_panel", exact=True).first).to_be_attached()
    save_screenshot(page, "domain-lineage")
    with server.expect_runs(count=2):
        launch(page, server, "alpine/scores/quick", "2024-25", "&seed_range=43,44")
    for seed in (43, 44):
        server.wait_for_status("FRESH", "alpine/scores/quick", f"2024-25|{seed}")
