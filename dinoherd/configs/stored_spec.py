"""An `EnvSpec` as the `game` entry of a policy file and of a recording's manifest."""

import math
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct

from dinoherd.specs import Bound, DType, EnvSpec, FieldSpec, MultiAction

type _Shape = tuple[Annotated[int, Meta(ge=1)], ...]
type _StoredBound = float | tuple[float | None, ...] | None  # JSON stores an infinite bound as null


class _StoredField(Struct, frozen=True):
    name: str
    shape: _Shape
    dtype: DType
    lower: _StoredBound
    upper: _StoredBound
    path: tuple[str | int, ...]
    is_categorical: bool
    has_fixed_scale: bool

    def to_spec(self) -> FieldSpec:
        lower = _restore_bound(self.lower, -math.inf)
        upper = _restore_bound(self.upper, math.inf)
        if any(isinstance(bound, tuple) and len(bound) != math.prod(self.shape) for bound in (lower, upper)):
            raise ValueError(f"the bounds of {self.name} do not match its shape")
        if self.is_categorical and not np.isfinite(np.subtract(upper, lower)).all():
            raise ValueError(f"the categorical field {self.name} has no bounds")
        return FieldSpec(
            self.name, self.shape, self.dtype, lower, upper, self.path, self.is_categorical, self.has_fixed_scale
        )


class StoredEnvSpec(Struct, frozen=True, omit_defaults=True):
    """Format 2 has `fields`. Format 1 has the `frame_shape` and `dtype` of a single array."""

    stack: Annotated[int, Meta(ge=1)]
    actions: Annotated[tuple[str, ...], Meta(min_length=1)]
    fields: tuple[_StoredField, ...] = ()
    has_action_mask: bool = False
    multi_action: MultiAction | None = None
    frame_shape: _Shape | None = None
    dtype: DType | None = None

    def __post_init__(self) -> None:
        self.to_spec()  # msgspec reports a ValueError as invalid data

    @classmethod
    def from_spec(cls, spec: EnvSpec) -> Self:
        fields = tuple(
            _StoredField(*(getattr(field, name) for name in _StoredField.__struct_fields__)) for field in spec.fields
        )
        return cls(spec.stack, spec.actions, fields, spec.has_action_mask, spec.multi_action)

    def to_spec(self) -> EnvSpec:
        if self.frame_shape is not None and self.dtype is not None:
            return EnvSpec.from_frame(self.frame_shape, self.dtype, self.stack, self.actions)
        if len(self.fields) != 1 and not (self.fields and all(field.path for field in self.fields)):
            raise ValueError("`fields` is neither a single array nor the fields of a Dict or Tuple")
        if self.multi_action and math.prod(self.multi_action.sizes) != len(self.actions):
            raise ValueError("`multi_action` does not match `actions`")
        fields = tuple(field.to_spec() for field in self.fields)
        return EnvSpec(fields, self.stack, self.actions, self.has_action_mask, self.multi_action)


def _restore_bound(stored: _StoredBound, infinity: float) -> Bound:
    if isinstance(stored, tuple):
        return tuple(infinity if value is None else value for value in stored)
    return infinity if stored is None else stored
