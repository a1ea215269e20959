"""The initial weights and demonstrations of a run."""

from collections.abc import Sequence
from typing import NamedTuple


class WarmStart(NamedTuple):
    weights: bytes | None = None  # in safetensors format
    demos: Sequence[bytes] = ()  # serialized chunks


NO_WARM_START = WarmStart()
