"""Derives env seeds from a run's seed, so that no two envs share one."""

from enum import IntEnum

_MODULUS = 2**31 - 1  # ALE accepts 31-bit seeds
# The modulus divided by the golden ratio, whose multiples are spread as evenly as possible: runs whose
# seeds differ by at most 10,000 start more than 90,000 env seeds apart.
_STRIDE = 1_327_217_884


class SeedSplit(IntEnum):
    """The offset of each split within a run's range of seeds."""

    TEST = 0  # the eval command
    VALIDATION = 10_000  # evaluation during training, which selects the best policy
    TRAINING = 11_000
    RECORDING = -1_000


def generate_env_seeds(run_seed: int, split: SeedSplit, count: int, first: int = 0) -> list[int]:
    """Returns `count` consecutive seeds of `split`, starting at the index `first`."""
    start_seed = run_seed * _STRIDE + split + first
    return [(start_seed + index) % _MODULUS for index in range(count)]
