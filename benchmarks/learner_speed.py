"""Times the learner alone, beside a plain PyTorch update and the device's matrix-multiply limit.

It needs neither Ray, Redis nor an env: the Nature CNN learns from a replay of noise.
"""

import argparse
import copy
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from dinoherd.configs import loading
from dinoherd.learner.learner import Learner
from dinoherd.models.hardware import choose_device, disable_malloc_trim, has_fast_bf16
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.replay.transport.store import MemoryStore
from dinoherd.specs import EnvSpec
from dinoherd.system import resources
from dinoherd.training.inline import LocalWeightStore

STEPS = 8192


def measure_rate(function: Callable[[], object], seconds: float, device: torch.device) -> float:
    def run_for(duration: float) -> float:
        count = 0
        start = time.perf_counter()
        while count < 8 or time.perf_counter() - start < duration:
            function()
            count += 1
        torch.ones(1, device=device).item()  # waits for the device
        return count / (time.perf_counter() - start)

    run_for(1)
    return run_for(seconds)


def make_dinoherd_update(batch_size: int, device: torch.device, preset: str = "atari-nature") -> Callable[[], None]:
    """With sampling, priorities, target copies and broadcasts."""
    overrides = {"replay.capacity": STEPS, "replay.warmup": STEPS, "replay.samples_per_step": "none"}
    overrides |= {
        "learner.device": str(device),
        "learner.batch_size": batch_size,
        "learner.threads": resources.get_cpu_count(),
    }
    settings = loading.resolve_settings(preset, overrides, gpu=device.type == "cuda")
    frame_shape = (settings.env.height, settings.env.width)
    spec = EnvSpec.from_frame(frame_shape, "uint8", settings.env.stack, tuple("abcdef"))
    layout = ChunkLayout.from_settings(spec, settings)
    store = MemoryStore()
    rng = np.random.default_rng(0)
    for _ in range(layout.count_chunks(STEPS)):
        chunk = layout.allocate_chunk()
        chunk.frames[:] = rng.integers(256, size=chunk.frames.shape, dtype=np.uint8)
        chunk.rewards[:] = rng.normal(size=chunk.rewards.shape)
        chunk.priorities[:] = 1
        store.append(layout.pack(chunk))
    learner = Learner(settings, spec, 0, store, LocalWeightStore(), asynchronous=True)
    while not learner.get_report().counters.updates:
        learner.step()
    return learner.step


def make_reference_update(batch_size: int, device: torch.device) -> Callable[[], None]:
    """Double DQN as a tutorial writes it, on one batch that is already on the device."""
    convolutions = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    layers = [module for layer in convolutions for module in (layer, nn.ReLU())]
    online = nn.Sequential(*layers, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 6)).to(device)
    target = copy.deepcopy(online)
    optimizer = torch.optim.Adam(online.parameters(), 1e-4)
    observations, next_observations = torch.randint(256, (2, batch_size, 4, 84, 84), dtype=torch.uint8, device=device)
    actions = torch.randint(6, (batch_size, 1), device=device)
    rewards = torch.randn(batch_size, 1, device=device)

    def update() -> None:
        with torch.no_grad():
            next_inputs = next_observations / 255
            td_targets = rewards + 0.99 * target(next_inputs).gather(1, online(next_inputs).argmax(1, keepdim=True))
        optimizer.zero_grad()
        nn.functional.huber_loss(online(observations / 255).gather(1, actions), td_targets).backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10)
        optimizer.step()

    return update


def measure_matmul_flops(device: torch.device) -> float:
    size = 8192 if device.type == "cuda" else 2048
    dtype = torch.bfloat16 if has_fast_bf16(device) else torch.float32
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    return 2 * size**3 * measure_rate(lambda: matrix @ matrix, 2, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, nargs="+", default=[128, 512])
    parser.add_argument("--seconds", type=float, default=10, help="length of each timed window")
    options = parser.parse_args()
    device = choose_device(options.device)
    disable_malloc_trim()
    with FlopCounterMode(display=False) as counter:
        make_reference_update(1, device)()
    peak_flops = measure_matmul_flops(device)
    flops_per_sample = counter.get_total_flops()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{resources.get_cpu_count()} cores"
    print(
        f"{name}: {peak_flops / 1e9:,.0f} GFLOP/s in a matrix multiply; {flops_per_sample / 1e6:.0f} MFLOP a sample\n"
    )
    print("| batch | samples/s | plain PyTorch | dinoherd is | fraction of the limit |\n|---:|---:|---:|---:|---:|")
    for batch_size in options.batch:
        torch.set_num_threads(resources.get_cpu_count())
        reference_rate, rate = (
            batch_size * measure_rate(make(batch_size, device), options.seconds, device)
            for make in (make_reference_update, make_dinoherd_update)
        )
        speedup = rate / reference_rate
        peak_fraction = rate * flops_per_sample / peak_flops
        print(f"| {batch_size} | {rate:,.0f} | {reference_rate:,.0f} | {speedup:.2f}x | {peak_fraction:.0%} |")


if __name__ == "__main__":
    main()
