"""What a plug-in can see, and what it can carry between rounds."""

from datetime import UTC, date, datetime

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from tapestry_assets import api
from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.rounds import materialize_round
from tapestry_assets.assets.submissions import RoundRequest
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_assets.store.user_sql import run_query
from tapestry_assets.store.visibility import get_visibility_limit, limit_visibility
from tapestry_assets.submissions.model_files import read_forecasts
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.errors import LeakError
from tapestry_models.signals import QUANTILE_COLUMNS
from tests import small_world
from tests.ingest_helpers import Clone, build_forecast_file
from tests.small_world import FOLD, add_plugin, ingest_rows

STATEFUL_PLUGIN = """
import numpy as np

calls = []

class Model:
    class_total = 0

    def fit(self, training, seed):
        return {"total": np.zeros(1)}

    def predict(self, state, view, samples, rng):
        calls.append(view.round)
        Model.class_total += 10
        state["total"] += 100
        self.total = getattr(self, "total", 0) + 1000
        return np.full((samples, 6, 4, 53), len(calls) + Model.class_total + state["total"] + self.total)
"""
CONSTANT_PLUGIN = """
from importlib import import_module
from pathlib import Path
import numpy as np
from threadpoolctl import threadpool_info
from tapestry_assets.settings.home import Home
from tapestry_assets.store.user_sql import run_query

class Model:
    def fit(self, training, seed):
        return {{}}

    def predict(self, state, view, samples, rng):
        day = str(view.reference_date)
        return np.full((samples, 6, 4, 53), float({expression}))
"""


def test_field_case_44_no_state_survives_a_round(home):
    ingest_rows(home, small_world.build_releases())
    add_plugin(home, STATEFUL_PLUGIN)
    materialize_round(build_graph(home), date(2023, 9, 16), RoundRequest(recipe="mine"), ExecutionOptions())
    submitted = read_forecasts(list(home.rounds.glob("*/1/flusight/model-output/*/*.csv")))
    for table in (api.forecasts("mine", FOLD), submitted):
        rows = table.query("signal == 'flu_admissions' and location == 'US' and horizon >= 0")
        assert np.unique(rows[list(QUANTILE_COLUMNS)]).tolist() == [1111]


def add_constant_plugin(home, expression):
    ingest_rows(home, small_world.build_releases())
    add_plugin(home, CONSTANT_PLUGIN.format(expression=expression))


def list_forecast_values():
    return np.unique(api.forecasts("mine", FOLD).query("signal == 'flu_admissions'")["q0.5"]).tolist()


def test_no_state_survives_in_a_module_imported_by_name(home):
    add_constant_plugin(home, 'next(import_module("counter").values)')
    (home.plugins / "counter.py").write_text("values = iter(range(5, 99))")
    assert list_forecast_values() == [5]


def test_a_plugin_gets_one_thread(home):
    add_constant_plugin(home, 'max(library["num_threads"] for library in threadpool_info())')
    with threadpool_limits(2):
        assert list_forecast_values() == [1]


def test_an_edit_during_a_build_restarts_it(home):
    edit = "Path(__file__).write_text(Path(__file__).read_text().replace(str(70 + 7), str(88)))"
    add_constant_plugin(home, f"77 + 0 * ({edit} if 77 < 80 and day == '2023-08-19' else 0)")
    assert list_forecast_values() == [88]


def test_new_hub_forecasts_make_a_plugins_forecasts_stale(home, tmp_path):
    add_constant_plugin(
        home, 'list(run_query(Home.default(), "SELECT count(*) > 0 FROM hub_forecasts"))[1][0] == "true"'
    )
    assert list_forecast_values() == [0]
    path = "model-output/FluSight-ensemble/2023-08-19-FluSight-ensemble.csv"
    clone = Clone(tmp_path / "hub").commit(
        "2023-11-01T00:00Z", {path: build_forecast_file("2023-08-19", 100)}
    )
    ingest(home, [str(clone)])
    assert list_forecast_values() == [0, 1]


def test_the_store_ends_at_the_limit(world):
    deadline = CDC_DEADLINES.get_deadline(date(2025, 1, 18))
    expected = queries.query_as_of(world, deadline, "flu_admissions")
    with limit_visibility(deadline):
        assert api.as_of("2025-01-15", "flu_admissions").equals(expected)
        assert queries.query_truth(world)["week_end"].max().date() == date(2025, 1, 11)
        newest = list(run_query(world, "SELECT max(reference_date), max(released) FROM hub_forecasts"))
        assert newest[1] == ("2025-01-11", "2025-01-09 04:00:01+00")
        with pytest.raises(LeakError, match="as of 2025-01-16 is not available"):
            api.as_of("2025-01-16", "flu_admissions")
        with limit_visibility(datetime.now(UTC)):
            assert get_visibility_limit() == deadline
    assert get_visibility_limit() is None
