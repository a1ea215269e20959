"""Exports a policy as an ONNX model."""

import json
import logging
import warnings
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from dinoherd.configs.saved import select_relevant_env_settings
from dinoherd.errors import BadInput
from dinoherd.policies.policy import Policy
from dinoherd.specs import ACTION_MASK, FRAME_FIELD

type RawFrames = Literal["gray", "rgb"]

_EXAMPLE_BATCH_SIZE = 2  # torch would take a size of 1 for a constant


class _GreedyPolicy(nn.Module):
    """Takes one tensor for each of the spec's stored fields, in order, and returns what `scores` and `act` do."""

    action_values: Tensor | None  # [actions, *shape] for a MultiDiscrete or MultiBinary space

    def __init__(self, policy: Policy, resize: nn.Module | None) -> None:
        super().__init__()
        self._spec = spec = policy.spec
        self.network = policy.network
        self.resize = resize
        action_values = None
        if spec.multi_action:
            action_values = torch.from_numpy(spec.multi_action.decode_actions(np.arange(len(spec.actions))))
        self.register_buffer("action_values", action_values)

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        fields = {field.name: tensor for field, tensor in zip(self._spec.stored_fields, inputs, strict=True)}
        if self.resize is not None:
            fields[FRAME_FIELD] = self.resize(fields[FRAME_FIELD])
        scores = self.network(fields)
        if self._spec.has_action_mask:
            masks = fields[ACTION_MASK]
            scores = scores.masked_fill(~masks & masks.any(dim=1, keepdim=True), -torch.inf)
        indices = scores.argmax(dim=1)
        return scores, indices if self.action_values is None else self.action_values.index_select(0, indices)


def to_onnx(policy: Policy, raw_frames: RawFrames | None = None) -> bytes:
    """With `raw_frames`, the model takes an ALE game's screens at their full size."""
    import onnxscript  # noqa: F401  # torch needs it, and reports its absence in a page of text

    module, examples = _build_module(policy, raw_frames)
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                (list(examples.values()),),
                input_names=list(examples),
                output_names=["scores", "actions"],
                dynamic_shapes=([{0: batch}] * len(examples),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise BadInput(
            f"torch cannot export model.encoder={policy.settings.model.encoder} ({cause:.200}): simplify the encoder"
        ) from error
    assert program
    model = program.model_proto
    for proto in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        del proto.metadata_props[:]  # stack traces, which contain local paths
    env_settings = select_relevant_env_settings(policy.settings.env)
    for key, value in (("action_names", policy.action_names), ("settings", env_settings)):
        model.metadata_props.add(key=key, value=json.dumps(value))
    return bytes(model.SerializeToString())


def _build_module(policy: Policy, raw_frames: RawFrames | None) -> tuple[nn.Module, dict[str, Tensor]]:
    """Returns the module to export, and an example of each input by name."""
    spec, env = policy.spec, policy.settings.env
    resize = None
    shapes = [spec.get_stacked_shape(field) for field in spec.fields]
    if raw_frames:
        if env.kind != "ale" or env.is_ale_ram:
            raise BadInput(f"--raw-frames applies only to the screens of ALE games, not to {env.name}: omit it")
        from dinoherd.policies.screen_resize import ScreenResize

        resize = ScreenResize(env, is_rgb=raw_frames == "rgb")
        shapes = [(*spec.observation_shape[:-2], *resize.input_shape)]

    examples = {}
    for field, shape in zip(spec.fields, shapes, strict=True):
        # The prefix keeps a field's name apart from those of the outputs and of the graph's own values.
        name = f"observations.{field.name}" if spec.is_structured else "observations"
        examples[name] = torch.zeros(_EXAMPLE_BATCH_SIZE, *shape, dtype=getattr(torch, field.dtype))
    if spec.has_action_mask:
        examples[ACTION_MASK] = torch.ones(_EXAMPLE_BATCH_SIZE, len(spec.actions), dtype=torch.bool)
    return _GreedyPolicy(policy, resize), examples
