from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from safetensors.numpy import load, save
from threadpoolctl import threadpool_limits

from tapestry_models.data.panel import Reports
from tapestry_models.data.views import build_view
from tapestry_models.notes import collect_notes
from tapestry_models.nowcasting.evaluation import nowcast_table, score_by_age
from tapestry_models.nowcasting.forest import export_forest, fit_booster, predict_forest
from tapestry_models.nowcasting.interface import correct_view, fit_nowcaster, run_nowcaster
from tapestry_models.places import LOCATIONS, SCORED
from tapestry_models.recipes.reporting import Correction, Nowcaster
from tests.models.reporting.builders import ERROR_BY_AGE, LATEST, build_archive, build_training, compute_floor

FLU, ED, ORIGIN = "flu_admissions", "flu_ed", LATEST[26]
SPECS = {
    "chain": Nowcaster(kind="chain"),
    "tree": Nowcaster(kind="tree", signals="admissions"),
    **{features: Nowcaster(kind="ridge", features=features) for features in ("age", "phase", "location")},
}


def build_one_season(error=ERROR_BY_AGE[:, None], signals=(FLU, ED)):
    return build_training(error, ("2024-25",), signals)


@pytest.fixture(scope="module")
def training():
    return build_one_season()


@pytest.fixture(scope="module")
def states(training):
    return {name: load(save(fit_nowcaster(spec, training, 0))) for name, spec in SPECS.items()}


def build_realtime_view(reports, origin=ORIGIN):
    return build_view(build_archive(reports), origin + 1, "realtime")


def correct_panels(spec, state, view, **settings):
    correction = Correction(nowcaster=spec, **{"signals": spec.signals} | settings)
    return [
        corrected_view.panel
        for corrected_view in correct_view(correction, state, view, np.random.default_rng(0))
    ]


def compute_residuals(training, panel):
    """Return log errors `[age, scored location]` of the four newest weeks of flu admissions."""
    weeks = panel.weeks - 1 - np.arange(4)
    floor = compute_floor(training.panel, FLU)[weeks]
    return np.log((panel[FLU][weeks] + floor) / (training.panel[FLU][weeks] + floor))[:, SCORED]


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize("strength", [0.5, 1])
def test_each_nowcaster_recovers_a_known_delay(training, states, name, strength):
    view = build_realtime_view(training.reports.series)
    (panel,) = correct_panels(SPECS[name], states[name], view, strength=strength, signals="admissions")
    assert np.abs(compute_residuals(training, panel) - (1 - strength) * ERROR_BY_AGE[:4, None]).max() < 0.02
    np.testing.assert_array_equal(panel[ED], view.panel[ED])
    np.testing.assert_array_equal(panel[FLU][:-8], view.panel[FLU][:-8])


def test_ridge_finds_location_effects_only_with_location_features_and_a_mild_penalty():
    training = build_one_season(np.resize([0.0, -0.3], len(LOCATIONS)) * (np.arange(13) < 4)[:, None])
    view = build_realtime_view(training.reports.series)

    def compute_max_residual(**settings):
        spec = Nowcaster(kind="ridge", **settings)
        return np.abs(
            compute_residuals(training, *correct_panels(spec, fit_nowcaster(spec, training, 0), view))
        ).max()

    assert (
        compute_max_residual(features="location", penalty=1)
        < 0.04
        < 0.1
        < compute_max_residual(features="age")
    )
    assert compute_max_residual(features="location", penalty=1e4) > 0.1


def test_the_tree_finds_a_delay_that_only_a_covariate_reveals():
    """The covariate is 1 in weeks whose first report is too low. Test data is drawn independently."""
    signals, rng = (FLU, "flu_wastewater"), np.random.default_rng(0)

    def build_marked_training():
        short = rng.random((52, 1, len(LOCATIONS))) < 0.5
        training = build_one_season(-0.02 * short * (np.arange(13) == 0)[:, None], signals)
        training.panel["flu_wastewater"][LATEST] = short[:, 0]
        training.reports["flu_wastewater"][LATEST] = short
        training.panel[FLU][LATEST] *= (jitter := rng.uniform(0.7, 1.3, short.shape).astype("f"))[:, 0]
        training.reports[FLU][LATEST] *= jitter
        return training

    training, later = build_marked_training(), build_marked_training()
    residuals = {}
    for covariates in ((), ("wastewater",)):
        spec = Nowcaster(covariates=covariates, errors={"latest_season": "reported"})
        with collect_notes() as notes:
            (panel,) = correct_panels(
                spec, fit_nowcaster(spec, training, 0), build_realtime_view(later.reports.series)
            )
        residuals[bool(covariates)] = np.abs(compute_residuals(later, panel)[0]).mean()
    assert residuals[True] < 0.7 * residuals[False]
    assert "runs without covid_wastewater, rsv_wastewater" in notes[0]


def test_exported_forest_matches_lightgbm_predictions():
    rng = np.random.default_rng(0)
    design = np.hstack([rng.integers(4, size=(3000, 1)), rng.normal(size=(3000, 4))]).astype("f")
    labels = design[:, 0] * design[:, 1] + np.abs(design[:, 2]) + design[:, 3]
    design[(design[:, 1] < -1), 1] = design[(design[:, 2] > 1), 2] = np.nan
    labels += 2 * np.isnan(design[:, 2])
    model = fit_booster(design, labels, rng.uniform(0.5, 2, 3000), 100)
    forest = export_forest(model, 100, 4)
    design[:100, 3] = np.nan  # Never missing in training.
    on_edge = np.isfinite(forest["threshold"])
    design[np.arange(on_edge.sum()) + 100, forest["feature"][on_edge] + 1] = forest["threshold"][on_edge]
    actual = predict_forest(forest, design[:, 1:].T)[np.arange(3000), design[:, 0].astype(int)]
    np.testing.assert_allclose(actual, model.predict(design), atol=1e-5)
    assert set(forest["missing_left"].ravel()) == {0, 1}


def test_forest_without_splits_predicts_the_mean_label():
    design = np.full((50, 3), np.nan, np.float32)
    forest = export_forest(fit_booster(design, np.arange(50.0), None, 10), 10, 1)
    assert forest["leaves"].shape == (10, 64, 1)
    np.testing.assert_allclose(predict_forest(forest, design[:, 1:].T), 24.5)


@pytest.mark.parametrize("name", ["tree", "location"])
def test_fits_do_not_depend_on_the_thread_count(training, states, name):
    with threadpool_limits(3):
        state = fit_nowcaster(SPECS[name], training, 0)
    assert state and save(state) == save(states[name])


@pytest.mark.parametrize("name", ["tree", "phase"])
def test_too_few_reports_give_no_correction_and_a_note(training, name):
    view = build_realtime_view(training.reports.series)
    for insufficient in (
        replace(training, reports=Reports({}, training.panel.weeks)),
        replace(training, seasons=()),
    ):
        spec = SPECS[name].model_copy(update={"noise": 1.0})
        with collect_notes() as notes:
            panels = correct_panels(spec, fit_nowcaster(spec, insufficient, 0), view)
        np.testing.assert_array_equal(panels[0][FLU], view.panel[FLU])
        assert "under 8 windows" in notes[0] and FLU in notes[1]


def test_corrections_are_clipped_and_preserve_gaps():
    reports = {FLU: np.full((ORIGIN + 1, 13, 53), 100, "f"), ED: np.full((ORIGIN + 1, 13, 53), 0.5, "f")}
    reports[FLU][ORIGIN, 0, 0] = np.nan
    model = {"by_age": np.full((1, 4), 9, "f"), "by_location": np.zeros(53, "f")}
    state = {f"{signal}.{name}": array for signal in reports for name, array in model.items()}
    (panel,) = correct_panels(SPECS["age"], state, build_realtime_view(reports))
    np.testing.assert_allclose(panel[FLU][-1, :2], [np.nan, 4 * 105 - 5], rtol=1e-6)
    assert panel[ED][-5:, 0].tolist() == [0.5, 1, 1, 1, 1]


@pytest.mark.parametrize("kind", ["ridge", "chain"])
def test_residual_noise_sd_is_the_error_sd_times_the_scale(kind):
    error = (
        ERROR_BY_AGE[:, None]
        + np.random.default_rng(0).normal(0, 0.1, (52, 13, 53)) * (np.arange(13) == 0)[:, None]
    )
    training = build_training(error, signals=(FLU, ED))
    spec, view = Nowcaster(kind=kind, features="age", noise=0.5), build_realtime_view(training.reports.series)
    panels = correct_panels(
        spec, fit_nowcaster(spec, training, 0), view, signals="admissions", noisy_histories=64
    )
    spread = np.std([compute_residuals(training, panel) for panel in panels], axis=0).mean(axis=1)
    # Half of the simulated SD of 0.1, plus the nowcaster's estimation error.
    assert len(panels) == 64 and 0.045 < spread[0] < 0.075 and spread[3] < 0.01
    np.testing.assert_array_equal(panels[0][ED], view.panel[ED])


@pytest.mark.parametrize("name", SPECS)
def test_field_case_10_all_zeros(training, states, name):
    reports = training.reports[FLU].copy()
    reports[LATEST, :, LOCATIONS.index("50")] = 0
    with collect_notes() as notes:
        (panel,) = correct_panels(SPECS[name], states[name], build_realtime_view({FLU: reports}))
    assert (panel[FLU][LATEST[0] :, LOCATIONS.index("50")] == 0).all()
    assert any(f"No reporting delay can be estimated for {FLU} where" in note for note in notes)
    assert np.abs(compute_residuals(training, panel)[:, :10]).max() < 0.03


def test_a_correction_needs_models_for_its_signals():
    with pytest.raises(ValidationError, match="cannot correct all signals"):
        Correction(nowcaster=Nowcaster(signals="admissions"))


def test_nowcast_table_has_reported_nowcast_and_final_values(training, states):
    archive = build_archive(training.reports.series)
    nowcast = partial(run_nowcaster, SPECS["phase"], states["phase"])
    table = nowcast_table(nowcast, archive, [ORIGIN + 1, ORIGIN + 2])
    assert len(table) == 2 * 2 * 4 * 52
    row = table.set_index(["signal", "reference_date", "location", "age"]).loc[FLU, "2025-02-08", "01", 1]
    assert row["reported"] == training.reports[FLU][ORIGIN - 1, 1, 0]
    assert row["final"] == pytest.approx(training.panel[FLU][ORIGIN - 1, 0])
    assert (score_by_age(table).query("age < 2")["relative_error"] < 0.1).all()


def test_score_by_age_known_values():
    table = pd.DataFrame(
        {
            "signal": FLU,
            "age": [0, 0, 0, 1],
            "reported": [80, 260, np.nan, 100],
            "nowcast": [110, 295, 9, 101],
        }
    ).assign(final=[100, 300, 50, 100], wis=[8, 4, 41, 1], covered_90=[1, 0, 0, np.nan])
    scores = score_by_age(table).drop(columns="signal").to_numpy()
    np.testing.assert_allclose(
        scores, [[0, 2, 0.15, 0.0375, 0.25, 0.03, 0.2, 0.5], [1, 1, 0, 0.01, np.nan, 0.01, np.nan, np.nan]]
    )
