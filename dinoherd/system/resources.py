"""The CPUs and memory that are available to this process, within its container's limits."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
MAX_GPU_ACTORS = 8  # each takes GPU memory, and interrupts the learner; further actors infer on their CPUs


class Hardware(NamedTuple):
    """The resources of the learner's node."""

    cores: int
    memory: int  # in bytes
    gpu: bool
    cluster_cores: int | None = None  # the total of all nodes; None without a cluster
    gpu_memory: int = 0  # in bytes; 0 if unknown


def count_gpu_actors(core_count: int, threads_per_actor: int) -> int:
    """Returns how many actors on a GPU keep its node's cores busy. The learner needs one core."""
    return max(1, min(math.ceil((core_count - 1) / threads_per_actor), MAX_GPU_ACTORS))


def get_cpu_count(cgroup_root: Path = CGROUP_ROOT) -> int:
    cpu_count = os.process_cpu_count() or 1
    limits = _read_limits(cgroup_root / "cpu.max")  # cgroup v2
    if not limits:
        limits = _read_limits(cgroup_root / "cpu/cpu.cfs_quota_us")  # cgroup v1
        limits += _read_limits(cgroup_root / "cpu/cpu.cfs_period_us")
    if len(limits) != 2:
        return cpu_count
    quota, period = limits
    return min(cpu_count, math.ceil(quota / period))


def get_memory_bytes(cgroup_root: Path = CGROUP_ROOT) -> int:
    v2_limits = _read_limits(cgroup_root / "memory.max")
    v1_limits = _read_limits(cgroup_root / "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *v2_limits, *v1_limits])


def _read_limits(path: Path) -> list[int]:
    """Returns the integers in a cgroup file, omitting `max` and -1, which mean unlimited."""
    if not path.exists():
        return []
    return [int(token) for token in path.read_text().split() if token.isdigit()]
