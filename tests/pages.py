"""Read the data of the report and the review page, and drive them in Chromium."""

import base64
import gzip
import json
import re
import shutil
from contextlib import contextmanager
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from tapestry_assets.sources.ingest import ingest

# Breaks out of a script, an attribute, a Plotly label, an address and a shell command, unless it is escaped.
MARKUP = """</script><img src=x onerror="alert(1)"><b>%{y}&a=1#'$(exit 1)"""
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 900}},
    "phone": {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True},
}
LAKES = """
name: lakes
timezone: America/Chicago
targets: {%s: {unit: count}}
group_columns: [age_group]
horizons: [0, 1, 2]
release_tables: [releases.csv]
"""


def ingest_lakes(home, directory):
    """Ingest four counties with two age groups. One county and the signal are named with markup.

    The newest week, 2026-01-03, triples in that county's group `0-17`, and is missing in `kent`'s.
    """
    rng, rows = np.random.default_rng(0), []
    for week in range(40):
        week_end = date(2026, 1, 3) - timedelta(weeks=week)
        for county in ("athens", f"-{MARKUP}", "kent", "007"):
            for age in ("0-17", "18+"):
                value = rng.poisson(100) * (3 if (week, county[0], age) == (0, "-", "0-17") else 1)
                if (week, county, age) != (0, "kent", "0-17"):
                    rows.append(["<b>visits", county, age, week_end, week_end + timedelta(days=2), value])
    columns = ["signal", "location", "age_group", "week_end", "released", "value"]
    pd.DataFrame(rows, columns=columns).to_csv(directory / "releases.csv", index=False)
    (directory / "lakes.yaml").write_text(LAKES % "<b>visits")
    ingest(home, [directory / "lakes.yaml"])
    return home.select_domain("lakes")


def read_page_data(html):
    return json.loads(re.search(r'id="data">(.*?)</script>', html)[1])


def unpack_array(packed):
    planes = np.frombuffer(gzip.decompress(base64.b64decode(packed["data"])), np.uint8).reshape(4, -1)
    return planes.T.copy().view("<f4").reshape(packed["shape"])


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def open_page(browser, path, screen):
    """Yield the rendered page. On exit, assert that it logged no error and requested nothing else."""
    errors, requests = [], set()
    with browser.new_context(**SCREENS[screen]) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
        page.goto(path.as_uri())
        yield wait_for_render(page)
        assert page.locator("img").count() == 0
    assert (errors, requests) == ([], {path.as_uri()})


def wait_for_render(page):
    page.wait_for_function("document.body.dataset.shown === location.hash")
    return page


def select_options(page, **values):
    for control, value in values.items():
        page.select_option(f"#{control}", value)
    wait_for_render(page)


def check_layout(page):
    """Assert that nothing widens the page, that no tick labels overlap, and that each control has a label."""
    problems = page.evaluate("""() => {
        const overlap = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 4 && b.top < a.bottom - 4;
        const ticks = [...document.querySelectorAll(".xtick text, .ytick text")].filter((tick) => !/rotate\\([^0]/.test(tick.getAttribute("transform")));
        const boxes = ticks.map((tick) => tick.getBoundingClientRect());
        return [
            ...ticks.filter((_, index) => boxes.slice(index + 1).some((box) => overlap(boxes[index], box))).map((tick) => tick.textContent),
            ...[...document.querySelectorAll("select, input")].filter(({ labels }) => !labels.length).map(({ id }) => id),
        ];
    }""")  # noqa: E501
    assert not problems, problems
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def check_swipe_scrolls(page, chart):
    chart.evaluate("chart => chart.scrollIntoView({ block: 'center' })")
    read_state = "chart => [scrollY, chart._fullLayout.xaxis.range, chart._fullLayout.yaxis.range]"
    (start, *ranges), box = chart.evaluate(read_state), chart.bounding_box()
    session, x, y = (
        page.context.new_cdp_session(page),
        box["x"] + box["width"] / 2,
        box["y"] + box["height"] * 0.7,
    )
    for step, event in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
        points = [] if event == "touchEnd" else [{"x": x + 3 * step, "y": y - 25 * step}]
        session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": points})
    page.wait_for_function("start => scrollY > start + 50", arg=start, timeout=5000)
    assert chart.evaluate(read_state)[1:] == ranges


def read_hover(page, chart, share):
    """Point at `share` of the chart's width, by touch if the screen has it, and return the label's text."""
    area = chart.locator(".nsewdrag")
    box = area.bounding_box()
    point = area.tap if page.evaluate("navigator.maxTouchPoints") else area.hover
    point(position={"x": share * box["width"], "y": box["height"] / 2}, force=True)
    chart.locator(".hoverlayer text").first.wait_for(timeout=5000)
    return chart.locator(".hoverlayer").text_content()


def check_printed_charts(page):
    """Assert that on a narrower sheet every chart is drawn and fits its figure."""
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    fits = page.evaluate("""() => {
        document.body.style.width = "700px";
        return [...document.querySelectorAll(".chart")].map((chart) => {
            const [plot, figure] = [chart.querySelector(".nsewdrag"), chart.parentElement].map((element) => element.getBoundingClientRect());
            return plot.height > 50 && plot.right <= figure.right && plot.bottom <= figure.bottom;
        });
    }""")  # noqa: E501
    assert fits and all(fits)
