"""Test the real data against independently computed figures."""

import pandas as pd
import pytest

from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_models.scoring.tasks import build_scored_tasks
from tests.ingest_helpers import query_rows, query_values

pytestmark = pytest.mark.pack


def test_the_hubs_give_the_known_tasks_and_ensemble_scores(pack_home, pack):
    home = pack_home
    expected = pd.read_csv(pack / "known-scores.csv").query("model.str.endswith('-ensemble')")
    assert queries.query_scorable_seasons(home) == sorted(set(expected["season"]))
    truth = queries.query_truth(home)
    for row in expected.itertuples():
        tasks = build_scored_tasks(
            queries.query_hub_forecasts(home, row.season, ensemble_only=True), truth, row.season
        )
        scores = tasks.loc[tasks["signal"] == row.signal, "ensemble_wis"]
        assert (len(scores), scores.sum()) == (row.tasks, pytest.approx(row.wis_sum, abs=1e-5))


@pytest.mark.parametrize(
    ("sample", "release_table", "signal"),
    [
        ("nhsn_hrd_selected_columns.csv", "nhsn", "rsv_admissions"),
        ("ILINet.csv", "ilinet", "ili_percent"),
        ("ILINet_national.csv", "ilinet", "ili_percent"),
        ("ICL_NREVSS_Clinical_Labs.csv", "clinical_labs", "flu_positivity"),
    ],
)
def test_downloads_agree_with_the_release_tables(home, pack, sample, release_table, signal):
    ingest(home, [pack / "native" / sample])
    table = pd.read_parquet(pack / "releases" / f"{release_table}.parquet").query("signal == @signal")
    expected = {
        (row.location, str(row.week_end)): row.value for row in table.sort_values("released").itertuples()
    }
    actual = query_values(home, signal=signal)
    assert len(actual) > 250 and actual == pytest.approx({cell: expected[cell] for cell in actual}, abs=1e-4)


def test_recorded_api_responses_load(home, pack):
    ingest(
        home, [pack / "native" / name for name in ("nhsn_hrd_api.json", "nssp_api.json", "nssp_raw.parquet")]
    )
    assert query_values(home, signal="covid_admissions")["02", "2024-11-09"] == 13
    assert query_values(home, signal="covid_ed")["37", "2025-08-02"] == 0.0093
    assert query_rows(home, "SELECT count(DISTINCT location) FROM latest WHERE signal = 'flu_ed'") == [
        ("52",)
    ]
