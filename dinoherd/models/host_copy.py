"""Copies tensors to host memory without waiting for the GPU."""

from collections.abc import Mapping

import torch
from torch import Tensor


def record_event(device: torch.device) -> torch.cuda.Event:
    """Returns an event for the work queued so far. Waiting for it sleeps, where other CUDA waits occupy a core."""
    event = torch.cuda.Event(blocking=True)
    event.record(torch.cuda.current_stream(device))
    return event


class HostCopy:
    """Holds the values that the tensors have once the work queued so far is done. Any thread may wait for them."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._copies = {
            key: tensor.detach().to("cpu", non_blocking=tensor.is_cuda, copy=True) for key, tensor in tensors.items()
        }
        cuda_devices = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
        self._events = [record_event(device) for device in cuda_devices]

    def wait(self) -> dict[str, Tensor]:
        for event in self._events:
            event.synchronize()
        return self._copies
