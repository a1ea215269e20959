"""The chunk, a self-contained segment of one actor's experience, and its serialization.

For each env, a chunk holds `stack - 1` history rows, `steps` step rows, and the `n` lookahead rows that its last return
needs. The history and lookahead rows overlap the adjacent chunks, so the loss of one chunk affects no other.
"""

import math
import struct
import zlib
from compression import zstd
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dinoherd.configs.settings import Settings
from dinoherd.specs import EnvSpec, StepType

FORMAT = 2
_MAGIC = b"DHCK"


class Chunk(NamedTuple):
    priorities: NDArray[np.float32]  # [envs, steps] absolute TD errors, before the exponent alpha
    rewards: NDArray[np.float32]  # [envs, rows]
    actions: NDArray[np.int32]  # [envs, rows]
    step_types: NDArray[np.uint8]  # [envs, rows]
    frames: NDArray[np.uint8]  # [envs, rows, frame_bytes] raw bytes; `EnvSpec` has their layout


class CorruptChunkError(ValueError):
    pass


class _ArraySpec(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape)


@dataclass(frozen=True)
class ChunkLayout:
    """The dimensions that all chunks of a run share."""

    spec: EnvSpec
    env_count: int
    steps: int  # step rows per env
    n: int  # of the n-step return

    @classmethod
    def from_settings(cls, spec: EnvSpec, settings: Settings) -> Self:
        return cls(spec, settings.actors.games, settings.replay.chunk_steps, settings.returns.n)

    @property
    def history_length(self) -> int:
        return self.spec.stack - 1

    @property
    def rows(self) -> int:
        """The number of rows per env."""
        return self.history_length + self.steps + self.n

    @property
    def step_rows(self) -> slice:
        return slice(self.history_length, self.history_length + self.steps)

    @property
    def unpacked_bytes(self) -> int:
        return sum(array_spec.nbytes for array_spec in self._get_array_specs())

    def count_chunks(self, step_count: int) -> int:
        """Returns the number of chunks that hold `step_count` steps."""
        return math.ceil(step_count / (self.env_count * self.steps))

    def allocate_chunk(self) -> Chunk:
        return Chunk._make(np.zeros(shape, dtype) for dtype, shape in self._get_array_specs())

    def pack(self, chunk: Chunk) -> bytes:
        options: dict[int, int] = {
            zstd.CompressionParameter.compression_level: 1,
            zstd.CompressionParameter.checksum_flag: 1,
        }
        payload = b"".join(array.data for array in chunk)
        return self._headers[FORMAT] + zstd.compress(payload, options=options)

    def unpack(self, data: bytes) -> Chunk:
        """Returns a chunk of read-only arrays, or raises `CorruptChunkError`."""
        header = next(filter(data.startswith, self._headers.values()), None)
        if header is None:
            raise CorruptChunkError("its header has an incompatible format or layout")
        payload = self._decompress(data[len(header) :])
        arrays = []
        offset = 0
        for array_spec in self._get_array_specs():
            arrays.append(np.ndarray(array_spec.shape, array_spec.dtype, payload, offset))
            offset += array_spec.nbytes
        chunk = Chunk._make(arrays)
        self._validate_values(chunk)
        return chunk

    def _decompress(self, data: bytes) -> bytes:
        expected_size = self.unpacked_bytes
        decompressor = zstd.ZstdDecompressor()
        try:
            # `max_length` bounds the memory that a decompression bomb can take.
            payload = decompressor.decompress(data, max_length=expected_size + 1)
        except zstd.ZstdError as error:
            raise CorruptChunkError(str(error)) from None
        if len(payload) != expected_size or not decompressor.eof:
            raise CorruptChunkError(f"its payload is not a complete zstd frame of {expected_size} bytes")
        return payload

    def _validate_values(self, chunk: Chunk) -> None:
        action_count = len(self.spec.actions)
        if not np.isfinite(chunk.rewards).all():
            raise CorruptChunkError("a reward is not finite")
        if not (np.isfinite(chunk.priorities) & (chunk.priorities >= 0)).all():
            raise CorruptChunkError("a priority is negative or not finite")
        if not ((chunk.actions >= 0) & (chunk.actions < action_count)).all():
            raise CorruptChunkError(f"an action is outside 0..{action_count - 1}")
        if chunk.step_types.max() > StepType.TRUNCATED:
            raise CorruptChunkError(f"step type {chunk.step_types.max()} is unknown")

    @cached_property
    def _headers(self) -> dict[int, bytes]:
        """The header of each readable format. Format 1 does not identify the fields, and has only unpacked frames."""
        dimensions = (self.env_count, self.history_length, self.steps, self.n, self.spec.frame_bytes)
        fields = ";".join(f"{field.name} {field.dtype} {list(field.shape)}" for field in self.spec.stored_fields)
        headers = {FORMAT: struct.pack("<4s7I", _MAGIC, FORMAT, *dimensions, zlib.crc32(fields.encode()))}
        if not self.spec.is_packed:
            headers[1] = struct.pack("<4s6I", _MAGIC, 1, *dimensions)
        return headers

    def _get_array_specs(self) -> list[_ArraySpec]:
        """Returns one spec for each field of `Chunk`, in order."""
        column_shape = (self.env_count, self.rows)
        return [
            _ArraySpec("<f4", (self.env_count, self.steps)),
            _ArraySpec("<f4", column_shape),
            _ArraySpec("<i4", column_shape),
            _ArraySpec("u1", column_shape),
            _ArraySpec("u1", (*column_shape, self.spec.frame_bytes)),
        ]
