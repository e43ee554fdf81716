"""The synthetic world has the structure of the real data, and is determined by its seed."""

import pandas as pd
import pytest

from tapestry_assets.sources.ingest import ingest
from tapestry_assets.sources.releases import validate_releases
from tapestry_assets.sources.summary import IngestSummary
from tapestry_assets.sources.synthetic import ingest_world
from tapestry_assets.store import queries
from tapestry_models.errors import TapestryError
from tapestry_models.signals import SIGNALS
from tapestry_models.synthetic.world import simulate_world
from tests.ingest_helpers import write_csv


def test_seed_determines_the_world(home, world_home):
    ingest_world(home)
    ingest_world(home)
    assert queries.hash_store(home) == queries.hash_store(world_home) and queries.is_synthetic(home)
    assert not simulate_world(1).targets["value"].equals(simulate_world(0).targets["value"])


def test_rows_are_valid_and_first_reports_are_underreported(world_home):
    world, summary = simulate_world(0), IngestSummary("world")
    rows = validate_releases(pd.concat([world.targets, world.covariates], ignore_index=True), summary)
    assert not summary.counts and set(rows["signal"]) == set(SIGNALS)
    cells = (
        queries.query_vintages(world_home, "2024-25")
        .query("signal == 'flu_admissions'")
        .groupby(["location", "week_end"])
    )
    assert len(cells) == 53 * 52 and 0.85 < cells["value"].first().sum() / cells["value"].last().sum() < 0.92
    assert queries.query_scorable_seasons(world_home) == ["2023-24", "2024-25", "2025-26"]


def test_synthetic_and_real_data_cannot_share_a_home(home, world_home, tmp_path):
    ingest(home, [write_csv(tmp_path / "a.csv", "flu_admissions,39,2026-01-10,2026-01-14,5")])
    with pytest.raises(TapestryError, match="requires an empty home"):
        ingest_world(home)
    assert not queries.is_synthetic(home)
    with pytest.raises(TapestryError, match="contains the synthetic world"):
        ingest(world_home, [tmp_path / "a.csv"])
