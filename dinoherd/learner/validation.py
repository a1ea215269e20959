"""Rejects a loss that cannot train the network, before any worker starts."""

import torch

from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput
from dinoherd.learner.shard_executor import ShardExecutor
from dinoherd.learner.state import LearnerState
from dinoherd.learner.update import Updater
from dinoherd.losses.registry import LOSSES, get_loss_entry
from dinoherd.models.network import QNetwork
from dinoherd.replay.buffer import Batch
from dinoherd.specs import EnvSpec

_BATCH_SIZE = 3


def validate_loss(settings: Settings, spec: EnvSpec) -> None:
    """Computes a user's loss and its gradients on a batch of zeros."""
    get_loss_entry(settings)
    if settings.loss.type in LOSSES:
        return
    observations = torch.zeros(_BATCH_SIZE, *spec.observation_shape, dtype=getattr(torch, spec.dtype))
    indices = torch.zeros(_BATCH_SIZE, dtype=torch.int64)
    ones = torch.ones(_BATCH_SIZE)
    batch = Batch(
        observations,
        actions=indices,
        rewards=ones,
        discounts=ones,
        next_observations=observations,
        weights=ones,
        ids=indices,
    )
    state = LearnerState(QNetwork(spec, settings.model, with_decoder=True), settings.learner, torch.float32)
    try:
        Updater(state, settings, ShardExecutor(1)).compute_gradients(batch)
    except Exception as error:
        raise BadInput(
            f"loss.type={settings.loss.type} raised {error!r}: it must be a class that is constructed from the settings"
            " and maps (networks, batch) to a LossOutput with one loss and one priority per sample; see docs/agents.md"
        ) from error
