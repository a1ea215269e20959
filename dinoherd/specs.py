"""The description of an env that networks and replay buffers are built from. It does not import torch."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, reduce
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

type DType = Literal[
    "bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"
]
type Bound = float | tuple[float, ...]  # one value for all elements, or one for each in row-major order
type FieldPath = tuple[str | int, ...]  # the keys that lead to a field in nested Dict and Tuple observations

FRAME_FIELD = "frame"
ACTION_MASK = "action_mask"
OBSERVATION = "observation"
_ALIGNMENT = 8  # bytes; a field that starts at a multiple of it can be viewed as any dtype without a copy


class StepType(IntEnum):
    """The position of a frame in its episode. Chunks store these values."""

    MID = 0  # the agent acts on this frame
    TERMINATED = 1  # the last frame of an episode that reached a terminal state
    TRUNCATED = 2  # the last frame of an episode that reached a step or score limit


@dataclass(frozen=True)
class FieldSpec:
    """One named array of a frame. Files of format 1 have no bounds, so equality ignores them."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    lower: Bound = field(default=-math.inf, compare=False)
    upper: Bound = field(default=math.inf, compare=False)
    path: FieldPath = ()
    is_categorical: bool = False  # each element is a class from `lower` to `upper`, which networks encode as one-hot
    has_fixed_scale: bool = True  # networks divide uint8 by 256; if false, they fit a scale to the bounds and values

    @classmethod
    def from_path(
        cls,
        path: FieldPath,
        shape: tuple[int, ...],
        dtype: DType,
        lower: ArrayLike,
        upper: ArrayLike,
        *,
        is_categorical: bool = False,
    ) -> Self:
        """Returns a field whose scale is fitted. `path` is empty if it is the whole observation.

        Each bound is a scalar or an array of `shape`.
        """
        name = ".".join(map(str, path)) if path else FRAME_FIELD
        return cls(name, shape, dtype, _to_bound(lower), _to_bound(upper), path, is_categorical, has_fixed_scale=False)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def is_image(self) -> bool:
        return self.dtype in ("uint8", "bool") and len(self.shape) in (2, 3) and not self.is_categorical

    @property
    def is_channels_last(self) -> bool:
        """For three or more axes. Two axes of equal length are the height and the width; else the longer two are."""
        first, middle, last = self.shape[-3:]
        if self.has_fixed_scale or first != middle != last:
            return last < first
        return first == middle

    @property
    def image_size(self) -> tuple[int, ...] | None:
        """The height and width, if a convolution can read the field. A fourth axis holds stacked images."""
        if self.is_categorical or len(self.shape) not in (2, 3, 4):
            return None
        return self.shape[-3:-1] if len(self.shape) > 2 and self.is_channels_last else self.shape[-2:]

    def get_bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Returns `lower` and `upper` as arrays of `shape`."""
        size = math.prod(self.shape)
        lower = np.full(size, self.lower, float).reshape(self.shape)
        upper = np.full(size, self.upper, float).reshape(self.shape)
        return lower, upper

    def select_value(self, observation: Any) -> Any:
        """Returns this field of an observation in the env's own structure."""
        return reduce(operator.getitem, self.path, observation)


@dataclass(frozen=True)
class MultiAction:
    """A MultiDiscrete or MultiBinary action. The agent's actions are its combinations, in row-major order."""

    shape: tuple[int, ...]
    sizes: tuple[int, ...]  # the number of values of each element
    starts: tuple[int, ...]  # the lowest value of each element

    def list_names(self) -> tuple[str, ...]:
        combinations = self.decode_actions(np.arange(math.prod(self.sizes)))
        return tuple(",".join(map(str, combination.ravel().tolist())) for combination in combinations)

    def decode_actions(self, indices: ArrayLike) -> NDArray[np.int64]:
        """Maps [...] action indices to [..., *shape] values."""
        values = np.stack(np.unravel_index(np.asarray(indices), self.sizes), axis=-1) + self.starts
        return values.reshape(*np.shape(indices), *self.shape)

    def encode_action(self, values: ArrayLike) -> int:
        return int(np.ravel_multi_index(tuple(np.ravel(values) - self.starts), self.sizes))


@dataclass(frozen=True)
class EnvSpec:
    """An env emits one frame per step, and an observation is a stack of the last `stack` frames.

    A frame is always one array. With a Dict or Tuple observation or an action mask, it is a packed row of bytes:
    `frame_shape`, `dtype` and `observation_shape` then describe that row, and only the network and the API unpack it.
    """

    fields: tuple[FieldSpec, ...]
    stack: int
    actions: tuple[str, ...]
    has_action_mask: bool = False
    multi_action: MultiAction | None = None

    @classmethod
    def from_frame(
        cls,
        shape: tuple[int, ...],
        dtype: DType,
        stack: int,
        actions: tuple[str, ...],
        *,
        lower: float = -math.inf,
        upper: float = math.inf,
        has_action_mask: bool = False,
    ) -> Self:
        """Returns the spec of an env whose observation is a single array of a fixed scale."""
        return cls((FieldSpec(FRAME_FIELD, shape, dtype, lower, upper),), stack, actions, has_action_mask)

    def __str__(self) -> str:
        if self.is_structured:
            fields = ", ".join(f"{item.name} {item.dtype} {self.get_stacked_shape(item)}" for item in self.fields)
            observations = f"the fields {fields}"
        else:
            observations = f"{self.frame_field.dtype} observations {self.get_stacked_shape(self.frame_field)}"
        return f"{observations} and {'masked ' if self.has_action_mask else ''}actions {'/'.join(self.actions)}"

    @cached_property
    def is_structured(self) -> bool:
        """Whether the observation is a Dict or a Tuple."""
        return bool(self.fields[0].path)

    @cached_property
    def is_packed(self) -> bool:
        return self.is_structured or self.has_action_mask

    @property
    def wraps_observation(self) -> bool:
        """Whether the API nests an observation under the key `OBSERVATION`, in a dict that also has its mask."""
        is_dict = self.is_structured and isinstance(self.fields[0].path[0], str)
        return self.has_action_mask and not is_dict

    @property
    def frame_field(self) -> FieldSpec:
        """The only field of an observation that is a single array."""
        (only_field,) = self.fields
        return only_field

    @cached_property
    def stored_fields(self) -> tuple[FieldSpec, ...]:
        """The fields, followed by the action mask if there is one."""
        if not self.has_action_mask:
            return self.fields
        return (*self.fields, FieldSpec(ACTION_MASK, (len(self.actions),), "bool", 0, 1))

    @cached_property
    def byte_ranges(self) -> dict[str, slice]:
        """The position of each stored field in a packed frame, by name."""
        ranges = {}
        offset = 0
        for item in self.stored_fields:
            ranges[item.name] = slice(offset, offset + item.nbytes)
            offset += _align(item.nbytes)
        return ranges

    @cached_property
    def frame_bytes(self) -> int:
        return sum(_align(item.nbytes) for item in self.stored_fields) if self.is_packed else self.frame_field.nbytes

    @cached_property
    def frame_shape(self) -> tuple[int, ...]:
        return (self.frame_bytes,) if self.is_packed else self.frame_field.shape

    @property
    def dtype(self) -> DType:
        return "uint8" if self.is_packed else self.frame_field.dtype

    @cached_property
    def observation_shape(self) -> tuple[int, ...]:
        """Oldest frame first. With `stack=1`, an observation is the frame itself."""
        return (self.stack, *self.frame_shape) if self.stack > 1 else self.frame_shape

    @property
    def is_image(self) -> bool:
        """Whether some field is a uint8 or bool image."""
        return any(item.is_image for item in self.fields)

    @property
    def is_grayscale(self) -> bool:
        """Whether a frame is a [height, width] image."""
        return self.is_image and len(self.frame_shape) == 2

    def get_stacked_shape(self, field_spec: FieldSpec) -> tuple[int, ...]:
        """Returns the shape of one field of an observation."""
        return (self.stack, *field_spec.shape) if self.stack > 1 else field_spec.shape

    def select_field(self, field_spec: FieldSpec) -> EnvSpec:
        """Returns the spec of an env without masks whose observation is only that field."""
        return EnvSpec((replace(field_spec, name=FRAME_FIELD, path=()),), self.stack, self.actions)

    def pack_frames(self, values: Mapping[str, ArrayLike], action_masks: ArrayLike | None = None) -> NDArray[Any]:
        """Maps [count, *shape] values by field name, and [count, actions] masks, to new frames."""
        if not self.is_packed:
            return np.array(values[FRAME_FIELD], self.dtype).reshape(-1, *self.frame_shape)
        arrays = {item.name: np.asarray(values[item.name], item.dtype, order="C") for item in self.fields}
        if self.has_action_mask:
            arrays[ACTION_MASK] = allow_all_if_empty(np.asarray(action_masks, bool))
        frames = np.zeros((len(arrays[self.fields[0].name]), self.frame_bytes), np.uint8)
        for name, array in arrays.items():
            frames[:, self.byte_ranges[name]] = array.reshape(len(frames), -1).view(np.uint8)
        return frames

    def unpack_frames(self, frames: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Maps [..., *frame_shape] to a [..., *shape] view of each stored field, by name."""
        if not self.is_packed:
            return {FRAME_FIELD: frames}
        return {
            item.name: frames[..., self.byte_ranges[item.name]].view(item.dtype).reshape(frames.shape[:-1] + item.shape)
            for item in self.stored_fields
        }

    def get_action_masks(self, frames: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Maps [..., *frame_shape] to a [..., actions] view that is true for each allowed action."""
        return frames[..., self.byte_ranges[ACTION_MASK]].view(bool) if self.has_action_mask else None

    def find_non_finite_output(self, rewards: NDArray[Any], frames: NDArray[Any]) -> str | None:
        """Returns "a reward" or "an observation", for an error message, if one of them is NaN or infinite."""
        observations = [("an observation", values) for values in self.unpack_frames(frames).values()]
        for name, values in [("a reward", rewards), *observations]:
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                return name
        return None


def allow_all_if_empty(action_masks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A row of [count, actions] masks that allows no action, as in many terminal states, allows all of them."""
    return action_masks | ~action_masks.any(axis=1, keepdims=True)


def _align(byte_count: int) -> int:
    return math.ceil(byte_count / _ALIGNMENT) * _ALIGNMENT


def _to_bound(values: ArrayLike) -> Bound:
    array = np.asarray(values, float).ravel()
    return float(array[0]) if (array == array[0]).all() else tuple(array.tolist())
