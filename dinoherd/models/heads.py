"""Heads map an encoder's features to Q-values. They compute in fp32: an action gap is often below bf16's resolution."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dinoherd.configs.settings import ModelSettings
from dinoherd.models.layers import Linear
from dinoherd.models.rng import get_generator

_COSINE_COUNT = 64
_MAX_QUANTILE_UNITS = 512
_EVALUATION_QUANTILES = 32


class QOutput(NamedTuple):
    """Acting, evaluation and export read only `q_values`. The rest is for the head's own loss."""

    q_values: Tensor  # [batch, actions]
    distribution: Tensor | None = None  # [batch, actions, atoms]: logits of bins, or values of quantiles
    support: Tensor | None = None  # the bins' edges [atoms + 1], or the quantiles' fractions [batch, atoms]


class _ActionLayer(Linear):
    """Maps [batch, features] to [batch, actions, atoms], through a state value and advantages if `model.dueling`."""

    def __init__(self, feature_count: int, action_count: int, atom_count: int, settings: ModelSettings) -> None:
        stream_count = action_count + 1 if settings.dueling else action_count
        super().__init__(feature_count, stream_count * atom_count, noisy=settings.noisy)
        self._dueling = settings.dueling
        self._atom_count = atom_count

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = super().forward(features.float()).unflatten(1, (-1, self._atom_count))
        if not self._dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(dim=1, keepdim=True)


class ScalarHead(_ActionLayer):
    """One expected return per action."""

    def __init__(self, feature_count: int, action_count: int, settings: ModelSettings) -> None:
        super().__init__(feature_count, action_count, 1, settings)

    def forward(self, features: Tensor) -> QOutput:  # type: ignore[override]
        return QOutput(super().forward(features).squeeze(2))


class CategoricalHead(nn.Module):
    """A histogram of each action's return, with `model.bins` bins on [-`model.max_value`, `model.max_value`]."""

    edges: Tensor
    centers: Tensor

    def __init__(self, feature_count: int, action_count: int, settings: ModelSettings) -> None:
        super().__init__()
        self.logits = _ActionLayer(feature_count, action_count, settings.bins, settings)
        edges = torch.linspace(-settings.max_value, settings.max_value, settings.bins + 1)
        self.register_buffer("edges", edges, persistent=False)
        self.register_buffer("centers", (edges[:-1] + edges[1:]) / 2, persistent=False)

    def forward(self, features: Tensor) -> QOutput:
        logits = self.logits(features)
        return QOutput(logits.softmax(dim=2) @ self.centers, logits, self.edges)


class QuantileHead(nn.Module):
    """An implicit quantile network (IQN: Dabney et al., 2018).

    It samples `model.quantiles` fractions from the active generator. Without one, it uses evenly spaced fractions.
    """

    frequencies: Tensor

    def __init__(self, feature_count: int, action_count: int, settings: ModelSettings) -> None:
        super().__init__()
        units = min(feature_count, _MAX_QUANTILE_UNITS)
        self.embedding = nn.Linear(_COSINE_COUNT, feature_count)
        self.hidden = Linear(feature_count, units, noisy=settings.noisy)
        self.quantiles = _ActionLayer(units, action_count, 1, settings)
        self.register_buffer("frequencies", math.pi * torch.arange(_COSINE_COUNT), persistent=False)
        self._quantile_count = settings.quantiles

    def forward(self, features: Tensor) -> QOutput:
        fractions = self._choose_fractions(features)
        embeddings = self.embedding(torch.cos(fractions[..., None] * self.frequencies)).relu()
        hidden = self.hidden(features.float()[:, None] * embeddings).relu()
        quantiles = self.quantiles(hidden.flatten(0, 1)).squeeze(2)
        quantiles = quantiles.unflatten(0, (-1, fractions.shape[1])).transpose(1, 2)
        return QOutput(quantiles.mean(dim=2), quantiles, fractions)

    def _choose_fractions(self, features: Tensor) -> Tensor:
        if generator := get_generator():
            return torch.rand(len(features), self._quantile_count, generator=generator, device=features.device)
        indices = torch.arange(_EVALUATION_QUANTILES, device=features.device)
        return (indices[None] + 0.5) / _EVALUATION_QUANTILES


HEADS: dict[str, Callable[[int, int, ModelSettings], nn.Module]] = {
    "scalar": ScalarHead,
    "categorical": CategoricalHead,
    "quantile": QuantileHead,
}
