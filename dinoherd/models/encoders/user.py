"""Builds an encoder that `model.encoder` names as `my_module:MyEncoder`."""

from typing import Any

import torch

from dinoherd.configs import user_code
from dinoherd.configs.settings import ModelSettings
from dinoherd.errors import BadInput
from dinoherd.models.encoders.base import BuiltEncoder, EncoderEntry
from dinoherd.models.preprocessor import MultiFieldPreprocessor, build_preprocessor
from dinoherd.specs import FRAME_FIELD, EnvSpec


def get_user_entry(name: str) -> EncoderEntry:
    """A user's module may keep batch statistics, branch on tensor values or assume fp32, so it must opt in."""
    encoder_class = _import_encoder_class(name)
    return EncoderEntry(
        build=_build_user_encoder,
        supports_bf16=getattr(encoder_class, "supports_bf16", False),
        supports_graph_capture=getattr(encoder_class, "supports_graph_capture", False),
        supports_sharding=getattr(encoder_class, "supports_sharding", False),
    )


def _import_encoder_class(name: str) -> Any:
    module = user_code.import_module("model.encoder", name)
    class_name = name.partition(":")[2]
    if not hasattr(module, class_name):
        raise BadInput(f"model.encoder={name} does not exist: define {class_name} in {module.__name__}.py")
    return getattr(module, class_name)


def _build_user_encoder(spec: EnvSpec, settings: ModelSettings) -> BuiltEncoder:
    """The class takes a shape and then tensors or, for a Dict or Tuple observation, dicts of them by field name.

    No scale is fitted unless `model.standardize` is set, since the encoder may rely on exact values such as indices.
    """
    encoder_class = _import_encoder_class(settings.encoder)
    preprocessors = {
        field.name: build_preprocessor(spec.select_field(field), settings.standardize, can_fit_scale=False)
        for field in spec.fields
    }
    shapes = {name: tuple(preprocessor.output_shape) for name, preprocessor in preprocessors.items()}
    examples = {name: torch.zeros(2, *shape) for name, shape in shapes.items()}
    input_shape = shapes if spec.is_structured else shapes[FRAME_FIELD]
    example = examples if spec.is_structured else examples[FRAME_FIELD]
    try:
        encoder = encoder_class(input_shape)
        _, feature_count = encoder.eval()(example).shape
    except Exception as error:
        raise BadInput(
            f"model.encoder={settings.encoder} raised {error!r}: it must be a torch module that is constructed from"
            f" the shape {input_shape} and maps a batch of such observations to [batch, features]"
            + ("; set env.flatten=true to get one vector" if spec.is_structured else "")
        ) from error
    preprocessor = MultiFieldPreprocessor(preprocessors) if spec.is_structured else preprocessors[FRAME_FIELD]
    return BuiltEncoder(preprocessor, encoder, feature_count)
