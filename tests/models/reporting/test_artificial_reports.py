from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapestry_models.data.panel import Panel, Reports
from tapestry_models.data.training import Training
from tapestry_models.notes import collect_notes
from tapestry_models.nowcasting.treatment import build_simulator, find_always_masked
from tapestry_models.places import LOCATIONS, US
from tapestry_models.recipes.reporting import Correction, Errors, Nowcaster, Treatment
from tapestry_models.reporting.donors import count_donor_windows
from tapestry_models.reporting.transport import apply_error, compute_error
from tapestry_models.signals import ED_SHARES, TARGETS
from tapestry_models.weeks import get_season_weeks
from tests.models.reporting.builders import (
    EARLY,
    ERROR_BY_AGE,
    LATEST,
    build_training,
    compute_floor,
    compute_log_errors,
)

FLU, ED = "flu_admissions", "flu_ed"
MID_SEASON = EARLY[22:40]  # Episodes whose nearest donors have all their weeks inside the donor season.
MATCHES = ("local", "calendar", "phase", "synchronized", "national")


@pytest.fixture(scope="module")
def training():
    return build_training()


@pytest.fixture(scope="module")
def indexed_training():
    """Training data whose errors identify the donor window: the origin's week of the season / 1000."""
    return build_training((np.arange(52)[:, None] + np.arange(13))[..., None] / 1000)


def draw_inputs(training, origins=MID_SEASON, input_signals=TARGETS, seed=0, **errors):
    simulate = build_simulator(Treatment(errors=Errors(**errors)), training, input_signals, 0)
    return simulate(origins)(np.random.default_rng(seed))


def draw_errors(training, origins=MID_SEASON, input_signals=TARGETS, **errors):
    return compute_log_errors(
        training, draw_inputs(training, origins, input_signals, **errors), origins, input_signals
    )


def draw_donor_indices(indexed_training, origins, **errors):
    return np.round(draw_errors(indexed_training, origins, **errors) * 1000).astype(int)


def drop_reports(training, signal, cells):
    values = training.reports[signal].copy()
    values[cells] = np.nan
    return replace(training, reports=Reports({**training.reports.series, signal: values}, len(values)))


def test_no_treatment_gives_fresh_copies_of_the_settled_inputs(training):
    sample = build_simulator(Treatment(), training, TARGETS, 0)(MID_SEASON)
    sample(None)[:] = 0
    np.testing.assert_array_equal(sample(None), training.panel.histories(TARGETS, MID_SEASON))


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("strength", [0.5, 1])
def test_every_match_recovers_the_known_error_of_each_age(training, match, strength):
    errors = draw_errors(training, MID_SEASON[:8], match=match, strength=strength)
    np.testing.assert_allclose(
        errors, np.broadcast_to(strength * ERROR_BY_AGE[:12, None], errors.shape), atol=1e-5
    )


@pytest.mark.parametrize(
    ("kind", "error", "expected"), [("log", np.log(90 / 110), 323.636), ("additive", -0.2, 320)]
)
def test_transport_known_values(kind, error, expected):
    """A donor report of 80 for a settled 100 with floor 10, applied to 400 with floor 20."""
    measured = compute_error(*np.float32([80, 100, 10]).reshape(3, 1, 1), kind)
    assert measured.item() == pytest.approx(error)
    scale = np.float32(420 if kind == "log" else 400)
    assert apply_error(np.float32([[400]]), measured, scale, [FLU], kind).item() == pytest.approx(
        expected, 1e-5
    )


def test_additive_errors_are_the_donors_share_of_the_value(training):
    reports = {FLU: np.repeat(0.8 * training.panel[FLU][:, None], 13, axis=1)}
    drawn = draw_inputs(
        replace(training, reports=Reports(reports, training.panel.weeks)), transport="additive"
    )
    np.testing.assert_allclose(
        drawn[:, 0], 0.8 * training.panel.histories([FLU], MID_SEASON)[:, 0], rtol=1e-5
    )


@given(st.floats(0, 1, width=32), st.floats(-8, 8, width=32), st.sampled_from(["log", "additive"]))
def test_apply_error_keeps_shares_in_range(value, error, kind):
    result = apply_error(np.float32([[value]]), np.float32([[error]]), np.float32(value + 0.01), [ED], kind)
    assert 0 <= result.item() <= 1


def test_calendar_matching_draws_the_eight_nearest_weeks_by_their_weights(indexed_training):
    donors = draw_donor_indices(indexed_training, np.full(200, LATEST[30]), match="calendar")[:, 0, 0]
    weeks, counts = np.unique(donors, return_counts=True)
    assert weeks.tolist() == [26, 27, 28, 29, 31, 32, 33, 34]  # Never the episode's own origin.
    weights = np.exp(-(((weeks - 30) / 8) ** 2) / 2)
    np.testing.assert_allclose(counts / counts.sum(), weights / weights.sum(), atol=0.007)


@pytest.mark.parametrize(("match", "centre"), [("calendar", 14), ("phase", 24), ("national", 24)])
def test_phase_matching_follows_an_early_epidemic(indexed_training, match, centre):
    series = {signal: values.copy() for signal, values in indexed_training.panel.series.items()}
    for values in series.values():
        values[EARLY] = np.roll(values[EARLY], -10, axis=0)
    early = replace(indexed_training, panel=Panel(series, indexed_training.panel.weeks))
    assert draw_donor_indices(early, np.full(50, EARLY[14]), match=match)[:, 0, 0].mean() == pytest.approx(
        centre, abs=1.5
    )


@pytest.mark.parametrize("match", MATCHES)
def test_one_window_serves_all_signals_and_ages(indexed_training, match):
    donors = draw_donor_indices(indexed_training, MID_SEASON[:8], match=match)
    assert (donors == donors[:, :1, :1]).all()
    assert (donors == donors[..., :1]).all() == (match in ("synchronized", "national"))


def test_locations_keep_their_own_errors():
    by_location = np.linspace(-0.3, 0.1, len(LOCATIONS))
    np.testing.assert_allclose(draw_errors(build_training(by_location))[5, 2, 3], by_location, atol=1e-5)


def test_half_clean_and_random_strength_act_on_whole_episodes(training):
    origins = np.full(400, EARLY[25])
    clean = draw_errors(training, origins, clean_share=0.5)[:, :, 0] / ERROR_BY_AGE[0]
    random = draw_errors(training, origins, random_strength=True)[:, :, 0] / ERROR_BY_AGE[0]
    assert np.ptp(clean, axis=(1, 2)).max() < 1e-4 and np.ptp(random, axis=(1, 2)).max() < 1e-4
    assert set(clean.round(3).ravel()) == {0, 1} and clean.mean() == pytest.approx(0.5, abs=0.07)
    np.testing.assert_allclose(np.quantile(random, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.07)


def test_donor_gap_is_copied_only_with_missingness_and_a_settled_value(training):
    gapped = drop_reports(training, FLU, np.s_[:, 0, :2])
    settled = training.panel[FLU].copy()
    settled[LATEST, 1] = np.nan
    gapped = replace(gapped, panel=gapped.panel.replace({FLU: settled}))
    assert not draw_errors(gapped)[:, 0, 0, :2].any()
    missing = np.isnan(draw_inputs(gapped, missingness=True))
    assert missing[:, 0, 0, 0].all() and missing.sum() == len(MID_SEASON)
    assert not np.isnan(draw_inputs(gapped, missingness=True, clean_share=1)).any()


def test_copied_missingness_hides_a_covariate_wherever_it_was_never_reported():
    signals = (*TARGETS, "flu_wastewater", "ili_percent")
    training = drop_reports(build_training(signals=signals), "flu_wastewater", np.s_[..., 3])
    training = drop_reports(training, "ili_percent", np.s_[:])
    hidden = np.zeros((len(signals), len(LOCATIONS)), bool)
    hidden[6, 3] = hidden[7] = True
    drawn = draw_inputs(training, input_signals=signals, missingness=True, match="calendar")
    np.testing.assert_array_equal(np.isnan(drawn).all(axis=(0, 2)), hidden)
    for errors, expected in (
        (Errors(missingness=True), hidden),
        (Errors(missingness=True, clean_share=0.5), False),
        (Errors(), False),
    ):
        np.testing.assert_array_equal(
            find_always_masked(Treatment(errors=errors), training, signals), expected
        )


def test_covariates_get_errors_and_a_national_one_takes_the_us_error():
    signals, by_location = (*TARGETS, "ili_percent", "kinsa"), np.linspace(-0.3, 0.1, len(LOCATIONS))
    training = build_training(by_location, signals=signals)
    errors = draw_errors(training, input_signals=signals)
    np.testing.assert_allclose(errors[0, 6, 1], by_location, atol=1e-5)
    np.testing.assert_allclose(errors[0, 7], by_location[US], atol=1e-5)


@pytest.mark.parametrize("generator", ["copied", "learned", "mean"])
def test_signals_and_latest_season_limit_errors(training, generator):
    origins = np.array([EARLY[35], LATEST[25]])

    def draw_newest_errors(training, **scope):
        return draw_errors(training, origins, generator=generator, strength=0.5, **scope)[:, [0, 3], 0, 0]

    np.testing.assert_allclose(draw_newest_errors(training), [[-0.1, -0.1], [-0.1, -0.1]], atol=1e-4)
    np.testing.assert_allclose(
        draw_newest_errors(training, signals="admissions"), [[-0.1, 0], [-0.1, 0]], atol=1e-4
    )
    np.testing.assert_allclose(
        draw_newest_errors(training, latest_season="settled"), [[-0.1, -0.1], [0, 0]], atol=1e-4
    )
    archived = draw_newest_errors(drop_reports(training, ED, np.s_[LATEST[25], 0]), latest_season="reported")
    np.testing.assert_allclose(archived, [[-0.1, -0.1], [-0.2, 0]], atol=1e-2)


def test_learned_generator_recovers_known_mean_and_residuals(training):
    def compute_mean_error(weeks):
        level = np.log(training.panel[FLU][weeks] / (20 * compute_floor(training.panel, FLU)[weeks]) + 0.05)
        return -0.2 - 0.15 * level

    noise = np.random.default_rng(0).normal(0, 0.05, (52, 13, len(LOCATIONS)))
    noisy_training = build_training(compute_mean_error(LATEST)[:, None] + noise)
    residuals = {
        name: draw_errors(noisy_training, generator=name)[:, 0, 0] - compute_mean_error(MID_SEASON)
        for name in ("mean", "learned")
    }
    assert np.abs(residuals["mean"]).mean() < 0.01 < 0.04 < compute_mean_error(MID_SEASON).std()
    assert residuals["learned"].std() == pytest.approx(0.05, abs=0.005)
    np.testing.assert_array_equal(
        draw_inputs(noisy_training, generator="mean"), draw_inputs(noisy_training, generator="mean", seed=1)
    )


@pytest.mark.parametrize(("windows", "error"), [(7, 0), (8, -0.2)])
def test_a_signal_needs_eight_windows_of_its_own(training, windows, error):
    sparse = drop_reports(training, ED, np.s_[: LATEST[-windows]])
    assert count_donor_windows(sparse) == dict.fromkeys(TARGETS, 52) | {ED: windows}
    with collect_notes() as notes:
        errors = draw_errors(sparse, np.concatenate([MID_SEASON, LATEST[-8:]]))
    np.testing.assert_allclose(errors[:, 3, 0], error, atol=1e-5)
    np.testing.assert_allclose(errors[:, 0, 0], -0.2, atol=1e-5)
    assert [ED in note and FLU not in note for note in notes] == [True] * (windows < 8)


def test_only_windows_that_every_target_reported_donate(indexed_training):
    late = drop_reports(indexed_training, FLU, np.s_[: LATEST[30]])
    donors = draw_donor_indices(late, MID_SEASON[:4], match="calendar")[:, :, 0]
    assert donors.min() == 30 and (donors == donors[:, :1]).all()


def test_a_target_that_shares_too_few_windows_gets_no_errors(training):
    disjoint = drop_reports(drop_reports(training, FLU, np.s_[: LATEST[40]]), ED, np.s_[LATEST[30] :])
    with collect_notes() as notes:
        errors = draw_errors(disjoint, MID_SEASON[:1], match="calendar")
    np.testing.assert_allclose(errors[0, :, 0, 0], [0] + [-0.2] * 5, atol=1e-5)
    assert f"for {FLU} in common with the other targets" in notes[0]


@pytest.mark.parametrize(
    "treatment",
    [
        Treatment(errors=Errors()),
        Treatment(errors=Errors(match="national", transport="additive", missingness=True)),
        Treatment(errors=Errors(latest_season="reported")),
        Treatment(errors=Errors(), correction=Correction(nowcaster=Nowcaster(kind="chain"))),
    ],
)
def test_all_zero_ed_shares_are_placeholders_but_a_single_zero_is_not(treatment):
    training, origins = build_training(), np.array([EARLY[30], LATEST[30]])
    for share in ED_SHARES:
        training.reports[share][LATEST, :, :2] = 0
        training.reports[share][LATEST, :2, 0] = np.nan  # The chain bridges these weeks from the zeros.
    training.reports["rsv_ed"][LATEST, :, 1] = np.nan
    training.reports[ED][LATEST, :, 2] = 0
    drawn = build_simulator(treatment, training, TARGETS, 0)(origins)(np.random.default_rng(0))
    settled = training.panel.histories(TARGETS, origins)
    np.testing.assert_array_equal(drawn[:, 3:, :, :2], settled[:, 3:, :, :2])
    assert (drawn[:, 3, 0, 2] < 0.1 * settled[:, 3, 0, 2]).all()


@pytest.mark.parametrize("generator", ["copied", "learned"])
def test_hidden_weeks_are_excluded_from_the_donor_library(indexed_training, generator):
    hidden = LATEST[20:23]

    def perturb_hidden_weeks(layer):
        series = {signal: values.copy() for signal, values in layer.series.items()}
        for values in series.values():
            values[hidden] *= 3 if values.ndim == 2 else 0.5
        return replace(layer, series=series)

    other = Training(
        perturb_hidden_weeks(indexed_training.panel),
        perturb_hidden_weeks(indexed_training.reports),
        indexed_training.seasons,
    )
    inner = [draw_inputs(variant.hide(hidden), generator=generator) for variant in (indexed_training, other)]
    np.testing.assert_array_equal(*inner)
    assert (
        draw_inputs(indexed_training, generator=generator) != draw_inputs(other, generator=generator)
    ).any()
    assert set(count_donor_windows(indexed_training.hide(hidden)).values()) == {49}


def test_validation_episodes_read_hidden_weeks_with_the_inner_errors(training):
    hidden = EARLY[20:23]
    simulate = build_simulator(Treatment(errors=Errors()), training.hide(hidden), TARGETS, 0)
    rng = np.random.default_rng(0)
    assert np.isnan(simulate(hidden)(rng)[:, :, 0]).all()
    errors = compute_log_errors(training, simulate(hidden, training.panel, training.reports)(rng), hidden)
    np.testing.assert_allclose(errors[:, :, 0], -0.2, atol=1e-5)


def test_only_the_latest_season_donates_even_across_a_gap():
    training = build_training(-0.2, ("2023-24", "2025-26"))
    training.reports[FLU][EARLY] = 0
    origins = np.concatenate([EARLY[12:], get_season_weeks("2025-26")[:5]])
    errors = draw_errors(training, origins)[:, 0]
    np.testing.assert_allclose(errors[:, 0], -0.2, atol=1e-5)
    assert np.isnan(errors[-5:, 5:]).all()  # The intervening season remains missing.


def test_weeks_before_the_donor_season_give_no_error(training):
    training = build_training(-0.2)
    training.reports[FLU][EARLY] = 0
    errors = draw_errors(training, EARLY[13:14].repeat(50), match="calendar")[:, 0, 11]
    assert set(errors.astype(float).round(4).ravel()) == {0, -0.2}


def test_a_fold_without_training_seasons_has_no_errors(training):
    history_only = replace(training, seasons=())
    with collect_notes() as notes:
        drawn = draw_inputs(history_only, generator="learned", latest_season="reported")
    np.testing.assert_array_equal(drawn, training.panel.histories(TARGETS, MID_SEASON))
    assert "under 8 windows" in notes[0]


def test_draws_vary_and_are_reproducible_from_the_seed(indexed_training):
    sample, rng = (
        build_simulator(Treatment(errors=Errors()), indexed_training, TARGETS, 0)(MID_SEASON),
        np.random.default_rng(0),
    )
    first, second = sample(rng), sample(rng)
    assert first.dtype == np.float32 and (first != second).any()
    np.testing.assert_array_equal(first, draw_inputs(indexed_training))
