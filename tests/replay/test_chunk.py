import struct
import zlib
from compression import zstd
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dinoherd.replay.chunk import ChunkLayout, CorruptChunkError
from dinoherd.specs import EnvSpec

HEADER_BYTES = 32
LAYOUT = ChunkLayout(EnvSpec.from_frame((5,), "uint8", 2, ("a", "b")), env_count=3, steps=4, n=2)


def make_random_chunk():
    rng = np.random.default_rng(0)
    chunk = LAYOUT.allocate_chunk()
    for array in chunk:
        array[:] = rng.integers(2, size=array.shape)
    return chunk


CHUNK = make_random_chunk()
PACKED_CHUNK = LAYOUT.pack(CHUNK)


def assert_chunks_equal(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


def test_pack_and_unpack_round_trip():
    assert_chunks_equal(LAYOUT.unpack(PACKED_CHUNK), CHUNK)


def test_stored_header_and_array_order():
    fields_checksum = zlib.crc32(b"frame uint8 [5]")
    assert struct.unpack("<4s7I", PACKED_CHUNK[:HEADER_BYTES]) == (b"DHCK", 2, 3, 1, 4, 2, 5, fields_checksum)
    arrays = [CHUNK.priorities, CHUNK.rewards, CHUNK.actions, CHUNK.step_types, CHUNK.frames]
    assert zstd.decompress(PACKED_CHUNK[HEADER_BYTES:]) == b"".join(array.tobytes() for array in arrays)


@given(st.integers(0, len(PACKED_CHUNK) - 1), st.integers(1, 255))
def test_corruption_never_yields_a_different_chunk(offset, xor_mask):
    with pytest.raises(CorruptChunkError):
        LAYOUT.unpack(PACKED_CHUNK[:offset])

    corrupt_data = bytearray(PACKED_CHUNK)
    corrupt_data[offset] ^= xor_mask
    try:
        unpacked = LAYOUT.unpack(bytes(corrupt_data))
    except CorruptChunkError:
        return
    assert_chunks_equal(unpacked, CHUNK)


def test_oversized_payload_is_rejected():
    with pytest.raises(CorruptChunkError, match="payload"):
        LAYOUT.unpack(PACKED_CHUNK[:HEADER_BYTES] + zstd.compress(bytes(10**7)))


@pytest.mark.parametrize(
    ("field_name", "value", "expected_message"),
    [
        ("actions", 2, "action"),
        ("actions", -1, "action"),
        ("rewards", np.nan, "reward"),
        ("priorities", -1, "priority"),
        ("priorities", np.inf, "priority"),
        ("step_types", 3, "step type"),
    ],
)
def test_out_of_range_value_is_rejected(field_name, value, expected_message):
    chunk = make_random_chunk()
    getattr(chunk, field_name)[-1, -1] = value
    with pytest.raises(CorruptChunkError, match=expected_message):
        LAYOUT.unpack(LAYOUT.pack(chunk))


@pytest.mark.parametrize("changes", [{"steps": 5, "n": 1}, {"spec": EnvSpec.from_frame((5,), "int8", 2, ("a", "b"))}])
def test_incompatible_layout_is_rejected(changes):
    with pytest.raises(CorruptChunkError, match="layout"):
        replace(LAYOUT, **changes).unpack(PACKED_CHUNK)


def test_format_1_still_unpacks():
    header = struct.pack("<4s6I", b"DHCK", 1, 3, 1, 4, 2, 5)
    assert_chunks_equal(LAYOUT.unpack(header + PACKED_CHUNK[HEADER_BYTES:]), CHUNK)
