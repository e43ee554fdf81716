"""The API's guard, its imports, and how it resolves models."""

import inspect
import subprocess
import sys
from datetime import UTC, datetime

import pandas as pd
import pytest

from tapestry_assets import api
from tapestry_assets.store.visibility import limit_visibility
from tapestry_models.errors import LeakError, TapestryError
from tests.assets.submissions.test_other_teams_files import CLEAN, save_csv

ALLOWED_IN_MODELS = {"as_of", "sql", "validate_files", "plot_comparison", "save_figure", "write_comparison"}
FUNCTIONS = [name for name in api.__all__ if inspect.isfunction(getattr(api, name))]


def test_every_function_is_documented_and_refused_in_a_model(home):
    for name in FUNCTIONS:
        function = getattr(api, name)
        assert function.__doc__ and "return" in inspect.get_annotations(inspect.unwrap(function))
        if name not in ALLOWED_IN_MODELS:
            with limit_visibility(datetime.now(UTC)), pytest.raises(LeakError, match=f"`api.{name}`"):
                function()


def test_importing_the_api_and_the_command_line_loads_no_data_library():
    code = (
        "import sys, tapestry_assets.api, tapestry_assets.cli; print({'pandas', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_files_of_one_name_are_told_apart_and_compared_with_an_entrant(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = api.as_of("2027-01-01", "flu_admissions", "06").set_index("week_end")["value"]["2026-01-10"]
    for name, error in (("old", 10), ("new", 4)):
        (tmp_path / name).mkdir()
        save_csv(tmp_path / name, CLEAN.assign(value=truth + error))
    rows = api.compare_models("new", "old", "flusight-ensemble", by=(), all_pairs=True)
    first, *others = rows.query("scale == 'natural' and signal == 'all'").itertuples()
    assert (first.model, first.control, first.tasks) == ("Team-model (new)", "Team-model (old)", 1)
    assert first.change == pytest.approx(-0.6) and pd.isna(first.low) and first.caveats == "synthetic data"
    assert [(row.control, row.control_relative_wis) for row in others] == [("FluSight-ensemble", 1)] * 2
    assert "synthetic data" in api.plot_comparison(rows).layout.title.subtitle.text


@pytest.mark.parametrize(
    ("models", "arguments", "message"),
    [
        (["baseline"], {}, "at least two models"),
        (["poled", "baseline"], {}, "Did you mean 'pooled'"),
        (["missing/files", "baseline"], {}, "no such file"),
        (["pooled", "baseline"], {"by": "week"}, "Unknown breakdown"),
        (["pooled", "baseline"], {"seasons": ["2024-25", "2024-25-retro"]}, "cover the same rounds"),
        (["pooled", "baseline"], {"settings": {"samples": 8}}, "only to a forecaster object"),
    ],
)
def test_an_invalid_comparison_is_refused_before_any_fit(world, models, arguments, message):
    with pytest.raises(TapestryError, match=message):
        api.compare_models(*models, **arguments)
