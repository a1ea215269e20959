"""Chooses the devices of the network and the replay buffer, and how an update is spread over threads."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from dinoherd.configs.settings import Settings
from dinoherd.errors import RunFailed
from dinoherd.losses.registry import get_loss_entry
from dinoherd.models.encoders.registry import get_encoder_entry
from dinoherd.models.gpu import UPDATE_BYTES, compute_replay_memory
from dinoherd.models.hardware import CPU, choose_device, choose_dtype
from dinoherd.models.network import QNetwork
from dinoherd.replay.buffer import compute_buffer_bytes
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.specs import EnvSpec
from dinoherd.system import resources

_MIN_PARALLEL_MULTIPLICATIONS = 20_000_000  # in a batch's forward pass; below it, Python's overhead dominates


class Placement(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    shard_count: int
    threads_per_shard: int
    use_cuda_graph: bool
    has_host_replay: bool  # whether a CUDA learner's replay buffer does not fit on the GPU

    @property
    def buffer_device(self) -> torch.device:
        return self.device if self.device.type == "cuda" and not self.has_host_replay else CPU


def choose_placement(settings: Settings, layout: ChunkLayout, network: QNetwork) -> Placement:
    """On a CPU, each half of the batch gets its own thread.

    torch's intra-op threads synchronize after every operation, so all stall whenever an actor takes one's core.
    Shards synchronize once per update.
    """
    learner = settings.learner
    encoder = get_encoder_entry(layout.spec, settings.model)
    loss = get_loss_entry(settings)
    device = choose_device(learner.device)
    is_cuda = device.type == "cuda"
    multiplications = learner.batch_size * count_multiplications(network, layout.spec)
    thread_count = learner.threads if multiplications > _MIN_PARALLEL_MULTIPLICATIONS else 1
    supports_sharding = encoder.supports_sharding and loss.supports_sharding
    shard_count = 2 if device == CPU and thread_count > 1 and supports_sharding else 1
    return Placement(
        device=device,
        dtype=choose_dtype(learner.precision, device, layout.spec, settings.model),
        shard_count=shard_count,
        threads_per_shard=thread_count // shard_count,
        use_cuda_graph=is_cuda and encoder.supports_graph_capture and loss.supports_graph_capture,
        has_host_replay=is_cuda and _needs_host_replay(settings, layout, device),
    )


def _needs_host_replay(settings: Settings, layout: ChunkLayout, device: torch.device) -> bool:
    capacity = settings.replay.capacity
    buffer_bytes = compute_buffer_bytes(layout, capacity)
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    if buffer_bytes <= min(compute_replay_memory(total_bytes, settings), free_bytes - UPDATE_BYTES):
        return False
    if buffer_bytes > resources.get_memory_bytes():
        raise RunFailed(
            f"replay.capacity={capacity} needs {buffer_bytes / 1e9:.1f} GB, and fits neither in host memory nor in the"
            f" GPU's free {free_bytes / 1e9:.1f} GB: lower replay.capacity, or stop the GPU's other processes"
        )
    return True


def count_multiplications(network: QNetwork, spec: EnvSpec) -> int:
    """Returns the count for the convolutions and linear layers of a forward pass on one observation."""
    counter = _MultiplicationCounter()
    with torch.no_grad(), counter:
        network(torch.zeros(1, *spec.observation_shape, dtype=getattr(torch, spec.dtype)))
    return counter.count


class _MultiplicationCounter(TorchFunctionMode):
    """torch's own FlopCounterMode imports the compiler, which delays startup."""

    count = 0

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output = function(*args, **kwargs or {})
        if function in (torch.conv1d, torch.conv2d, torch.conv3d, torch.nn.functional.linear):
            weight = args[1]
            self.count += output.numel() * weight[0].numel()
        return output
