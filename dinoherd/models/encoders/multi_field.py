"""The encoder of a Dict or Tuple observation: one encoder per field, then hidden layers that they share."""

from collections.abc import Callable, Mapping

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from dinoherd.configs.settings import ModelSettings
from dinoherd.models.encoders.base import BuiltEncoder
from dinoherd.models.encoders.mlp import build_hidden_layers
from dinoherd.models.preprocessor import MultiFieldPreprocessor
from dinoherd.specs import EnvSpec


class MultiFieldEncoder(nn.Module):
    """The encoders are registered by index, because a field's name need not be a valid module name."""

    def __init__(self, encoders: Mapping[str, nn.Module], hidden_layers: list[nn.Module]) -> None:
        super().__init__()
        self._field_names = list(encoders)
        self.fields = nn.ModuleList(encoders.values())
        self.hidden = nn.Sequential(*hidden_layers)

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        field_features = [encoder(inputs[name]) for name, encoder in zip(self._field_names, self.fields, strict=True)]
        features: Tensor = self.hidden(torch.cat(field_features, dim=1))
        return features


def build_multi_field_encoder(
    spec: EnvSpec, settings: ModelSettings, build_field_encoder: Callable[[EnvSpec, ModelSettings], BuiltEncoder]
) -> BuiltEncoder:
    built = {
        field.name: build_field_encoder(
            spec.select_field(field), replace(settings, encoder=settings.resolve_encoder(spec, field), hidden=())
        )
        for field in spec.fields
    }
    hidden_layers, feature_count = build_hidden_layers(sum(part.feature_count for part in built.values()), settings)
    return BuiltEncoder(
        MultiFieldPreprocessor({name: part.preprocessor for name, part in built.items()}),
        MultiFieldEncoder({name: part.module for name, part in built.items()}, hidden_layers),
        feature_count,
    )
