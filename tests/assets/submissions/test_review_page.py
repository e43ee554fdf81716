"""The review page. `test_round_files.py` checks it against the files that a round writes."""

import html
import re
import subprocess
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from tapestry_assets.submissions.decision_log import read_decisions
from tapestry_assets.submissions.review import page as review
from tapestry_assets.submissions.round_content import PreviousRound, RoundContent
from tapestry_assets.submissions.scorecard import Scorecard
from tapestry_models.data.cdc import CDC
from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.hub.anomalies import Anomaly, find_anomalies
from tapestry_models.hub.decisions import Adjustment, Mask
from tapestry_models.hub.extra_targets import CATEGORIES
from tapestry_models.hub.round_forecast import build_round_forecast
from tapestry_models.hub.rules import build_default_rules
from tapestry_models.hub.tables import build_submission_rows
from tapestry_models.recipes.recipe import Baseline, Recipe
from tests import pages
from tests.ingest_helpers import run_cli
from tests.pages import MARKUP
from tests.review_inputs import build_array_view, build_flat_forecast, build_history

browser = pages.browser
OHIO, WYOMING = CDC.location_indices["39"], CDC.location_indices["56"]


@pytest.fixture(scope="module")
def content():
    """A FluSight round in which Wyoming's newest admissions triple, and Ohio's ED forecast is widened."""
    counts, shares = build_history(CDC), build_history(CDC, 0.01)
    counts[:, CDC.location_indices["US"]] *= 51
    counts[-1, WYOMING] = 300
    view = build_array_view(CDC, flu_admissions=counts, flu_ed=shares)
    forecast = build_round_forecast(
        FittedRecipe(Recipe(forecaster=Baseline(), samples=100), 1, {}), view, None, 50
    )
    reference, signals = view.reference_date, list(FLUSIGHT.targets)
    tables = {
        FLUSIGHT.name: build_submission_rows(FLUSIGHT, forecast, build_default_rules(FLUSIGHT, reference))
    }
    scope = {"signals": ["flu_ed"], "locations": ["39"], "first_round": reference, "last_round": reference}
    decision = Adjustment(id=1, made_at=datetime(2026, 1, 7, tzinfo=UTC), reason=MARKUP, widen=2, **scope)
    previous = PreviousRound(build_flat_forecast(CDC, [100] * 3 + [np.nan] * 3).quantiles, MARKUP)
    anomalies = [Anomaly("source", None, MARKUP), *find_anomalies(view, forecast, signals)]
    summary = {
        "model": MARKUP,
        "signal": "flu_ed",
        "tasks": 8,
        "provisional_tasks": 3,
        "rank": 2,
        "ranked_models": 9,
    }
    gains = [
        summary | {"decision": 1, "description": "mask", "reason": MARKUP, "relative_wis_gain": gain}
        for gain in (0.5, -0.25)
    ]
    scorecard = Scorecard.from_dict({"season": "2025-26", "summary": [summary], "decisions": gains})
    return RoundContent(
        MARKUP, view, forecast, tables, signals, anomalies, [MARKUP], [decision], 2, [], previous, scorecard
    )


@pytest.fixture(scope="module")
def page_path(content, tmp_path_factory):
    path = tmp_path_factory.mktemp("review") / "review.html"
    path.write_text(review.render_review_page(content))
    return path


@pytest.fixture
def lakes_page_path(home, tmp_path):
    pages.ingest_lakes(home, tmp_path)
    run_cli("forecast", "--domain=lakes", "--date=2026-01-10", "--recipe=baseline", f"--out={tmp_path}")
    return tmp_path / "2026-01-10-lakes-review.html"


def read_section(page_path, name):
    markup = re.search(rf'(?s)<section id="{name}">(.*?)</section>', page_path.read_text())[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def test_users_text_stays_text(page_path):
    assert "<img src=x" not in page_path.read_text()
    for name in ("warnings", "decisions", "last-round", "scorecard"):
        assert MARKUP in read_section(page_path, name)


def test_warnings_have_names_for_headings_and_the_commands_that_act_on_them(page_path):
    warnings = read_section(page_path, "warnings")
    assert re.search(
        "Missing or late data .* Wyoming: jump .* could cost .* Wyoming, Flu admissions", warnings
    )
    assert "tapestry mask --signal=flu_admissions --location=56 --week=2026-01-03 --reason=" in warnings
    assert "tapestry exclude --target=flu_admissions --location=56 --date=2026-01-10 --reason=" in warnings


def test_the_last_round_is_scored_and_the_scorecard_marks_provisional_outcomes(page_path):
    # Of 53 reports, Wyoming's and the US's lie above a forecast of about 100. No ED forecast was sent.
    assert re.search(
        r"Below 95% Flu admissions 53 [\d.]+ 96% 96% 2 0$", read_section(page_path, "last-round")
    )
    assert "Flu ED visits – – 2 of 9 – – 8 (3 provisional)" in read_section(page_path, "scorecard")


def test_a_decision_is_named_once_above_its_gains(page_path):
    expected = f"mask: {MARKUP} Flu ED visits +0.5000 8 (3 provisional) Flu ED visits -0.2500"
    assert expected in read_section(page_path, "scorecard")


def test_a_mask_marks_a_chart_only_if_the_chart_has_its_weeks(content):
    fields = {"id": 1, "made_at": datetime(2026, 1, 7, tzinfo=UTC), "signals": ["flu_ed"]}
    masks = [
        Mask(reason=week, first_week=week, last_week=week, **fields) for week in ("2025-07-05", "2025-07-12")
    ]
    data = pages.read_page_data(review.render_review_page(replace(content, decisions=masks)))
    assert [decision["text"][-10:] for decision in data["decisions"]] == ["2025-07-12"]


def test_over_the_limit_the_flagged_and_largest_locations_are_kept(content, monkeypatch):
    monkeypatch.setattr(review, "MAX_SERIES", 4)
    page = review.render_review_page(replace(content, previous=None, scorecard=None))
    data = pages.read_page_data(page)
    assert [location["key"] for location in data["locations"]] == ["56", "US"]
    assert pages.unpack_array(data["targets"][0]["reported"])[:, data["historyWeeks"] - 1].tolist() == [
        300,
        5100,
    ]
    assert "leaves out the 51 smallest locations" in page and "nothing to score" in page


def test_the_offered_commands_pass_through_a_shell_and_act_on_their_series(home, lakes_page_path):
    page = lakes_page_path.read_text()
    assert "<img src=x" not in page and "<b>visits" not in page
    for command in re.findall("<dd><code>(.*?)</code>", page.partition("<template")[0]):
        script = f"""tapestry() {{ printf '%s\\0' "$@"; }}; {html.unescape(command)}"""
        run_cli(*subprocess.check_output(["bash", "-c", script], text=True).split("\0")[:-1])
    decisions = read_decisions(home.select_domain("lakes"))
    assert {decision.signals for decision in decisions} == {("<b>visits",)}
    assert {(decision.kind, *decision.locations) for decision in decisions} >= {
        ("mask", f"-{MARKUP} / 0-17"),
        ("exclude", f"-{MARKUP} / 0-17"),
        ("exclude", "kent / 0-17"),
    }


def list_tiles(page):
    return page.locator(".tile b").all_text_contents()


@pytest.mark.ui
def test_filters_lead_to_a_location_whose_every_output_is_drawn(content, page_path, browser):
    with pages.open_page(browser, page_path, "desktop") as page:
        assert (len(list_tiles(page)), list_tiles(page)[0]) == (53, "Wyoming")
        pages.select_options(page, target=FLUSIGHT.targets["flu_ed"], show="decided")
        assert list_tiles(page) == ["Ohio"]
        pages.select_options(page, target=FLUSIGHT.targets["flu_admissions"], show="missed")
        page.get_by_role("link", name=re.compile("^Wyoming 300")).click()
        page.reload()
        drawn = pages.wait_for_render(page).eval_on_selector_all(
            "figure",
            """figures => figures.flatMap((figure) =>
                (figure.querySelector(".chart")?.data ?? [{ meta: "pmf", y: [1] }])
                    .filter(({ meta, y }) => meta && y.some(Number.isFinite))
                    .map(({ meta }) => [figure.dataset.target, meta]))""",
        )
        rows = content.tables[FLUSIGHT.name]
        assert set(map(tuple, drawn)) == set(zip(rows["target"], rows["output_type"], strict=True))
        expected = [f"{share:.0%}" for share in content.forecast.rate_change[:, WYOMING].T[::-1].ravel()]
        assert page.locator(".categories td").all_text_contents() == expected
        assert page.locator(".categories tbody th").count() == len(CATEGORIES)
        assert "went from 110 to 300" in page.locator("figure").first.text_content()
        assert re.search(
            r"50%: .* to .*95%: .* to ", pages.read_hover(page, page.locator(".chart").first, 0.85)
        )
        pages.check_layout(page)
        pages.check_printed_charts(page)
        page.emulate_media(media="screen")
        page.keyboard.press("Escape")
        assert list_tiles(pages.wait_for_render(page)) == ["Wyoming", "United States"]


@pytest.mark.ui
def test_on_a_phone_names_stay_text_and_a_swipe_scrolls(lakes_page_path, browser):
    with pages.open_page(browser, lakes_page_path, "phone") as page:
        page.fill("#search", "<IMG")
        pages.select_options(page, group="0-17")
        assert list_tiles(page) == [f"-{MARKUP} / 0-17"]
        pages.check_layout(page)
        page.locator(".tile").tap()
        assert pages.wait_for_render(page).text_content("#location-name") == f"-{MARKUP} / 0-17"
        assert "95%: " in pages.read_hover(page, page.locator(".chart"), 0.85)
        page.locator("figure summary").first.tap()
        page.set_viewport_size({"width": 390, "height": 400})
        pages.check_layout(page)
        pages.check_swipe_scrolls(page, page.locator(".chart"))
