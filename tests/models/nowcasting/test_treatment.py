import numpy as np
import pytest

from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.interface import build_forecaster
from tapestry_models.notes import collect_notes
from tapestry_models.nowcasting.treatment import build_simulator
from tapestry_models.recipes.named import RECIPES
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.recipes.reporting import Correction, Errors, Nowcaster, Treatment
from tapestry_models.recipes.treatments import STUDY_TREATMENTS, TREATMENTS
from tapestry_models.signals import TARGETS
from tests.models.reporting.builders import EARLY, ERROR_BY_AGE, LATEST, build_training, compute_log_errors

TREATED = {name: transform(RECIPES["c1-scheduled"]) for name, transform in TREATMENTS.items()}
ORIGINS = np.concatenate([EARLY[20:30], LATEST[20:30]])


def draw_newest_errors(training, correction, signals=TARGETS, origins=ORIGINS):
    treatment = Treatment(errors=Errors(), correction=correction)
    drawn = build_simulator(treatment, training, signals, 0)(origins)(np.random.default_rng(0))
    return compute_log_errors(training, drawn, origins, signals)[:, :, 0]


def test_the_study_has_12_direct_10_two_stage_and_8_joint_treatments():
    networks = [TREATED[name].forecaster for name in STUDY_TREATMENTS]
    kinds = [(bool(network.treatment.correction), bool(network.reconstruction)) for network in networks]
    assert kinds == [(False, False)] * 12 + [(True, False)] * 10 + [(False, True)] * 8
    for name in STUDY_TREATMENTS:
        recipe = TREATED[name]
        assert recipe.correction == recipe.forecaster.treatment.correction
        assert (recipe.protocol, recipe.forecaster.fitting.masking) == ("scheduled", 0)


def test_treatments_are_distinct_valid_recipes():
    assert len({recipe.digest for recipe in TREATED.values()}) == len(TREATED)
    assert all(Recipe.model_validate(recipe.model_dump()) == recipe for recipe in TREATED.values())


def test_controls_match_their_treatments():
    assert TREATED["finalized"] == RECIPES["c1-scheduled"]
    assert TREATED["mixture"].forecaster == TREATED["finalized"].forecaster
    for name in (name for name in TREATED if name.startswith("strict")):
        recipe, control = TREATED[name], TREATED[f"strict-{name.split('-')[1]}-control"]
        assert (recipe.protocol, recipe.forecaster.fitting.masking) == ("strict", 0.2)
        assert recipe.correction == control.correction
        assert recipe.forecaster.model_copy(update={"treatment": Treatment()}) == control.forecaster


def test_every_treatment_trains_and_changes_what_the_network_learns():
    rng = np.random.default_rng(0)
    error = ERROR_BY_AGE[:, None] * rng.uniform(0, 2, (52, 13, 53))
    error[rng.random(error.shape) < 0.05] = np.nan
    training = build_training(error, signals=("flu_admissions", "flu_ed"))
    for values in training.panel.series.values():
        values[:, 6:] = values[EARLY[26:]] = np.nan  # Little data keeps the fits quick.
    states = set()
    networks = {recipe.forecaster for recipe in TREATED.values()}
    for network in networks:
        one_epoch = network.model_copy(update={"fitting": network.fitting.model_copy(update={"epochs": 1})})
        state = build_forecaster(one_epoch).fit(training, 0)
        assert np.isfinite(state["weights"]).all()
        states.add(state["weights"].tobytes())
    assert len(states) == len(networks)


def test_treatment_rejects_a_non_network_forecaster():
    with pytest.raises(TapestryError, match="baseline"):
        TREATMENTS["local-half"](RECIPES["baseline"])


@pytest.mark.parametrize("kind", ["chain", "ridge", "tree"])
def test_half_correction_halves_training_input_errors(kind):
    training = build_training(signals=("flu_admissions", "flu_ed"))
    correction = Correction(
        nowcaster=Nowcaster(kind=kind, signals="admissions"), strength=0.5, signals="admissions"
    )
    errors = draw_newest_errors(training, correction, ("flu_ed", "flu_admissions"))
    np.testing.assert_allclose(errors[:, 0], -0.2, atol=1e-5)
    np.testing.assert_allclose(errors[:, 1], -0.1, atol=0.02)


def test_training_inputs_are_corrected_out_of_season():
    """Only the early season has errors, so the model fitted without it learns no correction."""
    nowcaster = Nowcaster(kind="ridge", features="age", errors=Errors(latest_season="settled"))
    errors = draw_newest_errors(build_training(), Correction(nowcaster=nowcaster))
    np.testing.assert_allclose(errors[:10], -0.2, atol=1e-5)
    np.testing.assert_allclose(errors[10:], 0, atol=0.02)


def test_single_training_season_is_uncorrected_with_a_note():
    training, correction = (
        build_training(seasons=("2024-25",)),
        Correction(nowcaster=Nowcaster(kind="ridge")),
    )
    with collect_notes() as notes:
        errors = draw_newest_errors(training, correction, origins=LATEST[20:30])
    np.testing.assert_allclose(errors, -0.2, atol=1e-5)
    assert "Only one training season has flu_admissions" in notes[0]


def test_a_share_of_training_episodes_is_corrected():
    correction = Correction(nowcaster=Nowcaster(kind="ridge"), share=0.25)
    errors = draw_newest_errors(build_training(), correction, origins=ORIGINS.repeat(15)).mean(axis=(1, 2))
    assert set(errors.astype(float).round(1)) == {0, -0.2}
    assert (errors > -0.1).mean() == pytest.approx(0.25, abs=0.07)
