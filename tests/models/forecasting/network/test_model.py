"""The forward pass, checked against the study's sizes and formulas."""

import numpy as np
import pytest
import torch
from torch.nn.functional import conv1d, layer_norm, silu

from tapestry_models.data.geography import compute_distances_km
from tapestry_models.forecasting.network.convolution import Convolution
from tapestry_models.forecasting.network.cpu import use_cpu_kernels
from tapestry_models.forecasting.network.inputs import (
    InputBuilder,
    NetworkInputs,
    apply_release_schedule,
    compute_output_gains,
)
from tapestry_models.forecasting.network.layers import ParameterLayout
from tapestry_models.forecasting.network.loader import Batch
from tapestry_models.forecasting.network.model import DECODE_BLOCK_SIZE, Cells, convert_to_native, get_model
from tapestry_models.forecasting.network.normalizers import fit_normalizers
from tapestry_models.forecasting.network.optimizer import Optimizer
from tapestry_models.forecasting.network.shape import Shape
from tapestry_models.forecasting.network.spatial import (
    STATE_INDEPENDENT_MODES,
    build_sharing,
    compute_affinities,
)
from tapestry_models.places import PLACES, US
from tapestry_models.recipes.architectures import ARCHITECTURES
from tapestry_models.recipes.network import Architecture
from tapestry_models.signals import TARGETS

C1 = Shape.from_architecture(ARCHITECTURES["c1"], ())
MODES = ("neighbors", "distance", "gravity", "pooled", "broadcast", "gated", "attention")
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def draw_normal(*shape):
    return torch.tensor(np.random.default_rng(shape).normal(size=shape), dtype=torch.float32)


def test_the_study_has_48_distinct_architectures():
    assert len(set(ARCHITECTURES.values())) == 48


def test_c1_parameter_count_matches_the_study():
    layout = get_model(C1, "cpu").layout
    assert (layout.shapes[0], layout.size) == ((179, 64), 32_577)


def test_decode_folded_matches_decode_in_values_and_gradients():
    model = get_model(C1, "cpu")
    flat, state = (
        (0.2 * draw_normal(2, model.layout.size)).requires_grad_(),
        draw_normal(2, 3, 90, 64).requires_grad_(),
    )
    parameters, noise, weight = (
        model.layout.split_parameters(flat),
        draw_normal(2, 3, 1, 100, 16),
        draw_normal(2, 3, 90, 100),
    )
    assert DECODE_BLOCK_SIZE["cpu"] < 90 * 100  # An episode spans several blocks.

    def decode_with_gradients(decode):
        steps = decode(parameters, state, noise)
        return steps, *torch.autograd.grad((weight * steps).sum(), (flat, state))

    folded, plain = decode_with_gradients(model.decode_folded), decode_with_gradients(model.decode)
    torch.testing.assert_close(folded[0], plain[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(folded[1:], plain[1:], atol=2e-3, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(model.decode_folded(parameters, state, noise), folded[0])


def test_c1_matches_reference_forward_pass():
    model = get_model(C1, "cpu")
    parameters = model.layout.split_parameters(0.2 * draw_normal(1, model.layout.size))
    columns, noise, (location, target, horizon) = draw_normal(52, 179), draw_normal(16), (4, 3, 2)

    def apply_linear(layer, x):
        return x @ parameters[layer.weight][0] + (0 if layer.bias is None else parameters[layer.bias][0, 0])

    def apply_mlp(layer, x):
        return apply_linear(layer.last, silu(apply_linear(layer.first, x)))

    context, senders = (
        apply_mlp(model.context, columns),
        [sender for sender in range(US) if sender != location],
    )
    affinities = torch.tensor(np.exp(-compute_distances_km()[location, senders] / 750)).float()
    total = context[location] + apply_linear(
        model.share.message, affinities @ context[senders] / affinities.sum()
    )
    total += apply_mlp(model.target_encoder, columns[location, 24 * target : 24 * target + 24])
    total += parameters[model.embedding.weight][0, target] + apply_linear(
        model.horizon, torch.tensor([horizon / 4])
    )
    normalized = layer_norm(
        total, (64,), parameters[model.norm.gain][0, 0], parameters[model.norm.bias][0, 0]
    )
    expected = apply_mlp(
        model.decoder, (1 + apply_linear(model.scale, noise)) * normalized + apply_linear(model.shift, noise)
    )

    inputs = NetworkInputs(columns[None, None], draw_normal(1, 1, 52, 6), torch.ones(1, 1, 52))
    state, anchor = model.encode(
        parameters, inputs, Cells(*torch.tensor([location, target, horizon]).view(3, 1, 1, 1))
    )
    torch.testing.assert_close(
        model.decode(parameters, state, noise.view(1, 1, 1, 1, 16)).flatten(), expected
    )
    assert anchor == inputs.anchor[0, 0, location, target]


@pytest.mark.parametrize("spatial", STATE_INDEPENDENT_MODES)
def test_encoding_a_few_cells_equals_encoding_all_locations(spatial):
    model = get_model(Shape.from_architecture(Architecture(spatial=spatial, coordinates=True), ()), "cpu")
    parameters = model.layout.split_parameters(0.2 * draw_normal(2, model.layout.size))
    observed = (draw_normal(2, 3, 52) > 0).float()
    inputs = NetworkInputs(draw_normal(2, 3, 52, 179), draw_normal(2, 3, 52, 6), observed)
    location = draw_normal(2, 3, 52).argsort()
    cells = Cells(location, location % 6, location % 4 + 1.0)
    expected = [tensor[:, :, :9] for tensor in model.encode(parameters, inputs, cells)]
    actual = model.encode(parameters, inputs, Cells(*(tensor[:, :, :9] for tensor in cells)))
    torch.testing.assert_close(list(actual), expected)


def test_a_zero_step_repeats_the_newest_available_value(waves):
    origins = np.array([waves.panel.weeks - 1])
    windows = apply_release_schedule(waves.panel.histories(TARGETS, origins), TARGETS)
    windows[0, :, :2, 5] = np.nan
    newest = windows[0, :, 0].copy()
    newest[:, 5] = windows[0, :, 2, 5]
    normalizers = fit_normalizers(windows[0].swapaxes(0, 1), windows[:, :0])
    anchor = InputBuilder(C1, normalizers, origins, "cpu")(windows).anchor[0].T
    native = convert_to_native(
        anchor[..., None], torch.arange(6)[:, None], torch.tensor(compute_output_gains(normalizers))
    )
    np.testing.assert_allclose(native[..., 0], newest, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_convolution_matches_conv1d_in_values_and_gradients(device):
    layout = ParameterLayout()
    encoder = Convolution(layout, series_count=2)
    flat, x = (0.2 * draw_normal(2, layout.size)).requires_grad_(), draw_normal(2, 5, 48)

    def encode_with_conv1d(batch_member):
        parameters, parts = layout.split_parameters(flat[batch_member, None]), []
        for dilation, *layers in encoder.branches:
            hidden = x[batch_member].view(5, 4, 12)
            for layer in layers:
                kernel = parameters[layer.weight][0].unflatten(0, (3, -1)).permute(2, 1, 0)
                hidden = silu(
                    conv1d(hidden, kernel, parameters[layer.bias][0, 0], padding="same", dilation=dilation)
                )
            parts += [hidden.mean(-1), hidden[..., 0]]
        return encoder.projection(parameters, torch.cat(parts, -1)[None])

    actual = encoder(layout.split_parameters(flat.to(device)), x.to(device)).cpu()
    expected = torch.cat([encode_with_conv1d(0), encode_with_conv1d(1)])
    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(output.square().sum(), flat) for output in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_nearest_neighbors_of_dc():
    names = np.array([location.abbreviation for location in PLACES[: US + 1]])
    assert set(names[compute_affinities("neighbors")[names == "DC"][0] > 0]) == {"MD", "DE", "VA", "PA"}


@pytest.mark.parametrize("mode", MODES)
def test_only_observed_locations_affect_other_contexts(mode):
    layout = ParameterLayout()
    share, receivers = build_sharing(mode, layout, "cpu"), torch.eye(52)[None, None]
    parameters, context = (
        layout.split_parameters(0.1 * draw_normal(1, layout.size)),
        draw_normal(1, 1, 52, 64),
    )

    def count_receivers(sender, observed):
        perturbed, flags = context.clone(), torch.ones(1, 1, 52)
        perturbed[0, 0, sender, 0] += 5
        flags[0, 0, sender] = observed
        change = share(parameters, perturbed, flags, receivers) - share(parameters, context, flags, receivers)
        return int((change.abs().amax(-1) > 1e-7).sum()) - 1

    assert count_receivers(0, False) == count_receivers(US, False) == 0
    assert (count_receivers(0, True) > 0) == (mode != "broadcast")
    assert (count_receivers(US, True) > 0) == (mode not in MODES[:3])


@pytest.mark.parametrize("device", DEVICES)
def test_optimizer_matches_torch_adam_with_per_member_clipping(device):
    """On a GPU, every step after the first replays a CUDA graph."""
    layout = ParameterLayout()
    layout.add(1, 4)
    start, curvature = draw_normal(2, 4), torch.tensor([[0.1], [100.0]])
    optimizer = Optimizer(
        layout,
        start.to(device, copy=True),
        lambda parameters, batch: (batch.weight * batch.gain * parameters[0][:, 0] ** 2).sum(1),
        0,
    )
    batches = draw_normal(20, 4)
    for batch in batches:
        optimizer.step(Batch(*[batch.to(device)] * len(Batch._fields))._replace(gain=curvature.to(device)))
    for batch_member in range(2):
        weights = start[batch_member].clone().requires_grad_()
        adam = torch.optim.Adam([weights], lr=0.001)
        for batch in batches:
            adam.zero_grad()
            (batch * curvature[batch_member] * weights**2).sum().backward()
            torch.nn.utils.clip_grad_norm_([weights], 5)
            adam.step()
        torch.testing.assert_close(optimizer.flat[batch_member].cpu(), weights.detach(), atol=1e-6, rtol=0)


def test_cpu_kernels_keep_float32_and_restore_the_precision_setting():
    left, right, before = (
        draw_normal(3, 416, 179),
        draw_normal(3, 179, 64),
        torch.backends.mkldnn.matmul.fp32_precision,
    )
    with use_cpu_kernels():
        product = left @ right
    # The bfloat16 error would be about 0.1.
    assert (product - left.double() @ right.double()).abs().max() < 1e-3
    assert torch.backends.mkldnn.matmul.fp32_precision == before
