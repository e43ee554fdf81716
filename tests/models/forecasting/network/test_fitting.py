"""Episodes, the training loop and forecasts, on synthetic annual waves."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tapestry_models.data.archive import Archive
from tapestry_models.data.panel import REPORT_AGES, Panel, Reports
from tapestry_models.data.views import View
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.network import batch, training_loop
from tapestry_models.forecasting.network.batch import fit_many
from tapestry_models.forecasting.network.device import use_device, use_single_thread
from tapestry_models.forecasting.network.early_stopping import search_and_refit
from tapestry_models.forecasting.network.episodes import build_split, list_validation_weeks, mask_at_random
from tapestry_models.forecasting.network.forecaster import NetworkForecaster
from tapestry_models.forecasting.network.loader import BatchLoader, BatchMember, TrainingRun
from tapestry_models.forecasting.network.model import get_model
from tapestry_models.forecasting.network.shape import Shape
from tapestry_models.notes import collect_notes
from tapestry_models.places import SCORED, US
from tapestry_models.recipes.architectures import ARCHITECTURES
from tapestry_models.recipes.network import Architecture, Fitting, Network, Sampling
from tapestry_models.recipes.reporting import Errors, Treatment
from tapestry_models.signals import TARGETS
from tapestry_models.weeks import get_season_weeks

C1 = Shape.from_architecture(ARCHITECTURES["c1"], ())
FEW_CELLS = Sampling(members=2, cells=8)
SHORT_FIT = Fitting(training=FEW_CELLS, validation=FEW_CELLS, epochs=2)
ALL_CELLS = Sampling(members=4, cells=None)
EXTRA_ARCHITECTURES = {
    "gated": Architecture(spatial="gated"),
    "attention": Architecture(spatial="attention"),
    "convolved-raw": Architecture(encoder="convolution", covariates=("lab",), covariate_encoder="raw"),
}
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def build_view(panel, weeks_back):
    weeks = panel.weeks - weeks_back
    return View(
        weeks, Panel({name: values[:weeks] for name, values in panel.series.items()}, weeks), Archive({})
    )


def sample_forecast(spec, state, panel, weeks_back=0):
    return NetworkForecaster(spec).predict(state, build_view(panel, weeks_back), 32, np.random.default_rng(0))


def drop_signals(training, *signals):
    series = {name: values for name, values in training.panel.series.items() if name not in signals}
    return replace(training, panel=Panel(series, training.panel.weeks))


def build_batch_members(spec, training, inner=True):
    run = TrainingRun(build_split(spec, training, TARGETS, 0, inner), 0)
    return [BatchMember(run, component) for component in range(3)]


def train_members(epochs, device="cpu"):
    """Train each batch member for `epochs[batch_member]` epochs and return the weights."""
    trainer = training_loop.Trainer(list(epochs), C1, SHORT_FIT, device)
    while trainer.running:
        trainer.train_epoch()
        trainer.end_epoch(batch_member for batch_member in epochs if epochs[batch_member] == trainer.epoch)
    return trainer.weights


@pytest.fixture(scope="module")
def fitted_network(two_seasons):
    spec = Network(fitting=Fitting(training=Sampling(members=2, cells=16), validation=FEW_CELLS, epochs=20))
    return spec, NetworkForecaster(spec).fit(two_seasons, 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [*ARCHITECTURES, *EXTRA_ARCHITECTURES])
def test_every_architecture_trains_and_forecasts(waves, name, device):
    architecture = (ARCHITECTURES | EXTRA_ARCHITECTURES)[name]
    spec = Network(architecture=architecture, fitting=SHORT_FIT.model_copy(update={"masking": 0.2}))
    short = waves.hide(get_season_weeks("2022-23")[9:])
    with use_device(device):
        state = NetworkForecaster(spec).fit(short, 0)
        draws = sample_forecast(spec, state, waves.panel)
    assert np.isfinite(draws[..., SCORED]).all() and (draws[..., SCORED].std(axis=0) > 0).all()
    layout = get_model(Shape.from_architecture(architecture, architecture.covariate_signals), "cpu").layout
    change = torch.tensor(state["weights"][:1] - layout.initialize_parameters(np.random.default_rng(0)))
    assert all(matrix.any() for matrix in layout.split_parameters(change))


def test_network_learns_a_synthetic_wave(two_seasons, fitted_network):
    for weeks_back in (10, 30):
        median = np.median(sample_forecast(*fitted_network, two_seasons.panel, weeks_back), axis=0)[
            :, 3, SCORED
        ]
        last, truth = (
            np.array([two_seasons.panel[target][week - weeks_back, SCORED] for target in TARGETS])
            for week in (-1, 3)
        )
        assert np.abs(np.log(median / truth)).mean() < 0.3 * np.abs(np.log(last / truth)).mean()


def test_forecast_is_independent_of_the_thread_count(two_seasons, fitted_network):
    thread_count = torch.get_num_threads()
    with use_single_thread():
        expected = sample_forecast(*fitted_network, two_seasons.panel)
    torch.set_num_threads(3)
    try:
        assert sample_forecast(*fitted_network, two_seasons.panel).tobytes() == expected.tobytes()
    finally:
        torch.set_num_threads(thread_count)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_forecast_equals_cpu_forecast(two_seasons, fitted_network):
    with use_device("cuda"):
        actual = sample_forecast(*fitted_network, two_seasons.panel)
    np.testing.assert_allclose(actual, sample_forecast(*fitted_network, two_seasons.panel), rtol=1e-4)


def test_a_joint_model_reconstructs_each_age(two_seasons, fitted_network):
    joint = NetworkForecaster(fitted_network[0].model_copy(update={"reconstruction": 1}))
    view = build_view(two_seasons.panel, 10)
    truth = view.panel.histories(TARGETS, np.array([view.origin]), 4)[0]
    medians = joint.reconstruct(joint.fit(two_seasons, 0), view)
    error, flat = (np.abs(np.log(values / truth)[..., SCORED]).mean() for values in (medians, truth[:, :1]))
    assert error < 0.6 * flat


def test_gaps_give_forecasts_near_the_last_value_or_none(two_seasons, fitted_network):
    stale = two_seasons.panel.hide(range(two_seasons.panel.weeks - 3, two_seasons.panel.weeks))
    stale["flu_ed"][:, 7] = stale["rsv_ed"][-4, 9] = np.nan
    with collect_notes() as notes:
        median = np.median(sample_forecast(*fitted_network, stale), axis=0)[:, 0]
    assert "newest week" in notes[0]
    assert (
        np.argwhere(np.isnan(median[:, SCORED])).tolist() == [[3, 7], [5, 9]]
        and np.isnan(median[:, -1]).all()
    )
    ratio = median / np.array([stale[target][-4] for target in TARGETS])
    assert np.nanmax(np.abs(np.log(ratio))) < np.log(3)


def test_notes_list_missing_targets_and_covariates(waves):
    spec = Network(architecture=ARCHITECTURES["c9"], fitting=SHORT_FIT)
    incomplete, notes = drop_signals(waves, "kinsa", "rsv_admissions"), [[], []]
    state, _ = fit_many([(spec, incomplete, 0), (spec, waves, 0)], notes=notes)
    with collect_notes() as predicted:
        draws = sample_forecast(spec, state, waves.panel)
    assert np.isnan(draws[..., 0]).all(axis=(0, 2)).tolist() == [False, False, True, False, False, False]
    assert "rsv_admissions" in predicted[0] and "without kinsa" in predicted[1]
    assert notes == [predicted, []]


def test_note_lists_covariate_always_masked_by_copied_missingness(waves):
    treatment = Treatment(errors=Errors(missingness=True))
    spec = Network(architecture=Architecture(covariates=("lab",)), fitting=SHORT_FIT, treatment=treatment)
    first_reports = np.repeat(waves.panel["flu_admissions"][:, None], REPORT_AGES, axis=1)
    reported, notes = (
        replace(waves, reports=Reports({"flu_admissions": first_reports}, waves.panel.weeks)),
        [[]],
    )
    fit_many([(spec, reported, 0)], notes=notes)
    assert "which its training inputs never showed" in notes[0][-1]


def test_non_finite_loss_raises(waves, monkeypatch):
    monkeypatch.setattr(training_loop.Trainer, "validate", lambda trainer: np.array([1, np.nan, 1]))
    with pytest.raises(TapestryError, match="not finite"):
        fit_many([(Network(fitting=SHORT_FIT), waves, 0)])


def test_empty_training_data_gives_nan_forecast(waves):
    for empty in (waves.filter_seasons_since("2023-24"), drop_signals(waves, *TARGETS)):
        state = NetworkForecaster(Network()).fit(empty, 0)
        assert np.isnan(sample_forecast(Network(), state, waves.panel)).all()


def test_fit_is_independent_of_batch_and_thread_count(waves):
    """With more than one thread, the refit runs concurrently with the epoch search."""
    fitting = Fitting(epochs=5, patience=1, masking=0.5)
    job, threads = (Network(fitting=fitting), waves, 3), torch.get_num_threads()
    with use_single_thread():
        alone = fit_many([job])[0]
    torch.set_num_threads(3)
    try:
        other, batched, _ = fit_many(
            [(*job[:2], 4), job, (Network(fitting=SHORT_FIT, reconstruction=1), waves, 3)]
        )
    finally:
        torch.set_num_threads(threads)
    assert all(alone[name].tobytes() == batched[name].tobytes() for name in alone)
    assert not np.array_equal(alone["weights"], other["weights"])


@pytest.mark.parametrize("name", ["c1", "c3", "c5", "c10", "c95", "c112", "c267", "gated", "attention"])
def test_batched_cpu_fits_are_bitwise_equal_to_single_fits(waves, name, monkeypatch):
    spec = Network(
        architecture=(ARCHITECTURES | EXTRA_ARCHITECTURES)[name], fitting=Fitting(epochs=3, patience=1)
    )
    short, sizes = waves.hide(get_season_weeks("2022-23")[9:]), []

    def record_batch_size(inner, *settings):
        sizes.append(len(inner))
        return search_and_refit(inner, *settings)

    monkeypatch.setattr(batch, "search_and_refit", record_batch_size)
    [alone] = fit_many([(spec, short, 1)])
    _, batched = fit_many([(spec, short, 0), (spec, short, 1)])
    assert sizes[1:] == [2 * sizes[0]]
    assert all(alone[key].tobytes() == batched[key].tobytes() for key in alone)


@pytest.mark.parametrize("device", DEVICES)
def test_batch_members_train_independently(waves, device):
    """One batch member finishes early and is removed; another belongs to a different run."""
    spec = Network(fitting=SHORT_FIT)
    batch_members = [
        *build_batch_members(spec, waves)[:2],
        build_batch_members(spec, drop_signals(waves, "flu_ed"))[2],
    ]
    epochs = dict(zip(batch_members, (1, 2, 2), strict=True))
    batched = train_members(epochs, device)
    for batch_member in batch_members:
        difference = (
            train_members({batch_member: epochs[batch_member]}, device)[batch_member] - batched[batch_member]
        )
        assert np.abs(difference).mean() < 1e-5


def test_early_stopping_selects_best_epoch_within_patience(waves, monkeypatch):
    curves, batch_sizes = {0: [3, 1, 2, 2, 0, 0], 1: [3, 4, 2, 3, 1, 1], 2: [6, 5, 4, 3, 2, 1]}, []

    def validate(trainer):
        batch_sizes.append(len(trainer.batch_members))
        return [
            curves[batch_member.component][len(batch_sizes) - 1] for batch_member in trainer.batch_members
        ]

    monkeypatch.setattr(training_loop.Trainer, "validate", validate)
    spec = Network(fitting=SHORT_FIT.model_copy(update={"epochs": 6, "patience": 2}))
    state = NetworkForecaster(spec).fit(waves, 0)
    assert state["epochs"].tolist() == [2, 5, 6]
    assert batch_sizes == [3, 3, 3, 3, 2, 2]
    retrained = train_members(
        dict(zip(build_batch_members(spec, waves, inner=False), (2, 5, 6), strict=True))
    )
    np.testing.assert_allclose(state["weights"], list(retrained.values()), atol=1e-4)


def test_validation_weeks_of_a_53_week_season():
    start = get_season_weeks("2025-26").start
    assert [week - start for week in list_validation_weeks(["2025-26"])] == [
        4,
        5,
        6,
        20,
        21,
        22,
        36,
        37,
        38,
        52,
    ]


def test_validation_weeks_are_excluded_from_the_inner_fit(waves):
    spec, masked = (
        Network(fitting=SHORT_FIT.model_copy(update={"epochs": 1})),
        list_validation_weeks(waves.seasons),
    )
    altered = waves.hide([])
    for values in altered.panel.series.values():
        values[masked] *= 3

    def train_weights(training, inner):
        return list(train_members(dict.fromkeys(build_batch_members(spec, training, inner), 2)).values())

    assert np.array_equal(train_weights(waves, True), train_weights(altered, True))
    assert not np.array_equal(train_weights(waves, False), train_weights(altered, False))
    validation = build_split(spec, altered, TARGETS, 0, True).validation
    scored = (validation.origins[:, None] + validation.horizons)[validation.weights.any(axis=(1, 3))]
    assert sorted(scored) == sorted(masked * 4)


def test_reconstruction_weight_changes_the_optimized_loss_but_not_stopping(waves):
    def compute_losses(weight):
        spec = Network(fitting=Fitting(training=ALL_CELLS, validation=FEW_CELLS), reconstruction=weight)
        trainer = training_loop.Trainer(build_batch_members(spec, waves), C1, spec.fitting, "cpu")
        all_horizons = trainer.training_loader.sample(ALL_CELLS, trainer.generators).split(8)[0]
        future = all_horizons._replace(weight=all_horizons.weight * (all_horizons.horizon > 0))
        loss, future_loss = (
            trainer.optimizer.loss(trainer.optimizer.weights, minibatch)
            for minibatch in (all_horizons, future)
        )
        return (loss - future_loss).detach().numpy(), future_loss.detach().numpy(), trainer.validate()

    low_weight, high_weight = compute_losses(0.25), compute_losses(1)
    assert (low_weight[0] > 0).all()
    np.testing.assert_allclose(high_weight[0], 4 * low_weight[0], rtol=1e-4)
    np.testing.assert_array_equal(high_weight[1:], low_weight[1:])


def test_sampled_cells_estimate_the_all_cell_loss(waves):
    model, loader = (
        get_model(C1, "cpu"),
        BatchLoader(build_batch_members(Network(), waves)[:1], C1, True, "cpu"),
    )
    parameters = model.layout.split_parameters(
        torch.tensor(model.layout.initialize_parameters(np.random.default_rng(0)))[None]
    )
    plain, sampled = (
        float(
            loader.compute_loss(
                model, parameters, loader.sample(sampling, [torch.Generator().manual_seed(0)])
            )
        )
        for sampling in (ALL_CELLS, Sampling(members=2, cells=256))
    )
    assert sampled == pytest.approx(plain, rel=0.02)


def test_masking_hides_one_state_and_respects_delays():
    signals = ["flu_admissions", "ili_percent"]
    masked = np.isnan(mask_at_random(np.ones((4000, 2, 12, 52)), signals, 0.2, np.random.default_rng(0)))
    assert masked.any(axis=(1, 2)).sum(axis=1).max() == 1 and not masked[..., US].any()
    lengths, counts = np.unique(masked.sum(axis=(2, 3)), axis=0, return_counts=True)
    assert lengths.tolist() == [[0, 0], [1, 2], [2, 3], [12, 12]]
    assert counts / 4000 == pytest.approx([0.8, 0.075, 0.075, 0.05], abs=0.015)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_missing_gpu_raises_tapestry_error():
    with pytest.raises(TapestryError, match="no CUDA device"):
        fit_many([], "cuda")
