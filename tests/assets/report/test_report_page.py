import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from tapestry_assets.assets.backtests import (
    load_archive,
    load_table,
    materialize_report,
    resolve_backtests,
    run_backtests,
)
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.audit.verdict import RoundVerdict, Verdict
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.lineage import Lineage
from tapestry_assets.engine.partitions import AssetPartition, BacktestKey
from tapestry_assets.engine.scheduler import build
from tapestry_assets.pages.arrays import FAN_LEVELS
from tapestry_assets.pages.rendering import _create_environment, encode_json
from tapestry_assets.report import content
from tapestry_assets.report.backtests import Backtest
from tapestry_assets.report.breakdowns import METRICS
from tapestry_assets.report.leaderboard import LeaderboardEntry, build_leaderboard
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_models.data.cdc import CDC
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.hubs import RATE_CHANGE
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.recipe_nowcasts import build_nowcast
from tapestry_models.hub.extra_targets import CATEGORIES
from tapestry_models.nowcasting.evaluation import nowcast_table, score_by_age
from tapestry_models.nowcasting.revisions import get_newest_weeks
from tapestry_models.places import LOCATIONS
from tapestry_models.recipes.named import RECIPES
from tapestry_models.scoring.summary import summarize_scores
from tapestry_models.weeks import get_season_weeks
from tests import pages
from tests.ingest_helpers import Clone, build_forecast_file, run_cli
from tests.pages import MARKUP, unpack_array
from tests.store_copies import copy_store

browser = pages.browser
SEASON, CALIFORNIA = "2025-26", LOCATIONS.index("06")
FLAT = "flat: {base: baseline, samples: 16, protocol: scheduled}\n"
JOINT = """
joint:
  base: c1
  samples: 8
  forecaster: {reconstruction: 1, treatment: {errors: {}}, fitting: {epochs: 1}}
"""


def build_summary(**ratios):
    """A summary in which each signal has (tasks, relative WIS)."""
    return pd.DataFrame(ratios, index=["tasks", "relative_wis"]).T.assign(coverage_90=0.9)


def copy_two_signals(source, home):
    condition = "signal in ('flu_admissions', 'rsv_ed') and released < '2025-12-10T00:00Z'"
    copy_store(source, home, lambda releases: releases.query(condition))


def store_backtests(home, recipes, seeds=(42,), season=SEASON):
    return run_backtests(home, resolve_backtests(home, recipes, [season], seeds), ExecutionOptions(workers=1))


def write_report(home):
    materialize_report(build_graph(home), home.root / "out.html", ExecutionOptions(workers=1))
    return (home.root / "out.html").read_text()


def read_folds(html):
    return pages.read_page_data(html)["folds"]


@pytest.fixture(scope="module")
def reported(tmp_path_factory, world_home):
    """A home with one recipe on two seeds, its score rows and its report."""
    home = Home(tmp_path_factory.mktemp("reported"))
    copy_two_signals(world_home, home)
    home.recipes.write_text(FLAT)
    return home, store_backtests(home, ["flat"], [42, 43]), write_report(home)


@pytest.fixture(scope="module")
def reported_lakes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lakes")
    home = pages.ingest_lakes(Home(directory / "home"), directory)
    home.recipes.write_text("few: {base: baseline, samples: 8}")
    return home, store_backtests(home, ["few"]), write_report(home)


def render_entries(*entries):
    counts = entries[0].summary["tasks"].drop("all").astype(int)
    board = build_leaderboard(entries, pd.DataFrame({"signal": counts.index.repeat(counts)}), CDC)
    template = '{% from "report/leaderboard.html" import render_leaderboard %}{{ render_leaderboard(board) }}'
    return _create_environment().from_string(template).render(board=board)


def test_names_are_escaped_in_the_leaderboard_and_in_json():
    html = render_entries(LeaderboardEntry(MARKUP, "hub", MARKUP, build_summary(flu_ed=(10, 1), all=(10, 1))))
    assert "<img src=x" not in html and html.count("&lt;img src=x") == 2
    assert "<" not in encode_json([MARKUP]) and json.loads(encode_json([MARKUP])) == [MARKUP]


def test_an_audit_is_shown_as_a_grid_of_rounds():
    rounds = [RoundVerdict(round="2025-01-04"), RoundVerdict(round="2025-01-11", cause=MARKUP)]
    verdict = Verdict(recipe="flat", season=SEASON, seed=42, protocol="realtime", cutoff=None, rounds=rounds)
    template = '{% from "report/backtest.html" import render_audits %}{{ render_audits(backtest) }}'
    html = _create_environment().from_string(template).render(backtest={"audits": [verdict.to_dict()]})
    assert re.findall(r">([\d-]+ \w+)</span>", html) == ["2025-01-04 clean", "2025-01-11 leak"]
    assert "<img src=x" not in html and "&lt;img src=x" in html


def test_notes_and_assets_are_escaped_in_the_report(reported, monkeypatch):
    graph = build_graph(reported[0])
    monkeypatch.setattr(Backtest, "notes", [MARKUP])
    monkeypatch.setattr(Lineage, "build_season_grid", lambda _: pd.DataFrame(MARKUP, [MARKUP], [MARKUP]))
    monkeypatch.setattr(graph.store, "write", lambda artifact: outputs.append(artifact.content.decode()))
    outputs, node = [], AssetPartition("report")
    build(graph, [node], forced=[node])
    assert "<img src=x" not in outputs[0] and outputs[0].count("&lt;img src=x") == 4


def test_an_entrant_with_few_tasks_is_marked_and_one_that_lacks_a_signal_has_no_composite():
    recipe = build_summary(flu_ed=(100, 0.8), rsv_ed=(100, np.nan), all=(200, 0.85))
    entrant = build_summary(flu_ed=(74, 0.5), all=(74, 0.5))
    html = render_entries(
        LeaderboardEntry("a", "realtime", "", recipe), LeaderboardEntry("b", "hub", "", entrant)
    )
    cells = re.findall(r"<td[^>]*>([*\w.]*)</td>", html)
    assert cells == ["0.850", "0.800", "undefined", "", "*0.500", ""]


def test_the_report_gives_the_backtests_mean_and_its_caveats(reported):
    _, rows, html = reported
    assert f"<b>{rows[rows['signal'] == 'all']['relative_wis'].mean():.3f}</b>" in html
    for label in (
        "on synthetic data",
        "Final values stand in",
        "saw later data",
        "Hub baseline",
        "forecaster/",
    ):
        assert label in html


def test_the_charts_hold_the_forecasts_and_the_values_known_at_the_deadline(reported):
    home, _, html = reported
    (fold,) = read_folds(html)
    day = pd.Timestamp(fold["rounds"][4])
    forecasts = load_table(home, BacktestKey("flat", SEASON, 42), "forecasts").query(
        "signal == 'flu_admissions' and location == '06'"
    )
    expected = forecasts[forecasts["reference_date"] == day][[f"q{level}" for level in FAN_LEVELS]]
    fans = unpack_array(fold["recipes"][0]["fans"])
    assert fans[0, CALIFORNIA, 4].tolist() == expected.to_numpy().tolist()
    as_of = queries.query_as_of(home, CDC_DEADLINES.get_deadline(day.date()), "flu_admissions", "06")["value"]
    known, final = unpack_array(fold["known"]), unpack_array(fold["final"])
    assert known[0, CALIFORNIA, 4, :3].tolist() == as_of.tolist()[:-4:-1]
    truth = queries.query_truth(home).set_index(["signal", "location", "week_end"])["value"]
    newest = truth["flu_admissions", "06", day - pd.Timedelta(weeks=1)]
    assert final[0, CALIFORNIA, fold["weeks"].index(f"{day:%Y-%m-%d}") - 1] == newest != as_of.iloc[-1]


@pytest.mark.parametrize("location", [None, "06", "US"])
def test_the_charts_by_round_and_horizon_are_the_command_lines_summaries(reported, location):
    home, _, html = reported
    (recipe,) = read_folds(html)[0]["recipes"]
    scores = pd.concat(load_table(home, BacktestKey("flat", SEASON, seed), "scores") for seed in (42, 43))
    scores = scores[
        (scores["signal"] == "flu_admissions")
        & scores["location"].isin([location] if location else LOCATIONS)
    ]
    expected = pd.concat(
        summarize_scores(scores, by).query("signal != 'all'") for by in (["reference_date"], ["horizon"], [])
    )
    array = unpack_array(recipe["locationScores" if location else "scores"])[0]
    actual = pd.DataFrame(array[LOCATIONS.index(location)] if location else array, columns=METRICS).dropna()
    np.testing.assert_allclose(actual[["wis", "covered_90"]], expected[["relative_wis", "coverage_90"]], 1e-6)
    np.testing.assert_allclose(
        actual.eval("dispersion + overprediction + underprediction"), actual["wis"], 1e-6
    )


def test_a_recipe_compared_with_the_ensemble_has_the_leaderboards_score(reported):
    _, rows, html = reported
    comparisons = read_folds(html)[0]["comparisons"]
    assert comparisons["models"][:2] == ["Hub ensemble", "flat"] and "Hub baseline" in comparisons["models"]
    expected = rows.groupby("signal", sort=False)["relative_wis"].mean()
    actual = {signal: 1 + change for signal, _, _, _, change, _, _ in comparisons["pairs"]["1 0"]}
    assert actual == pytest.approx(expected.to_dict())


def test_a_domain_with_no_hub_is_scored_against_the_baseline_and_its_names_stay_text(reported_lakes):
    _, rows, html = reported_lakes
    assert f"<b>{rows['relative_wis'].iloc[-1]:.3f}</b>" in html
    assert "1 is the baseline recipe" in html and "FluSight" not in html
    assert "<img src=x" not in html and "<b>visits" not in html
    (fold,) = read_folds(html)
    assert f"-{MARKUP} / 0-17" in [location["label"] for location in fold["locations"]]
    assert unpack_array(fold["recipes"][0]["fans"]).shape == (1, 8, len(fold["rounds"]), 3, 7)


def test_over_the_limit_the_largest_and_worst_locations_are_kept_and_overall_scores_stay(
    reported_lakes, monkeypatch
):
    home, _, html = reported_lakes
    graph, node, outputs = build_graph(home), AssetPartition("report"), []
    monkeypatch.setattr(content, "MAX_SERIES", 3)
    monkeypatch.setattr(graph.store, "write", lambda artifact: outputs.append(artifact.content.decode()))
    build(graph, [node], forced=[node])
    (full,), (limited,) = read_folds(html), read_folds(outputs[0])
    assert "5 locations have no charts of their own" in outputs[0]
    worst = unpack_array(full["recipes"][0]["locationTotals"])[0, :, 0].argmax()
    assert all(
        full["locations"][index] in limited["locations"] for index in (worst, *full["largestLocations"])
    )
    kept = [full["locations"].index(location) for location in limited["locations"]]
    np.testing.assert_array_equal(unpack_array(limited["final"]), unpack_array(full["final"])[:, kept])
    assert limited["recipes"][0]["scores"] == full["recipes"][0]["scores"]


def test_rate_changes_are_scored_beside_the_ensembles_newest_file(home, world_home, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "tapestry_assets.sources.ingest.is_synthetic", lambda _: False
    )  # So that a hub may be ingested.
    condition = "signal == 'flu_admissions' and released < '2025-08-28T00:00Z'"
    copy_store(world_home, home, lambda releases: releases.query(condition))
    clone, path = Clone(tmp_path / "hub"), "model-output/FluSight-ensemble/2025-08-16-FluSight-ensemble.csv"
    for commit_time, probability in (("2026-01-01T00:00Z", 0.1), ("2026-01-02T00:00Z", 0.2)):
        rows = [f"2025-08-16,{RATE_CHANGE},0,2025-08-16,56,pmf,{name},{probability}" for name in CATEGORIES]
        lines = [*build_forecast_file("2025-08-16", 10).splitlines()[:-1], *rows]
        ingest(home, [str(clone.commit(commit_time, {path: "\n".join(lines)}))])
    home.recipes.write_text(FLAT)
    store_backtests(home, ["flat"])
    cells = re.findall(r"<td>(?:<b>)?([\d.]+)", write_report(home).partition('id="extra-targets"')[2])
    ratio, score, ensemble_score, task_count = map(float, cells)
    # Wyoming is stable in August, so a uniform forecast scores 2 * (0.2**2 + 0.4**2).
    assert (
        (ensemble_score, task_count) == (0.4, 1)
        and ratio == pytest.approx(score / 0.4, abs=0.002)
        and ratio < 1
    )


def test_the_default_recipes_nowcast_reduces_the_error_of_first_reports(reported):
    archive, rounds = load_archive(reported[0], SEASON), get_season_weeks(SEASON)[8:12]
    pooled, unchanged = (
        score_by_age(nowcast_table(nowcast, archive, rounds)).set_index(["signal", "age"])["relative_error"]
        for nowcast in (build_nowcast(RECIPES["pooled"], {}), get_newest_weeks)
    )
    assert pooled["flu_admissions", 0] < 0.9
    assert unchanged["flu_admissions", 0] == 1


def test_the_default_backtest_runs_if_none_is_stored(home, world_home, monkeypatch):
    copy_two_signals(world_home, home)
    home.recipes.write_text(FLAT)
    monkeypatch.setattr("tapestry_assets.assets.backtests.DEFAULT_RECIPE", "flat")  # `pooled` takes minutes.
    run_cli("report", "--out", str(home.root / "out.html"), "--workers", "1")
    (fold,) = read_folds(html := (home.root / "out.html").read_text())
    assert (fold["title"], [recipe["name"] for recipe in fold["recipes"]]) == (SEASON, ["flat"])
    assert "seeds 42, 43, 44" in html


def test_several_backtests_are_reported_without_those_of_removed_recipes(home, world_home):
    copy_two_signals(world_home, home)
    home.recipes.write_text(FLAT + JOINT + "removed: {base: flat, samples: 8}")
    store_backtests(home, ["flat", "joint", "removed"], [43])
    store_backtests(home, ["flat"], [7, 43], "2023-24")
    home.recipes.write_text(FLAT + JOINT)
    newer, older = read_folds(write_report(home))
    assert [(recipe["name"], recipe["seed"]) for recipe in older["recipes"]] == [("flat", 7)]
    joint, flat = newer["recipes"]
    assert [(recipe["name"], recipe["seed"]) for recipe in (joint, flat)] == [("joint", 43), ("flat", 43)]
    assert "reconstruction" in joint["nowcastMethod"] and flat["nowcastMethod"] is None
    assert np.nanmax(unpack_array(newer["nowcasters"][joint["nowcaster"]]["values"])[0, CALIFORNIA]) > 0


def test_a_report_of_an_empty_home_names_the_missing_data(home):
    with pytest.raises(TapestryError, match="tapestry ingest"):
        write_report(home)


def read_chart_values(page):
    return page.eval_on_selector_all(
        ".chart", "charts => charts.map(({ data }) => data.flatMap(({ y }) => y))"
    )


@pytest.mark.ui
def test_the_controls_change_every_chart_and_a_reload_keeps_the_view(reported, browser):
    with pages.open_page(browser, reported[0].root / "out.html", "desktop") as page:
        overall = read_chart_values(page)
        assert len(overall) == 8 and all(any(values) for values in overall)
        pages.select_options(page, location="06", second="Hub baseline")
        assert all(new != old for new, old in zip(read_chart_values(page), overall, strict=True))
        page.fill("#round", "3")
        day, expected = (
            page.evaluate("DATA.folds[0].rounds[3]"),
            read_chart_values(pages.wait_for_render(page)),
        )
        page.reload()
        assert read_chart_values(pages.wait_for_render(page)) == expected
        assert page.get_by_role("slider", name="Round").get_attribute("aria-valuetext") == day
        assert page.input_value("#second") == "Hub baseline" and page.locator("#comparison tr").count() == 3
        assert re.search(r"50%: .* to .*95%: .* to ", pages.read_hover(page, page.locator("#one-round"), 0.9))
        pages.check_layout(page)
        pages.check_printed_charts(page)


@pytest.mark.ui
def test_on_a_phone_a_swipe_scrolls_and_the_leaderboard_keeps_its_names(reported, browser):
    with pages.open_page(browser, reported[0].root / "out.html", "phone") as page:
        pages.check_layout(page)
        name = page.locator(".board tbody th").first
        left = name.bounding_box()["x"]
        assert (
            name.evaluate(
                "name => (name.closest('.scroll').scrollBy(999, 0), name.closest('.scroll').scrollLeft)"
            )
            > 0
        )
        assert name.bounding_box()["x"] == left
        assert "95%: " in pages.read_hover(page, page.locator("#one-round"), 0.9)
        pages.check_swipe_scrolls(page, page.locator("#season-fans"))


@pytest.mark.ui
def test_a_name_with_markup_survives_the_address_and_a_chart_label(reported_lakes, browser):
    with pages.open_page(browser, reported_lakes[0].root / "out.html", "phone") as page:
        page.locator("#wis-by-location a", has_text=f"{MARKUP} / 0-17").click()
        page.evaluate("name => (DATA.folds[0].recipes[0].name = name)", MARKUP)
        page.fill("#round", "3")
        pages.wait_for_render(page)
        assert page.text_content("#season-fans-title").startswith(f"<b>visits, -{MARKUP} / 0-17")
        assert MARKUP in page.locator("#season-fans .legendtext").all_text_contents()
        pages.check_layout(page)


@pytest.mark.ui
@pytest.mark.pack
def test_the_real_report_is_small_and_ranks_the_real_entrants(pack_home, home, browser):
    shutil.copytree(pack_home.store, home.store)
    store_backtests(home, ["baseline"])
    html, path = write_report(home), home.root / "out.html"
    assert path.stat().st_size < 15e6
    assert re.search(r"(?s)CMU-TimeSeries((?!</tr>).)*>0\.899<", html)
    with pages.open_page(browser, path, "phone") as page:
        pages.check_layout(page)
