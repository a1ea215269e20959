"""Updates a network on a GPU from a replay buffer in host memory."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dinoherd.learner.update import Updater
from dinoherd.models.cuda_graph import CudaGraphRunner
from dinoherd.models.host_copy import HostCopy
from dinoherd.replay.buffer import Batch, PrioritizedReplayBuffer
from dinoherd.replay.demonstrations import MixedReplay


class _PendingPriorities(NamedTuple):
    ids: Tensor
    td_errors: HostCopy


class HostReplayUpdate:
    """Each call samples and uploads a batch while the GPU runs the previous update, so priorities lag by one."""

    def __init__(
        self, source: PrioritizedReplayBuffer | MixedReplay, updater: Updater, batch_size: int, *, use_cuda_graph: bool
    ) -> None:
        self._source = source
        self._updater = updater
        self._batch_size = batch_size
        self._device = updater.state.master_parameters[0].device
        self._device_batch: Batch | None = None  # a CUDA graph reads a fixed address
        self._td_errors = torch.empty(0)
        self._pending_priorities: _PendingPriorities | None = None
        self._run_update: Callable[[], None] = self._update_network
        if use_cuda_graph:
            self._run_update = CudaGraphRunner(self._update_network, self._device, updater.generators)

    def __call__(self) -> None:
        batch = self._source.sample(self._batch_size)
        self._upload_batch(batch)
        self._run_update()
        previous = self._pending_priorities
        self._pending_priorities = _PendingPriorities(batch.ids, HostCopy({"td_errors": self._td_errors}))
        if previous is not None:
            self._source.update_priorities(previous.ids, previous.td_errors.wait()["td_errors"])

    def _upload_batch(self, batch: Batch) -> None:
        if self._device_batch is None:
            self._device_batch = Batch._make(column.new_empty(column.shape, device=self._device) for column in batch)
        for destination, column in zip(self._device_batch, batch, strict=True):
            staged = torch.empty(column.shape, dtype=column.dtype, pin_memory=destination.is_cuda).copy_(column)
            destination.copy_(staged, non_blocking=True)

    def _update_network(self) -> None:
        assert self._device_batch is not None
        gradients, self._td_errors = self._updater.compute_gradients(self._device_batch)
        self._updater.apply_gradients(gradients)
