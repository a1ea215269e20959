import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d, group_norm

from dinoherd.configs.settings import ModelSettings
from dinoherd.models.layers import Dropout, Linear
from dinoherd.models.network import QNetwork
from dinoherd.models.rng import use_generator
from dinoherd.specs import EnvSpec

SPEC = EnvSpec.from_frame((84, 84), "uint8", 4, ("a", "b", "c"))


def make_observations(count):
    return torch.randint(256, (count, 4, 84, 84), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def test_a_noisy_layer_matches_explicitly_perturbed_weights():
    layer = Linear(3, 2, noisy=True)
    inputs = torch.randn(4, 3)
    with use_generator(torch.Generator().manual_seed(7)):
        actual = layer(inputs)
    normal = torch.randn(4, 5, generator=torch.Generator().manual_seed(7))
    for row, noise, output in zip(inputs, normal.sign() * normal.abs().sqrt(), actual, strict=True):
        weight = layer.weight + layer.weight_sigma * torch.outer(noise[3:], noise[:3])
        torch.testing.assert_close(output, weight @ row + layer.bias + layer.bias_sigma * noise[3:])


def test_dropout_zeroes_a_fraction_and_keeps_the_mean():
    with use_generator(torch.Generator().manual_seed(0)):
        outputs = Dropout(0.75)(torch.ones(100_000))
    assert outputs.unique().tolist() == [0, 4]
    assert outputs.mean().item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("head", ["scalar", "categorical", "quantile"])
def test_without_a_generator_q_values_are_deterministic_and_independent_of_the_batch(head):
    network = QNetwork(SPEC, ModelSettings(encoder="resnet", channels=(8, 8), hidden=(16,), head=head, noisy=True))
    observations = make_observations(5)
    torch.testing.assert_close(network(observations)[2:3], network(observations[2:3]))
    with use_generator(torch.Generator()):
        assert not torch.equal(network(observations), network(observations))


def test_the_resnet_matches_a_channels_first_reference_implementation():
    network = QNetwork(SPEC, ModelSettings(encoder="resnet", channels=(8, 16, 8), hidden=()))
    observations = make_observations(2)
    x = nn.functional.pixel_unshuffle(observations / 256, 4)
    for stage, stride in zip(network.encoder[0].stages, (1, 2, 2), strict=True):
        x = conv2d(x, stage.projection.weight, stage.projection.bias, stride, padding=1)
        x = x + stage.second(stage.first(group_norm(x, 1).relu()).relu())
    assert x.shape == (2, 8, 6, 6)
    expected = group_norm(x, 1).relu().permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(network.encode(network.preprocess(observations)).features, expected, atol=1e-4, rtol=0)
