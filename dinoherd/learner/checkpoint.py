"""The learner's whole state as the bytes of one safetensors file, with JSON in its header."""

from collections import defaultdict

import torch
from safetensors.torch import load
from torch import Tensor

from dinoherd.errors import BadInput
from dinoherd.learner.state import LearnerState, TensorGroups
from dinoherd.metrics.reports import Counters
from dinoherd.models.tensor_file import Header, read_header, serialize_with_checksum
from dinoherd.replay.buffer import Priorities

FORMAT = 2


class _Header(Header):
    counts: Counters


def save_checkpoint(groups: TensorGroups, counters: Counters, priorities: Priorities) -> bytes:
    """`groups` is a learner's `LearnerState.get_state()`."""
    groups = dict(groups)
    if priorities:
        groups["priorities"] = {
            "tags": torch.tensor(list(priorities)),
            "errors": torch.stack([torch.from_numpy(errors) for errors in priorities.values()]),
        }
    tensors = {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
    return serialize_with_checksum(tensors, _Header(counters, format=FORMAT))


def read_counters(data: bytes) -> Counters:
    return _read_header(data).counts


def load_checkpoint(state: LearnerState, data: bytes) -> tuple[Counters, Priorities]:
    header = _read_header(data)
    tensors_by_group: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in load(data).items():
        group, _, name = key.partition("/")
        tensors_by_group[group][name] = tensor
    groups: TensorGroups = dict(tensors_by_group)
    if header.format == 1:
        groups["optimizer"] = _migrate_optimizer_state(groups, state.parameter_names)
    try:
        state.set_state(groups)
    except RuntimeError, KeyError:
        raise BadInput(
            "the checkpoint does not match the network: restore the model settings in config.toml, and the encoder"
        ) from None
    if "priorities" not in groups:
        return header.counts, {}
    chunk_checksums = groups["priorities"]["tags"].tolist()
    return header.counts, dict(zip(chunk_checksums, groups["priorities"]["errors"].numpy(), strict=True))


def _read_header(data: bytes) -> _Header:
    hint = "copy it again, or delete it to train a new network on the run's replay"
    return read_header(data, _Header, FORMAT, "the checkpoint", hint)


def _migrate_optimizer_state(groups: TensorGroups, parameter_names: list[str]) -> dict[str, Tensor]:
    """Format 1 has a group `adamN` for the parameter at index N, and may have none before the first update."""
    return {
        f"{parameter_name}/{key}": tensor
        for index, parameter_name in enumerate(parameter_names)
        for key, tensor in groups.get(f"adam{index}", {}).items()
    }
