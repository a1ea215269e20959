"""The `cvae` encoder: a convolutional variational autoencoder whose latent mean feeds the head."""

import math
from functools import partial
from typing import NamedTuple

from torch import Tensor, nn

from dinoherd.configs.settings import ModelSettings
from dinoherd.models.activations import Activation
from dinoherd.models.encoders.base import BuiltEncoder, Encoding
from dinoherd.models.encoders.cnn import build_convolutions
from dinoherd.models.encoders.mlp import build_hidden_layers
from dinoherd.models.preprocessor import ObservationPreprocessor
from dinoherd.specs import EnvSpec

_DECODER_UNITS = 256


class _Parts(NamedTuple):
    convolutions: nn.Module
    latent_mean: nn.Module
    hidden_layers: nn.Module


class VaeEncoder(nn.ModuleList):
    """Registers its layers by index, because policy files store their tensors under those names."""

    def __init__(self, convolutions: nn.Module, latent_mean: nn.Module, hidden_layers: list[nn.Module]) -> None:
        super().__init__([convolutions, latent_mean, *hidden_layers])
        self._parts = _Parts(convolutions, latent_mean, nn.Sequential(*hidden_layers))

    def forward(self, inputs: Tensor) -> Encoding:
        conv_features = self._parts.convolutions(inputs)
        latent_mean = self._parts.latent_mean(conv_features)
        features = self._parts.hidden_layers(latent_mean)
        return Encoding(features, {"conv_features": conv_features, "latent_mean": latent_mean})


class VaeDecoder(nn.Module):
    """The layers that only the learner runs. They reconstruct the newest frame in the preprocessor's layout."""

    def __init__(
        self, spec: EnvSpec, settings: ModelSettings, preprocessor: ObservationPreprocessor, conv_feature_count: int
    ) -> None:
        super().__init__()
        *image_size, channels = preprocessor.output_shape
        self.frame_scale = preprocessor.deferred_scale  # from the preprocessor's output to the decoder's
        self._frame_channels = channels // spec.stack
        self.log_variance = nn.Linear(conv_feature_count, settings.latent)
        nn.init.constant_(self.log_variance.bias, -4)  # so that noise does not dominate the untrained latent
        self.layers = nn.Sequential(
            nn.Linear(settings.latent, _DECODER_UNITS),
            Activation(settings.activation),
            nn.Linear(_DECODER_UNITS, math.prod(image_size) * self._frame_channels),
        )

    def forward(self, latent: Tensor) -> Tensor:
        """Maps [batch, model.latent] to flattened frames."""
        frames: Tensor = self.layers(latent)
        return frames

    def select_newest_frame(self, inputs: Tensor) -> Tensor:
        return inputs[..., -self._frame_channels :]


def build_cvae(spec: EnvSpec, settings: ModelSettings) -> BuiltEncoder:
    preprocessor, convolutions = build_convolutions(spec, settings)
    latent_mean = nn.Linear(convolutions.feature_count, settings.latent)
    hidden_layers, feature_count = build_hidden_layers(settings.latent, settings)
    build_decoder = partial(VaeDecoder, spec, settings, preprocessor, convolutions.feature_count)
    return BuiltEncoder(
        preprocessor, VaeEncoder(convolutions, latent_mean, hidden_layers), feature_count, build_decoder
    )
