"""Converts an observation as a Gymnasium env returns it, or a batch of them, to the arrays that a network takes."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dinoherd.errors import BadInput
from dinoherd.specs import ACTION_MASK, OBSERVATION, EnvSpec, FieldSpec, allow_all_if_empty


class ObservationBatch(NamedTuple):
    fields: dict[str, NDArray[Any]]  # [batch, ...] by field name
    action_masks: NDArray[np.bool_] | None  # [batch, actions]
    is_single: bool  # the caller passed one observation, without a batch axis


def read_observations(observations: Any, action_mask: ArrayLike | None, spec: EnvSpec) -> ObservationBatch:
    """`action_mask` takes precedence over one in `observations`. Keys that the policy does not read are ignored."""
    if isinstance(observations, Mapping):
        if action_mask is None and spec.has_action_mask:
            action_mask = observations.get(ACTION_MASK)
        if spec.wraps_observation:
            observations = observations.get(OBSERVATION, observations)

    arrays = {field.name: _read_field(observations, field, spec) for field in spec.fields}
    batch_shapes = {
        array.shape[: array.ndim - len(spec.get_stacked_shape(field))]
        for field, array in zip(spec.fields, arrays.values(), strict=True)
    }
    if len(batch_shapes) > 1:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise BadInput(f"observations has fields of different batch sizes, {shapes}: batch all of them or none")
    (batch_shape,) = batch_shapes
    masks = _read_action_masks(action_mask, batch_shape, spec)
    if batch_shape:
        return ObservationBatch(arrays, masks, is_single=False)
    return ObservationBatch({name: array[None] for name, array in arrays.items()}, masks, is_single=True)


def _read_field(observations: Any, field: FieldSpec, spec: EnvSpec) -> NDArray[Any]:
    label = "observations" + "".join(f"[{key!r}]" for key in field.path)
    shape = spec.get_stacked_shape(field)
    try:
        array = np.asarray(field.select_value(observations))
    except (LookupError, TypeError, ValueError) as error:
        raise BadInput(f"cannot read {label} ({error!r}): the policy expects {spec}") from None
    if array.dtype.kind not in "biuf":
        raise BadInput(f"{label} is not a numeric array: pass one of shape {shape}, or a batch of them")
    if shape not in (array.shape, array.shape[1:]):
        raise BadInput(f"{label} has shape {array.shape}: pass one of shape {shape}, or a batch of them")
    if field.is_image and array.dtype.kind == "f":
        raise BadInput(f"{label} has dtype {array.dtype}, and this policy expects images: pass {field.dtype} pixels")
    return array.astype(field.dtype, order="C")


def _read_action_masks(
    action_mask: ArrayLike | None, batch_shape: tuple[int, ...], spec: EnvSpec
) -> NDArray[np.bool_] | None:
    if action_mask is None:
        if spec.has_action_mask:
            raise BadInput(
                'the policy was trained with action masks: pass action_mask=info["action_mask"], or an observation'
                " of dinoherd.make_env"
            )
        return None
    from dinoherd.envs.gym.masks import convert_mask  # imports Gymnasium

    try:
        rows: Any = action_mask if batch_shape else [action_mask]
        masks = np.array([convert_mask(row, spec) for row in rows])
    except (TypeError, ValueError) as error:
        raise BadInput(f"action_mask has {error}: pass the env's mask for each observation") from None
    if len(masks) != math.prod(batch_shape):
        raise BadInput(
            f"action_mask has {len(masks)} rows for {math.prod(batch_shape)} observations: pass one for each"
        )
    return allow_all_if_empty(masks)
