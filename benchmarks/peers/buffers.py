"""Times one replay buffer on 4x84x84 observations, and prints a table row: `buffers.py NAME CAPACITY`.

Each buffer is installed in a different environment, so the imports are inside the factories.
"""

import sys
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import psutil

BATCH_SIZE = 128
ENV_COUNT = 16
STEPS_PER_INSERT = 1024
FRAMES = np.random.default_rng(0).integers(256, size=(STEPS_PER_INSERT + 4, 84, 84), dtype=np.uint8)
TD_ERRORS = np.random.default_rng(0).random(BATCH_SIZE, np.float32)
ZEROS = np.zeros(STEPS_PER_INSERT, np.float32)


class BufferOperations(NamedTuple):
    insert: Callable[[], Any]
    sample: Callable[[], Any]
    update_priorities: Callable[[Any], Any] | None  # takes a sampled batch; None for a uniform buffer


def make_dinoherd_buffer(capacity: int) -> BufferOperations:
    import torch

    from dinoherd.configs import loading
    from dinoherd.replay.buffer import PrioritizedReplayBuffer
    from dinoherd.replay.chunk import ChunkLayout
    from dinoherd.specs import EnvSpec

    torch.set_num_threads(1)
    overrides = {"replay.capacity": capacity, "replay.chunk_steps": STEPS_PER_INSERT // ENV_COUNT}
    settings = loading.resolve_settings("atari", overrides)
    layout = ChunkLayout.from_settings(EnvSpec.from_frame((84, 84), "uint8", 4, ("noop",)), settings)
    buffer = PrioritizedReplayBuffer(layout, settings.replay, settings.returns, torch.device("cpu"), seed=0)
    chunk = layout.allocate_chunk()
    chunk.frames[:] = FRAMES[: layout.rows].reshape(layout.rows, -1)
    chunk.priorities[:] = 1
    td_errors = torch.from_numpy(TD_ERRORS)
    return BufferOperations(
        insert=lambda: buffer.add(buffer.prepare(chunk)),
        sample=lambda: buffer.sample(BATCH_SIZE),
        update_priorities=lambda batch: buffer.update_priorities(batch.ids, td_errors),
    )


def make_cpprb_buffer(capacity: int, **deduplication_options: str) -> BufferOperations:
    from cpprb import PrioritizedReplayBuffer

    observation_column = {"shape": (84, 84, 4), "dtype": np.uint8}
    columns = {"obs": observation_column, "act": {}, "rew": {}, "done": {}}
    if not deduplication_options:
        columns["next_obs"] = observation_column
    buffer = PrioritizedReplayBuffer(capacity, columns, alpha=0.5, **deduplication_options)
    stacks = np.lib.stride_tricks.sliding_window_view(FRAMES, 4, axis=0).copy()
    return BufferOperations(
        insert=lambda: buffer.add(obs=stacks[:-1], next_obs=stacks[1:], act=ZEROS, rew=ZEROS, done=ZEROS),
        sample=lambda: buffer.sample(BATCH_SIZE, 0.4),
        update_priorities=lambda batch: buffer.update_priorities(batch["indexes"], TD_ERRORS),
    )


def make_sb3_buffer(capacity: int) -> BufferOperations:
    import torch
    from gymnasium import spaces
    from stable_baselines3.common.buffers import ReplayBuffer

    torch.set_num_threads(1)
    buffer = ReplayBuffer(
        capacity,
        spaces.Box(0, 255, (4, 84, 84), np.uint8),
        spaces.Discrete(6),
        device="cpu",
        n_envs=ENV_COUNT,
        optimize_memory_usage=True,
        handle_timeout_termination=False,
    )
    stacks = FRAMES[: 4 * ENV_COUNT].reshape(ENV_COUNT, 4, 84, 84)
    zeros = ZEROS[:ENV_COUNT]

    def insert() -> None:
        for _ in range(STEPS_PER_INSERT // ENV_COUNT):
            buffer.add(stacks, stacks, zeros, zeros, zeros, [])

    return BufferOperations(insert, sample=lambda: buffer.sample(BATCH_SIZE), update_priorities=None)


BUFFER_FACTORIES: dict[str, Callable[[int], BufferOperations]] = {
    "dinoherd": make_dinoherd_buffer,
    "cpprb, each frame stored once": partial(make_cpprb_buffer, next_of="obs", stack_compress="obs"),
    "cpprb, each stack stored once": partial(make_cpprb_buffer, next_of="obs"),
    "cpprb, both stacks stored": make_cpprb_buffer,
    "Stable-Baselines3, uniform": make_sb3_buffer,
}


def measure_rate(operation: Callable[[], Any], items_per_call: int) -> float:
    timer = timeit.Timer(operation)
    call_count, _ = timer.autorange()
    return items_per_call * call_count / float(np.median(timer.repeat(5, call_count)))


def main(name: str, capacity: int) -> None:
    make_buffer = BUFFER_FACTORIES[name]
    make_buffer(STEPS_PER_INSERT)  # imports the library, so that its memory is not counted
    start_rss = psutil.Process().memory_info().rss
    insert, sample, update_priorities = make_buffer(capacity)
    for _ in range(capacity // STEPS_PER_INSERT + 1):
        insert()
    bytes_per_step = (psutil.Process().memory_info().rss - start_rss) / capacity

    update_rate = None
    sample_and_update_rate = None
    if update_priorities:
        batch = sample()
        update_rate = measure_rate(lambda: update_priorities(batch), BATCH_SIZE)
        sample_and_update_rate = measure_rate(lambda: update_priorities(sample()), BATCH_SIZE)
    insert_rate = measure_rate(insert, STEPS_PER_INSERT)
    sample_rate = measure_rate(sample, BATCH_SIZE)
    values = [bytes_per_step, insert_rate, sample_rate, update_rate, sample_and_update_rate]
    cells = ["" if value is None else f"{value:,.0f}" for value in values]
    print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
