"""What every encoder returns, and what it declares in the registry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from dinoherd.configs.settings import ModelSettings
from dinoherd.models.preprocessor import Preprocessor
from dinoherd.specs import EnvSpec


class Encoding(NamedTuple):
    features: Tensor  # [batch, feature_count], the head's input
    activations: Mapping[str, Tensor] = {}  # named intermediate outputs that a loss may read


class BuiltEncoder(NamedTuple):
    preprocessor: Preprocessor
    module: nn.Module  # maps the preprocessor's output to an Encoding, or to the features alone
    feature_count: int
    build_decoder: Callable[[], nn.Module] | None = None  # only the learner calls it


@dataclass(frozen=True, kw_only=True)
class EncoderEntry:
    build: Callable[[EnvSpec, ModelSettings], BuiltEncoder]
    supports_bf16: bool = True
    supports_graph_capture: bool = True  # it never synchronizes with the host or branches on tensor values
    supports_sharding: bool = True  # a sample's output does not depend on the rest of its batch
