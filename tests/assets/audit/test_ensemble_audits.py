from dataclasses import replace

import pytest

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.audit.audit import audit_backtest
from tapestry_assets.engine.partitions import BacktestKey
from tapestry_models.forecasting import ensemble
from tapestry_models.forecasting.rounds import FittedRecipe
from tests.assets.audit.conftest import SynchronousExecutor
from tests.model_helpers import write_script
from tests.small_world import FOLD, build_plugin_source

RECIPES = """
hub: {forecaster: {hub_model: FluSight-ensemble}, samples: 8}
flat: {base: baseline, samples: 8}
learned:
  ensemble: {members: [flat, hub], weights: learned, method: mean}
  samples: 8
  targets: [flu_admissions]
"""


@pytest.fixture(scope="module")
def audit_recipe(create_audited_home):
    home = create_audited_home(build_plugin_source(), RECIPES)
    return lambda name: audit_backtest(SynchronousExecutor(), build_graph, home, BacktestKey(name, FOLD, 42))


def test_a_hub_model_is_declared(audit_recipe):
    verdict = audit_recipe("hub")
    assert (verdict.outcome, verdict.trials) == ("declared", [])
    assert "FluSight-ensemble" in verdict.declared[0]


def test_weights_learned_from_later_outcomes_are_a_leak(audit_recipe, monkeypatch):
    """The planted leak scores the earlier rounds on the season's final values, in one round."""
    build_view, get_outcomes, archives = FittedRecipe.build_view, ensemble.get_outcomes, []

    def record_archive(fitted, archive, round_):
        if fitted.recipe.targets:
            archives.append(archive)
        return build_view(fitted, archive, round_)

    def get_final_outcomes(view, round_):
        is_leaking = str(view.reference_date) == "2023-08-26"
        return get_outcomes(
            replace(view, panel=archives[-1].panel(view.round + 4)) if is_leaking else view, round_
        )

    monkeypatch.setattr(FittedRecipe, "build_view", record_archive)
    monkeypatch.setattr(ensemble, "get_outcomes", get_final_outcomes)
    verdict = audit_recipe("learned")
    assert verdict.outcome == "leak"
    assert [item.round for item in verdict.rounds if item.cause] == ["2023-08-26"]
    assert verdict.declared[0].startswith("Member hub. ")


@pytest.mark.examples
@pytest.mark.parametrize(
    ("hook", "outcome"),
    [
        ('factor = 1 + sum(item.stat().st_size for item in os.scandir("store/parts")) % 97 / 97', "leak"),
        ('rows = [row | {"value": 5} for row in rows]', "inconclusive"),
    ],
)
def test_a_command_beside_the_home_is_audited(create_audited_home, hook, outcome):
    home = create_audited_home(build_plugin_source())
    command = write_script(home, hook).replace("plugins/", "../")
    (home.plugins / "model.py").rename(home.root.parent / "model.py")
    home.recipes.write_text(f"mine: {{forecaster: {{command: {command}}}, samples: 8}}")
    verdict = audit_backtest(SynchronousExecutor(), build_graph, home, BacktestKey("mine", FOLD, 42))
    assert verdict.outcome == outcome
    assert not home.assets.exists()
