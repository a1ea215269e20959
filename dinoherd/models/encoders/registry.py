"""Maps `model.encoder` to its builder and capabilities."""

from dinoherd.configs.settings import ModelSettings
from dinoherd.errors import BadInput, suggest_name
from dinoherd.models.encoders.base import BuiltEncoder, EncoderEntry
from dinoherd.models.encoders.cnn import build_cnn, build_small_cnn
from dinoherd.models.encoders.cvae import build_cvae
from dinoherd.models.encoders.mlp import build_mlp
from dinoherd.models.encoders.multi_field import build_multi_field_encoder
from dinoherd.models.encoders.resnet import build_resnet
from dinoherd.models.encoders.user import get_user_entry
from dinoherd.specs import EnvSpec

# Each builder takes the spec of a single array without masks.
ENCODERS = {
    "cnn": EncoderEntry(build=build_cnn),
    "small_cnn": EncoderEntry(build=build_small_cnn),
    "resnet": EncoderEntry(build=build_resnet),
    "mlp": EncoderEntry(build=build_mlp),
    "cvae": EncoderEntry(build=build_cvae),
}


def get_encoder_entry(spec: EnvSpec, settings: ModelSettings) -> EncoderEntry:
    """Returns the entry of the whole observation. It has a capability if the encoders of all fields have it."""
    name = settings.encoder
    if ":" in name:
        return get_user_entry(name)
    if name not in ("auto", *ENCODERS):
        hint = suggest_name(name, ["auto", *ENCODERS], f"use {', '.join(ENCODERS)} or my_module:MyEncoder")
        raise BadInput(f"unknown model.encoder {name}: {hint}")
    entries = [ENCODERS[settings.resolve_encoder(spec, field)] for field in spec.fields]
    return EncoderEntry(
        build=_build_structured_encoder if spec.is_structured else _build_array_encoder,
        supports_bf16=all(entry.supports_bf16 for entry in entries),
        supports_graph_capture=all(entry.supports_graph_capture for entry in entries),
        supports_sharding=all(entry.supports_sharding for entry in entries),
    )


def _build_array_encoder(spec: EnvSpec, settings: ModelSettings) -> BuiltEncoder:
    field = spec.frame_field
    return ENCODERS[settings.resolve_encoder(spec, field)].build(spec.select_field(field), settings)


def _build_structured_encoder(spec: EnvSpec, settings: ModelSettings) -> BuiltEncoder:
    if settings.encoder == "cvae":
        raise BadInput("model.encoder=cvae needs a single image, not a Dict or Tuple: use model.encoder=auto")
    if settings.encoder not in ("auto", *(settings.resolve_encoder(spec, field) for field in spec.fields)):
        raise BadInput(f"model.encoder={settings.encoder} needs an image, and no field is one: use model.encoder=auto")
    return build_multi_field_encoder(spec, settings, _build_array_encoder)
