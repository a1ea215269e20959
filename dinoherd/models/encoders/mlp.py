"""The `mlp` encoder, and the hidden layers that end every built-in encoder."""

import math

from torch import nn

from dinoherd.configs.settings import ModelSettings
from dinoherd.errors import BadInput
from dinoherd.models.activations import Activation
from dinoherd.models.encoders.base import BuiltEncoder
from dinoherd.models.layers import Dropout, Linear
from dinoherd.models.preprocessor import build_preprocessor
from dinoherd.specs import EnvSpec

MAX_LAYER_WEIGHTS = 70_000_000


def build_hidden_layers(input_size: int, settings: ModelSettings) -> tuple[list[nn.Module], int]:
    """Returns the layers of `model.hidden`, and their output size."""
    layers: list[nn.Module] = []
    for units in settings.hidden:
        if input_size * units > MAX_LAYER_WEIGHTS:
            raise BadInput(
                f"model.hidden={list(settings.hidden)} needs a layer of {input_size * units:,} weights, and the limit"
                f" is {MAX_LAYER_WEIGHTS:,}: lower model.hidden or model.channels"
            )
        layers.append(Linear(input_size, units, noisy=settings.noisy))
        if settings.layer_norm:
            layers.append(nn.LayerNorm(units))
        activation: nn.Module = Activation(settings.activation)
        if settings.dropout:  # nested, so that dropout does not change the stored tensor names
            activation = nn.Sequential(activation, Dropout(settings.dropout))
        layers.append(activation)
        input_size = units
    return layers, input_size


def build_mlp(spec: EnvSpec, settings: ModelSettings) -> BuiltEncoder:
    preprocessor = build_preprocessor(spec, settings.standardize)
    hidden_layers, feature_count = build_hidden_layers(math.prod(preprocessor.output_shape), settings)
    return BuiltEncoder(preprocessor, nn.Sequential(nn.Flatten(), *hidden_layers), feature_count)
