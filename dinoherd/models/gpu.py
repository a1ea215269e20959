"""A GPU's memory and utilization."""

from collections.abc import Iterator
from contextlib import contextmanager

import pynvml
import torch

from dinoherd.configs.settings import Settings
from dinoherd.errors import RunFailed
from dinoherd.metrics.reports import GpuState
from dinoherd.system.resources import MAX_GPU_ACTORS

_USABLE_MEMORY_FRACTION = 0.9  # a desktop keeps the rest
_CONTEXT_BYTES = 700 << 20  # the CUDA context and the networks of one process
UPDATE_BYTES = 1500 << 20  # the activations and workspaces of an update


def get_total_memory(device: torch.device) -> int:
    """Creates no CUDA context, so the calling process takes none of that memory."""
    return int(torch.cuda.get_device_properties(device).total_memory)


def compute_replay_memory(total_bytes: int, settings: Settings) -> int:
    """Returns the bytes that the processes on the learner's GPU leave for the replay buffer."""
    process_count = 1
    if settings.actors.device != "cpu":
        process_count += min(settings.actors.count, MAX_GPU_ACTORS) + 1  # with the evaluator
    return int(_USABLE_MEMORY_FRACTION * total_bytes) - process_count * _CONTEXT_BYTES - UPDATE_BYTES


def query_gpu_state(device: torch.device) -> GpuState:
    """Returns values for the whole GPU, including other processes."""
    if device.type != "cuda":
        return GpuState()
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    try:
        utilization = torch.cuda.utilization(device) / 100
    except pynvml.NVMLError, RuntimeError, ImportError:  # a MIG instance has none, and ROCm needs another package
        utilization = None
    return GpuState(utilization, total_bytes - free_bytes, total_bytes)


@contextmanager
def translate_out_of_memory(component: str, hint: str) -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
        if "out of memory" not in str(error):
            raise
        raise RunFailed(f"{component} ran out of GPU memory: {hint}, or stop the GPU's other processes") from None
