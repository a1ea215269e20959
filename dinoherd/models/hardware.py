"""Chooses the device, dtype and threads that networks compute with."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dinoherd.configs.settings import ModelSettings, Settings
from dinoherd.errors import BadInput
from dinoherd.models.encoders.registry import get_encoder_entry
from dinoherd.specs import EnvSpec

CPU = torch.device("cpu")

# mallopt parameters, from malloc.h
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3


def choose_device(name: str) -> torch.device:
    name = name.lower()
    if name == "auto":
        return torch.device("cuda") if torch.cuda.is_available() else CPU
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise BadInput(f"unknown learner.device {name}: use auto, cpu, cuda, cuda:N or mps")
    device = torch.device(name)
    device_counts = {"cpu": 1, "mps": int(torch.backends.mps.is_available()), "cuda": torch.cuda.device_count()}
    if (device.index or 0) >= device_counts[device.type]:
        raise BadInput(f"learner.device={name} is not available to torch on this machine: use learner.device=cpu")
    return device


def choose_inference_device(settings: Settings) -> torch.device:
    """Returns the device on which actors and the evaluator run the network."""
    if settings.actors.device == "cpu":
        return CPU
    learner_device = choose_device(settings.learner.device)
    return learner_device if learner_device.type == "cuda" else CPU


def has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only native support counts."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def choose_dtype(precision: str, device: torch.device, spec: EnvSpec, model: ModelSettings) -> torch.dtype:
    if precision != "auto":
        return torch.bfloat16 if precision == "bf16" else torch.float32
    # bf16 represents every uint8 exactly, but would round other observations.
    use_bf16 = spec.is_image and get_encoder_entry(spec, model).supports_bf16 and has_fast_bf16(device)
    return torch.bfloat16 if use_bf16 else torch.float32


@contextmanager
def use_torch_threads(count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def disable_malloc_trim() -> None:
    """Stops glibc from returning each large tensor to the kernel, only to fault its pages in again."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
    libc.mallopt(_M_TOP_PAD, 64 << 20)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
