"""The models in `examples/`, in a domain with groups and in one with another calendar."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tapestry_models.errors import TapestryError
from tapestry_models.notes import collect_notes
from tests.model_helpers import FIRST_ROUND, build_archive, fit_recipe, predict_round
from tests.small_domains import ALPINE, LAKES

EXAMPLES = Path(__file__).parents[2] / "examples"
NEEDS_R = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")


@pytest.mark.parametrize("domain", [LAKES, ALPINE], ids=repr)
@pytest.mark.parametrize(
    "forecaster",
    [
        pytest.param("{command: [Rscript, plugins/autoregression.R]}", marks=NEEDS_R, id="R"),
        pytest.param("{path: 'boosted_trees:BoostedTrees', options: {iterations: 5}}", id="scikit-learn"),
        pytest.param(
            "'exponential_smoothing:ExponentialSmoothing'", marks=pytest.mark.examples, id="statsforecast"
        ),
        pytest.param("'pretrained_chronos:Chronos'", marks=pytest.mark.examples, id="chronos"),
    ],
)
def test_an_example_forecasts_every_task_near_the_outcome(home, forecaster, domain):
    shutil.copytree(EXAMPLES, home.plugins)
    archive = build_archive(domain)
    with collect_notes() as notes:
        prediction = predict_round(fit_recipe(home, archive, f"forecaster: {forecaster}"), archive)
    np.testing.assert_array_equal(prediction.is_fallback.any(axis=1), ~domain.is_forecast)
    outcomes = archive.panel(FIRST_ROUND + 1)[domain.target_names[0]][-1]
    quantiles = prediction.quantiles[0, 0]
    np.testing.assert_allclose(quantiles[:, domain.levels.index(0.5)], outcomes, rtol=0.25)
    assert ((quantiles[:, 0] < outcomes) & (outcomes < quantiles[:, -1])).mean() > 0.6
    assert any("may hold the evaluated seasons" in note for note in notes) == ("chronos" in forecaster)


@pytest.mark.parametrize(
    ("result", "message"),
    [("None", "returned NoneType"), ("data", "invalid result: the DataFrame .*output_type_id")],
)
def test_an_invalid_frame_names_the_round(home, result, message):
    home.plugins.mkdir(parents=True)
    source = f"class Model:\n    def predict_frame(self, state, data, request): return {result}"
    (home.plugins / "mine.py").write_text(source)
    archive = build_archive(LAKES)
    with pytest.raises(TapestryError, match=f"Round 2024-08-03: Model.predict_frame .*{message}"):
        predict_round(fit_recipe(home, archive, "forecaster: 'mine:Model'"), archive)


def test_the_documented_dataframe_forecaster_runs(home):
    text = (EXAMPLES.parent / "docs" / "dataframe-models.md").read_text()
    home.plugins.mkdir(parents=True)
    (home.plugins / "spread.py").write_text(text.split("```python")[1].split("```")[0])
    archive = build_archive(LAKES)
    quantiles = predict_round(fit_recipe(home, archive, "forecaster: 'spread:Spread'"), archive).quantiles
    assert quantiles[0, 3, :, LAKES.levels.index(0.75)] == pytest.approx(
        1.2 * archive.panel(FIRST_ROUND)["flu_visits"][-1]
    )
