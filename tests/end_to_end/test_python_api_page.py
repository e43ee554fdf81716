"""The session of docs/python-api.md on a synthetic table, and what its results must be."""

import json
import re
from contextlib import chdir
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tapestry_assets import api
from tapestry_models.errors import LeakError, TapestryError
from tests.ingest_helpers import run_cli

PAGE = Path(__file__).parents[2] / "docs" / "python-api.md"
*BLOCKS, AUDIT_BLOCK = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
FORMULA_NAME = "=<b>$x$"
WEEKS = pd.date_range("2024-05-04", "2025-02-08", freq="W-SAT")
KEYS = ["county", "age_group", "week_end"]
TABLE = pd.MultiIndex.from_product([["Athens", FORMULA_NAME], ["0-17", "18+"], WEEKS], names=KEYS).to_frame(
    False
)
TABLE["released"] = (TABLE["week_end"] + pd.DateOffset(days=3)).dt.strftime("%Y-%m-%dT12:00Z")
TABLE["flu_visits"] = np.random.default_rng(0).poisson(60 + 50 * np.cos(TABLE["week_end"].dt.dayofyear / 58))


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """The page's variables. Its home and working directory stay selected."""
    directory, variables = tmp_path_factory.mktemp("notebook"), {"__name__": "__main__"}
    with pytest.MonkeyPatch.context() as monkeypatch, chdir(directory):
        monkeypatch.setenv("TAPESTRY_HOME", str(directory / "home"))
        TABLE.to_csv("lakes.csv", index=False)
        for block in BLOCKS:
            exec(block, variables)
        yield SimpleNamespace(**variables)


def test_the_page_lists_every_function():
    assert [name for name in api.__all__ if not re.search(rf"[`.]{name}\b", PAGE.read_text())] == []


def test_queries_give_the_tables_own_names_and_values(session):
    assert session.log[["rows", "status"]].to_numpy().tolist() == [[len(TABLE), "active"]]
    assert list(session.known) == ["location", "age_group", "week_end", "value"]
    expected = TABLE.query("county == 'Athens' and week_end <= '2025-01-04'")["flu_visits"]
    assert session.known["value"].tolist() == expected.tolist()
    assert dict(session.totals.to_numpy()) == TABLE.groupby("age_group")["flu_visits"].sum().to_dict()


def test_samples_give_the_backtests_quantiles(session):
    keys = ["location", "age_group", "horizon"]
    medians = session.samples.groupby(keys, observed=True)["value"].median()
    expected = session.quantiles[session.quantiles["reference_date"] == "2025-01-11"].set_index(keys)["q0.5"]
    assert len(medians) == 8 and np.floor(medians + 0.5).tolist() == expected[medians.index].tolist()


def test_exported_files_score_as_the_baseline_that_they_hold(session):
    rows = session.by_location.query("signal == 'flu_visits'").set_index(["location", "age_group"])
    expected = session.scores.groupby(["location", "age_group"])["wis"].mean()
    assert rows["wis"].to_dict() == pytest.approx(expected.to_dict())
    ratios = rows[["relative_wis", "relative_wis_low", "log_relative_wis_high", "pairwise_wis"]]
    assert ratios.to_numpy() == pytest.approx(1)
    assert any("relative to the `baseline` recipe" in note for note in session.by_location.attrs["notes"])
    with pytest.raises(TapestryError, match="only in the domain cdc"):
        api.score_files("exported", categories=True, domain="lakes")


def test_a_comparison_agrees_with_the_backtests_and_the_command(session):
    is_object = session.comparison["model"] == "LastValue"
    overall = session.comparison[is_object].query("by == 'overall' and signal == 'all'")
    expected = session.summary.query("recipe == 'LastValue' and signal == 'all'")
    assert 1 + overall["change"].to_numpy() == pytest.approx(
        expected[["relative_wis", "log_relative_wis"]].to_numpy()[0]
    )
    files = session.comparison[~is_object]
    assert (files[["change", "low", "high"]].fillna(0) == 0).all(axis=None)
    printed = json.loads(run_cli("compare", "exported", "baseline", "--seed=42", "--domain=lakes", "--json"))
    assert printed == json.loads(files.to_json(orient="records", double_precision=15))


def test_names_stay_text_in_tables_and_figures(session):
    assert set(pd.read_csv("paper/comparison.csv")["location"].dropna()) == {"Athens", f"'{FORMULA_NAME}"}
    assert FORMULA_NAME in set(pd.read_json(StringIO(Path("paper/comparison.json").read_text()))["location"])
    assert ">=&lt;b&gt;$x$ / 18+</text>" in Path("paper/locations.svg").read_text()
    assert Path("paper/comparison.png").read_bytes().startswith(b"\x89PNG")
    assert (
        "=&lt;b&gt;$x$ / 18+"
        in api.plot_comparison(session.comparison, by_location=True).layout.yaxis.ticktext
    )


def test_figures_show_the_tables_values(session):
    overall = session.comparison.query("model == 'LastValue' and by == 'overall'").iloc[0]
    trace = session.overview.data[0]
    assert (trace.x[0], trace.x[0] + trace.error_x.array[0]) == pytest.approx(
        100 * overall[["change", "high"]].to_numpy()
    )
    rows = session.quantiles.query("location == 'Athens' and age_group == '18+'").sort_values(
        ["reference_date", "horizon"]
    )
    assert list(next(session.figure.select_traces({"name": "Median"})).y) == rows["q0.5"][:4].tolist()


@pytest.mark.examples
def test_the_audit_finds_the_baseline_clean(session):
    exec(AUDIT_BLOCK, vars(session))
    assert session.audit[["verdict", "passed"]].to_numpy().tolist() == [["clean", True]]


def test_the_sweep_and_the_round(session):
    assert session.ranking["composite"].tolist() == [1]
    assert session.files["deadline"][0] == session.deadline["deadline"].item()
    assert f"{session.files['deadline'][0]:%F %R}" == "2025-01-09 12:00"
    assert session.checks["is_valid"].tolist() == [True] and session.reproduced["is_identical"].all()
    assert session.effects["wis_gain"][0] < 0  # Doubling a forecast of a steady series hurts.


def test_a_model_queries_its_own_domain_up_to_its_deadline(session):
    class NewestValue(session.LastValue):
        def predict(self, state, view, samples, rng):
            with pytest.raises(LeakError):
                api.as_of(view.reference_date, "flu_visits")
            count = api.sql("SELECT count(*) FROM releases").iloc[0, 0] if view.round % 16 == 0 else 0
            return np.full((samples, *view.domain.draw_shape), count)

    rows = api.forecasts(NewestValue(), "2024-25", settings={"samples": 8}, domain="lakes")
    counts = rows[rows["q0.5"] > 0].groupby("reference_date")["q0.5"].max()
    assert len(counts) and counts.tolist() == [(TABLE["week_end"] < day).sum() for day in counts.index]
