"""The generator of stochastic layers. Without an active one they are deterministic, as evaluation and export need.

Each thread of a sharded update activates its own, so results do not depend on the order in which threads run.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_active = threading.local()


def make_generator(device: torch.device, seed: int) -> torch.Generator:
    # The meta device has no generator of its own.
    return torch.Generator("cpu" if device.type == "meta" else device).manual_seed(seed)


def get_generator() -> torch.Generator | None:
    return getattr(_active, "generator", None)


@contextmanager
def use_generator(generator: torch.Generator) -> Iterator[None]:
    previous = get_generator()
    _active.generator = generator
    try:
        yield
    finally:
        _active.generator = previous
