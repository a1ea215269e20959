"""Weights as workers exchange them: safetensors bytes."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import safetensors.torch
from torch import Tensor, nn


class Weights(NamedTuple):
    online: bytes
    target: bytes = b""  # empty unless actors compute initial priorities


class WeightPublisher(Protocol):
    def publish(self, weights: Weights) -> None: ...


class WeightSource(Protocol):
    def fetch(self) -> Weights | None:
        """Returns the newest weights, or None while the learner is unreachable."""


def serialize_tensors(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # Each tensor is copied because safetensors rejects shared memory, which tied weights have.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, metadata)


def load_weights(network: nn.Module, data: bytes) -> None:
    network.load_state_dict(safetensors.torch.load(data))
