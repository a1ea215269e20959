"""A feed-forward network of any topology, as NEAT evolves them, stored as one matrix."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from dinoherd.models.fields import Observations, unpack_fields
from dinoherd.models.preprocessor import build_preprocessor
from dinoherd.specs import EnvSpec, FieldSpec

STEEPNESS = 2.5  # of neat-python's tanh


def compute_node_values(weights: Tensor, observations: Tensor, depth: int) -> Tensor:
    """Returns each node's pre-activation, [networks, batch, nodes], for observations [networks, batch, inputs].

    `weights` is [networks, 1 + inputs + nodes, nodes]: rows for the bias, the inputs and the nodes. Each
    iteration makes one more layer of nodes exact.
    """
    first_node_row = 1 + observations.shape[-1]
    input_sums = weights[:, :1] + observations @ weights[:, 1:first_node_row]
    sums = input_sums
    for _ in range(depth - 1):
        sums = input_sums + torch.tanh(STEEPNESS * sums) @ weights[:, first_node_row:]
    return sums


class NeatInputs(nn.ModuleList):
    """Maps observations to [batch, input_count]: the fields in order, with categorical ones as one-hot vectors."""

    def __init__(self, spec: EnvSpec) -> None:
        preprocessors = [
            build_preprocessor(_make_unscaled_spec(spec, field), standardize=False) for field in spec.fields
        ]
        super().__init__(preprocessors)
        self._spec = spec
        self.input_count = sum(math.prod(preprocessor.output_shape) for preprocessor in preprocessors)

    def forward(self, observations: Observations) -> Tensor:
        fields = unpack_fields(observations, self._spec)
        inputs = [
            preprocessor(fields[field.name], torch.float32).flatten(1)
            for field, preprocessor in zip(self._spec.fields, self, strict=True)
        ]
        return torch.cat(inputs, dim=1)


def _make_unscaled_spec(spec: EnvSpec, field: FieldSpec) -> EnvSpec:
    """A float field with a fixed scale passes through its preprocessor unchanged."""
    return spec.select_field(replace(field, dtype="float32", has_fixed_scale=True))


class NeatNetwork(nn.Module):
    """The first `action_count` nodes are the outputs."""

    weights: Tensor

    def __init__(self, tensors: dict[str, Tensor], spec: EnvSpec) -> None:
        super().__init__()
        self.inputs = NeatInputs(spec)
        input_count = self.inputs.input_count
        action_count = len(spec.actions)
        if tensors.keys() != {"weights", "depth"} or tensors["weights"].ndim != 2:
            raise RuntimeError(f"expected a weights matrix and a depth, got the tensors {sorted(tensors)}")
        row_count, node_count = tensors["weights"].shape
        if row_count != 1 + input_count + node_count or node_count < action_count:
            raise RuntimeError(f"the weights do not match {input_count} inputs and {action_count} actions")
        self.register_buffer("weights", tensors["weights"].float())
        self.register_buffer("depth", tensors["depth"])
        self._depth = min(node_count, int(tensors["depth"]))
        self._action_count = action_count

    def forward(self, observations: Observations) -> Tensor:
        node_values = compute_node_values(self.weights[None], self.inputs(observations)[None], self._depth)
        return node_values[0, :, : self._action_count]
