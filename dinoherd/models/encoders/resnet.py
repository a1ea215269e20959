"""The `resnet` encoder: residual stages on a space-to-depth image.

It skips the full-resolution activations on which an Impala encoder spends most of its time. For 84x84 frames the
stages have 21x21, 11x11 and 6x6 positions.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from dinoherd.configs.settings import ModelSettings
from dinoherd.errors import BadInput
from dinoherd.models.activations import apply_activation
from dinoherd.models.encoders.base import BuiltEncoder
from dinoherd.models.encoders.cnn import get_image_size
from dinoherd.models.encoders.mlp import build_hidden_layers
from dinoherd.models.preprocessor import ObservationPreprocessor
from dinoherd.specs import EnvSpec

_MAX_BLOCK_SIZE = 4


def _normalize(x: Tensor) -> Tensor:
    """LayerNorm over each sample's whole feature map, computed in its channels-last memory order."""
    channels_last = x.permute(0, 2, 3, 1)
    return layer_norm(channels_last, channels_last.shape[1:]).permute(0, 3, 1, 2)


class ResidualStage(nn.Module):
    """A convolution that sets the width and the resolution, then one pre-norm residual block."""

    def __init__(self, input_channels: int, channels: int, stride: int, activation: str) -> None:
        super().__init__()
        self.projection = nn.Conv2d(input_channels, channels, 3, stride, padding=1)
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        self._activation = activation

    def forward(self, x: Tensor) -> Tensor:
        x = self.projection(x)
        residual = self.first(apply_activation(_normalize(x), self._activation))
        residual = self.second(apply_activation(residual, self._activation))
        result: Tensor = x + residual
        return result


class ResidualEncoder(nn.Module):
    """Maps [batch, height, width, channels] to [batch, feature_count]."""

    def __init__(self, input_shape: Sequence[int], input_scale: float, settings: ModelSettings) -> None:
        super().__init__()
        self._input_scale = input_scale
        self._activation = settings.activation
        self.stages = nn.Sequential()
        height, width, depth = input_shape
        for index, channels in enumerate(settings.channels):
            stride = 1 if index == 0 else 2
            self.stages.append(ResidualStage(depth, channels, stride, settings.activation))
            height = math.ceil(height / stride)
            width = math.ceil(width / stride)
            depth = channels
        self.feature_count = height * width * depth
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        if self._input_scale != 1:
            x = x * self._input_scale
        x = self.stages(x.permute(0, 3, 1, 2))
        return apply_activation(_normalize(x), self._activation).permute(0, 2, 3, 1).flatten(1)


def build_resnet(spec: EnvSpec, settings: ModelSettings) -> BuiltEncoder:
    if not settings.channels:
        raise BadInput("model.channels=[] leaves model.encoder=resnet no stage: set one value per stage")
    block_size = math.gcd(_MAX_BLOCK_SIZE, *get_image_size(spec))
    preprocessor = ObservationPreprocessor(spec, block_size, settings.standardize)
    stages = ResidualEncoder(preprocessor.output_shape, preprocessor.deferred_scale, settings)
    hidden_layers, feature_count = build_hidden_layers(stages.feature_count, settings)
    return BuiltEncoder(preprocessor, nn.Sequential(stages, *hidden_layers), feature_count)
