"""The Q-network: a preprocessor, an encoder and a head."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from dinoherd.configs.settings import ModelSettings
from dinoherd.models.encoders.base import Encoding
from dinoherd.models.encoders.registry import get_encoder_entry
from dinoherd.models.fields import Fields, Observations, unpack_fields
from dinoherd.models.heads import HEADS, QOutput
from dinoherd.specs import FRAME_FIELD, EnvSpec

type Inputs = Tensor | Fields  # of the encoder; a dict for a Dict or Tuple observation


class QNetwork(nn.Module):
    """`inputs`, `encoder`, `head` and `decoder` are the prefixes of the stored tensor names."""

    def __init__(self, spec: EnvSpec, settings: ModelSettings, *, with_decoder: bool = False) -> None:
        """`with_decoder` adds the encoder's decoder, if it has one. Only the learner needs it."""
        super().__init__()
        self.spec = spec
        built = get_encoder_entry(spec, settings).build(spec, settings)
        self.inputs = built.preprocessor
        self.encoder = built.module
        self.head = HEADS[settings.head](built.feature_count, len(spec.actions), settings)
        self.decoder = built.build_decoder() if with_decoder and built.build_decoder else None
        self.needs_fit = built.preprocessor.needs_fit  # whether `fit_preprocessor` must run before training
        self._compute_dtype = torch.float32
        self.eval()

    def forward(self, observations: Observations) -> Tensor:
        """Returns the Q-values [batch, actions], including those of masked actions."""
        return self.predict(self.preprocess(observations)).q_values

    def preprocess(self, observations: Observations) -> Inputs:
        """Returns the encoder's inputs, which the online and target networks can share."""
        inputs: Inputs = self.inputs(self._select_fields(observations), self._compute_dtype)
        return inputs

    def encode(self, inputs: Inputs) -> Encoding:
        output = self.encoder(inputs)
        return output if isinstance(output, Encoding) else Encoding(output)

    def predict(self, inputs: Inputs) -> QOutput:
        output: QOutput = self.head(self.encode(inputs).features)
        return output

    def fit_preprocessor(self, observations: Tensor) -> None:
        self.inputs.fit(self._select_fields(observations))

    def get_inference_state(self) -> dict[str, Tensor]:
        """Returns the state dict without the decoder."""
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("decoder.")}

    def clone_with_dtype(self, dtype: torch.dtype, *, share_buffers: bool = False) -> Self:
        """Returns a copy whose encoder and decoder store their parameters in `dtype`, which saves a cast per pass."""
        memo = {id(buffer): buffer for buffer in self.buffers()} if share_buffers else {}
        clone = copy.deepcopy(self, memo)
        clone._compute_dtype = dtype
        for name, parameter in clone.named_parameters():
            if not name.startswith("head."):
                parameter.data = parameter.data.to(dtype)
        return clone

    def _select_fields(self, observations: Observations) -> Any:
        fields = unpack_fields(observations, self.spec)
        return fields if self.spec.is_structured else fields[FRAME_FIELD]
