"""Unpacks a batch of observations into its fields and its action masks, without copies."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dinoherd.specs import ACTION_MASK, FRAME_FIELD, EnvSpec

type Fields = Mapping[str, Tensor]  # by field name, with the batch first
type Observations = Tensor | Fields  # [batch, *observation_shape], or already unpacked


def unpack_fields(observations: Observations, spec: EnvSpec) -> Fields:
    if not isinstance(observations, Tensor):
        return observations
    if not spec.is_packed:
        return {FRAME_FIELD: observations}
    return {
        field.name: observations[..., spec.byte_ranges[field.name]]
        .view(getattr(torch, field.dtype))
        .reshape(-1, *spec.get_stacked_shape(field))
        for field in spec.fields
    }


def get_action_masks(observations: Tensor, spec: EnvSpec) -> Tensor | None:
    """Returns the [batch, actions] masks of the newest frames, which are true for each allowed action."""
    if not spec.has_action_mask:
        return None
    newest_frames = observations[:, -1] if spec.stack > 1 else observations
    return newest_frames[:, spec.byte_ranges[ACTION_MASK]].view(torch.bool)
