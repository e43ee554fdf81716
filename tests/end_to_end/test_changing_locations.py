"""A past round's forecast does not depend on locations or groups that are added or removed later."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tapestry_assets import api
from tapestry_models.data.domain import Location
from tapestry_models.hub.round_forecast import build_round_forecast
from tests.described_hubs import (
    build_cases,
    build_config,
    build_forecasts,
    build_task,
    create_hub,
    write_description,
)
from tests.ingest_helpers import write_csv
from tests.model_helpers import FIRST_ROUND, build_archive, fit_recipe
from tests.small_domains import ALPINE

QUICK_RECIPE = "quick: {base: pooled, forecaster: {steps: 20, copies: 1}, samples: 64}"
LAKES = """
name: lakes
locations: locations.csv
targets: {visits: {unit: count}}
group_columns: [age]
release_tables: [releases.csv]
"""


@pytest.fixture(autouse=True)
def prepare_home(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home.root.mkdir()
    home.recipes.write_text(QUICK_RECIPE)


def test_a_later_release_adds_a_location_a_group_and_the_first_parent():
    def write_round():
        write_csv(Path("releases.csv"), *rows, header="location,age,week_end,released,value")
        api.ingest_sources("lakes.yaml")
        api.write_round("output", "2025-01-11", "quick", domain="lakes")
        return next(Path("output/lakes").rglob("*.csv")).read_text()

    rng, weeks = np.random.default_rng(0), pd.date_range(end="2025-01-04", periods=30, freq="W-SAT").date
    rows = [
        f"{location},18+,{week},{week + timedelta(days=3)},{rng.poisson(30)}"
        for location in ("kent", "lake")
        for week in weeks
    ]
    Path("lakes.yaml").write_text(LAKES)
    write_csv(Path("locations.csv"), "athens,south", "kent,", "lake,", "south,", header="location,parent")
    expected = write_round()
    rows += [
        f"{series},{week},2025-01-09,70"
        for series in ("athens,18+", "kent,0-17", "kent,18+")
        for week in weeks
    ]
    assert write_round() == expected


def test_a_location_that_the_hub_removes_stays_in_backtests_and_leaves_the_files(tmp_path):
    weeks = pd.date_range(end="2024-12-29", periods=12, freq="W-SUN").date
    cases = [
        f"cases,{location},{week},{size + week.day}"
        for location, size in (("AT", 5), ("Zürich", 50))
        for week in weeks
    ]
    hub = create_hub(tmp_path, build_cases(*cases) | build_forecasts())
    hub.commit("2025-01-10T12:00Z", build_cases(*cases, "cases,AT,2025-01-05,6"))
    api.ingest_sources(write_description(tmp_path))
    expected = api.forecasts("quick", domain="alpine")

    hub.commit("2025-01-12T12:00Z", build_config(build_task(location=["Zürich"])))
    api.ingest_sources(write_description(tmp_path))
    pd.testing.assert_frame_equal(api.forecasts("quick", domain="alpine"), expected, check_exact=True)
    assert api.scores("quick", domain="alpine")["location"].tolist() == ["AT"]
    api.write_round("output", "2025-01-08", "quick", domain="alpine")
    assert set(pd.read_csv(next(Path("output/alpine").rglob("*.csv")))["location"]) == {"Zürich"}


def test_a_location_with_no_value_yet_does_not_change_the_submitted_samples(home):
    def draw_trajectories(archive):
        fitted = fit_recipe(home, archive, "base: baseline")
        return build_round_forecast(fitted, fitted.build_view(archive, FIRST_ROUND)).trajectories

    archive = build_archive(ALPINE)
    extended = replace(archive, domain=replace(ALPINE, locations=(*ALPINE.locations, Location("SI"))))
    np.testing.assert_array_equal(draw_trajectories(extended)[..., :-1], draw_trajectories(archive))
