"""The `cnn` and `small_cnn` encoders: plain strided convolutions, in the layout that has the fastest kernels."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn.functional import conv2d

from dinoherd.configs.settings import ModelSettings
from dinoherd.errors import BadInput
from dinoherd.models.activations import apply_activation
from dinoherd.models.encoders.base import BuiltEncoder
from dinoherd.models.encoders.mlp import build_hidden_layers
from dinoherd.models.preprocessor import ObservationPreprocessor
from dinoherd.specs import EnvSpec

_MAX_SMALL_OUTPUT_SIZE = 16


class ConvLayerSpec(NamedTuple):
    channels: int
    kernel_size: int
    stride: int


class ConvEncoder(nn.ModuleList):
    """Maps [batch, height, width, channels] to [batch, feature_count].

    With channels last, adjacent columns can be viewed as one column of more channels without a copy. That
    removes a convolution's horizontal stride, which makes its backward pass much faster.
    """

    def __init__(
        self, input_shape: Sequence[int], layers: Sequence[ConvLayerSpec], input_scale: float, activation: str = "relu"
    ) -> None:
        super().__init__()
        self._input_scale = input_scale
        self._activation = activation
        height, width, depth = input_shape
        for channels, kernel_size, stride in layers:
            if min(height, width) < kernel_size:
                raise BadInput(
                    f"the frames are too small for convolution {len(self) + 1}:"
                    " use fewer layers, smaller model.kernels, or model.encoder=mlp"
                )
            can_fold = kernel_size % stride == 0 and width % stride == 0
            fold = stride if can_fold else 1
            self.append(nn.Conv2d(depth * fold, channels, (kernel_size, kernel_size // fold), (stride, stride // fold)))
            height = (height - kernel_size) // stride + 1
            width = (width - kernel_size) // stride + 1
            depth = channels
        self.feature_count = height * width * depth
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(cast("Iterable[nn.Conv2d]", self)):
            weight: Tensor = layer.weight
            if index == 0 and self._input_scale != 1:
                weight = weight * self._input_scale
            folded = x.reshape(*x.shape[:2], -1, layer.in_channels).permute(0, 3, 1, 2)
            x = conv2d(folded, weight, layer.bias, layer.stride)
            x = apply_activation(x, self._activation).permute(0, 2, 3, 1)
        return x.flatten(1)


def get_image_size(spec: EnvSpec) -> tuple[int, ...]:
    """Returns a frame's height and width."""
    if (image_size := spec.frame_field.image_size) is None:
        raise BadInput(f"frames of shape {spec.frame_shape} are not images: use model.encoder=mlp")
    return image_size


def build_convolutions(spec: EnvSpec, settings: ModelSettings) -> tuple[ObservationPreprocessor, ConvEncoder]:
    image_size = get_image_size(spec)
    lengths = [len(settings.channels), len(settings.kernels), len(settings.strides)]
    if len(set(lengths)) > 1 or not settings.channels:
        raise BadInput(
            f"model.channels, model.kernels and model.strides have lengths {lengths}: set one value per layer in each"
        )
    first, *others = map(ConvLayerSpec, settings.channels, settings.kernels, settings.strides, strict=True)
    # Space-to-depth absorbs this much of the first layer's kernel size and stride.
    block_size = math.gcd(first.kernel_size, first.stride, *image_size)
    first = ConvLayerSpec(first.channels, first.kernel_size // block_size, first.stride // block_size)
    preprocessor = ObservationPreprocessor(spec, block_size, settings.standardize)
    convolutions = ConvEncoder(
        preprocessor.output_shape, [first, *others], preprocessor.deferred_scale, settings.activation
    )
    return preprocessor, convolutions


def build_cnn(spec: EnvSpec, settings: ModelSettings) -> BuiltEncoder:
    preprocessor, convolutions = build_convolutions(spec, settings)
    hidden_layers, feature_count = build_hidden_layers(convolutions.feature_count, settings)
    return BuiltEncoder(preprocessor, nn.Sequential(convolutions, *hidden_layers), feature_count)


def build_small_cnn(spec: EnvSpec, settings: ModelSettings) -> BuiltEncoder:
    """3x3 convolutions for grids, in which every cell matters. Above 16x16, the first one is larger and strided."""
    if not settings.small_channels:
        raise BadInput("model.small_channels=[] leaves no convolution: set one value per layer, or model.encoder=mlp")
    stride = math.ceil(min(get_image_size(spec)) / _MAX_SMALL_OUTPUT_SIZE)
    later_count = len(settings.small_channels) - 1
    kernels = (stride + 2, *[3] * later_count)
    strides = (stride, *[1] * later_count)
    return build_cnn(spec, replace(settings, channels=settings.small_channels, kernels=kernels, strides=strides))
