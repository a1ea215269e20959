import numpy as np
import pytest
import torch
from torch import nn

from dinoherd.configs.settings import ModelSettings
from dinoherd.models.encoders.cnn import ConvEncoder, ConvLayerSpec
from dinoherd.models.encoders.registry import get_encoder_entry
from dinoherd.models.fields import get_action_masks, unpack_fields
from dinoherd.models.network import QNetwork
from dinoherd.models.preprocessor import space_to_depth
from dinoherd.specs import EnvSpec, FieldSpec

ATARI = EnvSpec.from_frame((84, 84), "uint8", 4, tuple("abcdef"))


def make_pixels(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def test_q_values_do_not_depend_on_the_rest_of_the_batch():
    network = QNetwork(ATARI, ModelSettings(layer_norm=True))
    batch = make_pixels(5, 4, 84, 84)
    torch.testing.assert_close(network(batch)[2:3], network(batch[2:3]))


def test_the_default_encoder_is_the_nature_cnn():
    network = QNetwork(ATARI, ModelSettings())
    batch = make_pixels(3, 4, 84, 84)
    (first, second, third), linear = network.encoder[0], network.encoder[1]
    reference_layers = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    weights = [
        first.weight.reshape(32, 4, 4, 4, 2, 2).permute(0, 1, 4, 2, 5, 3),
        second.weight.reshape(64, 2, 32, 4, 2).permute(0, 2, 3, 4, 1),
        third.weight,
    ]
    x = batch / 256
    for layer, weight, actual in zip(reference_layers, weights, (first, second, third), strict=True):
        layer.load_state_dict({"weight": weight.reshape(layer.weight.shape), "bias": actual.bias})
        x = layer(x).relu()
    assert linear.weight.shape == (512, 3136)
    expected = linear(x.permute(0, 2, 3, 1).flatten(1)).relu()
    torch.testing.assert_close(network.encoder(network.preprocess(batch)), expected)


@pytest.mark.parametrize("block_size", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_space_to_depth_matches_pixel_unshuffle(block_size, dtype):
    images = make_pixels(2, 3, 12, 24).to(dtype)
    assert torch.equal(
        space_to_depth(images, block_size), nn.functional.pixel_unshuffle(images, block_size).permute(0, 2, 3, 1)
    )


def test_the_bitwise_relu_matches_torch():
    torch.manual_seed(0)
    encoder = ConvEncoder((5, 5, 8), [ConvLayerSpec(8, 3, 1)], input_scale=1).bfloat16()
    x, output_gradient = torch.randn(4, 5, 5, 8).bfloat16(), torch.randn(4, 72).bfloat16()
    actual, expected = encoder(x), encoder[0](x.permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1).flatten(1)
    assert torch.equal(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, encoder[0].weight, output_gradient) for y in (actual, expected))
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "stack"),
    [
        ((96, 96, 3), "uint8", 1),
        ((3, 50, 47), "uint8", 2),
        ((7, 7, 3), "uint8", 1),
        ((4, 4), "float64", 3),
        ((128,), "uint8", 1),
    ],
)
def test_any_observation_gets_an_encoder(shape, dtype, stack):
    spec = EnvSpec.from_frame(shape, dtype, stack, ("a", "b"))
    batch = make_pixels(3, *spec.observation_shape).to(getattr(torch, dtype))
    assert QNetwork(spec, ModelSettings())(batch).shape == (3, 2)


def test_standardized_inputs_have_mean_zero_and_standard_deviation_one():
    network = QNetwork(EnvSpec.from_frame((3,), "float32", 1, ("a",)), ModelSettings(standardize=True))
    batch = torch.randn(500, 3) * torch.tensor([100, 0.01, 0]) + 7
    network.fit_preprocessor(batch)
    std, mean = torch.std_mean(network.preprocess(batch), dim=0)
    assert std.tolist() + mean.tolist() == pytest.approx([1, 1, 0, 0, 0, 0], abs=0.01)


@pytest.mark.parametrize(
    ("shape", "dtype", "expected_encoder", "expected_image_size"),
    [
        ((7, 7, 3), "uint8", "small_cnn", (7, 7)),
        ((10, 10, 10), "bool", "small_cnn", (10, 10)),
        ((20, 8, 8), "float32", "small_cnn", (8, 8)),
        ((6, 7), "int8", "small_cnn", (6, 7)),
        ((32, 33, 3), "uint8", "small_cnn", (32, 33)),
        ((2, 40, 48, 3), "uint8", "cnn", (40, 48)),
        ((40, 40), "float32", "cnn", (40, 40)),
        ((5, 5), "float32", "mlp", (5, 5)),
        ((4, 4), "uint8", "mlp", (4, 4)),
        ((), "float64", "mlp", None),
    ],
)
@pytest.mark.parametrize("stack", [1, 2])
def test_each_field_gets_an_encoder_for_its_shape(shape, dtype, expected_encoder, expected_image_size, stack):
    field = FieldSpec.from_path(("a",), shape, dtype, 0, 1)
    spec = EnvSpec((FieldSpec.from_path(("b",), (3,), "int16", 0, 9), field), stack, ("x", "y"), has_action_mask=True)
    settings = ModelSettings(hidden=(8,))
    assert (settings.resolve_encoder(spec, field), field.image_size) == (expected_encoder, expected_image_size)

    rng = np.random.default_rng(0)
    values = {"a": rng.integers(2, size=(4 * stack, *shape)), "b": rng.integers(10, size=(4 * stack, 3))}
    masks = np.eye(2)[rng.integers(2, size=4 * stack)]
    observations = torch.from_numpy(spec.pack_frames(values, masks)).view(4, *spec.observation_shape)
    for name, tensor in unpack_fields(observations, spec).items():
        assert tensor.flatten().tolist() == values[name].flatten().tolist()
    assert get_action_masks(observations, spec).tolist() == masks[stack - 1 :: stack].tolist()

    network = QNetwork(spec, settings)
    network.fit_preprocessor(observations)
    assert network(observations).isfinite().all()
    assert network.to("meta").clone_with_dtype(torch.bfloat16)(observations.to("meta")).shape == (4, 2)


def test_only_features_that_need_it_are_scaled():
    upper = np.array([np.inf, np.inf, np.inf, 8000, 1])
    network = QNetwork(EnvSpec((FieldSpec.from_path((), (5,), "float32", 0, upper),), 1, ("a",)), ModelSettings())
    network.fit_preprocessor(torch.tensor([[1.0, 29_900, 0.001, 0, 0], [2.0, 30_100, 0.003, 0, 0]]))
    inputs = network.preprocess(torch.tensor([[2.0, 30_100, 0.001, 2000, 1], [0.0, 1e9, 0.002, 0, 0]]))
    assert inputs.flatten().tolist() == pytest.approx([2, 1, -1, 2, 1, 0, 64, 0, 0, 0], abs=1e-4)


def test_categorical_fields_are_one_hot():
    field = FieldSpec.from_path((), (2,), "int64", [0, -1], [1, 1], is_categorical=True)
    network = QNetwork(EnvSpec((field,), 1, ("a",)), ModelSettings())
    assert network.preprocess(torch.tensor([[1, -1], [0, 1]])).tolist() == [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]


def test_a_users_encoder_has_only_the_capabilities_that_it_declares():
    entry = get_encoder_entry(ATARI, ModelSettings(encoder="tests.structured_envs:DictEncoder"))
    assert (entry.supports_sharding, entry.supports_bf16, entry.supports_graph_capture) == (True, False, False)
