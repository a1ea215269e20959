"""Safetensors files whose header holds versioned JSON and a checksum, which safetensors itself lacks."""

import zlib
from collections.abc import Mapping

import msgspec
from torch import Tensor

from dinoherd.configs.versions import decode_versioned
from dinoherd.errors import BadInput
from dinoherd.models.weights import serialize_tensors

_CHECKSUM_PLACEHOLDER = "CRC-32.."  # stands for the checksum while it is computed
_METADATA_KEY = "dinoherd"


class Header(msgspec.Struct, kw_only=True):
    format: int
    checksum: str = _CHECKSUM_PLACEHOLDER


def serialize_with_checksum(tensors: Mapping[str, Tensor], header: Header) -> bytes:
    data = serialize_tensors(tensors, {_METADATA_KEY: msgspec.json.encode(header).decode()})
    return data.replace(_CHECKSUM_PLACEHOLDER.encode(), b"%08x" % zlib.crc32(data), 1)


def read_header[T: Header](data: bytes, header_type: type[T], max_version: int, name: str, hint: str) -> T:
    """Verifies the whole file's checksum. `name` and `hint` appear in the error message."""
    try:
        header_size = int.from_bytes(data[:8], "little")
        text = msgspec.json.decode(data[8 : 8 + header_size])["__metadata__"][_METADATA_KEY]
        header = decode_versioned(text, header_type, max_version, name)
    except KeyError, TypeError, RecursionError, UnicodeDecodeError, msgspec.DecodeError:
        raise BadInput(f"{name} is corrupt, or another type of file: {hint}") from None
    checksum = zlib.crc32(data.replace(header.checksum.encode(), _CHECKSUM_PLACEHOLDER.encode(), 1))
    if f"{checksum:08x}" != header.checksum:
        raise BadInput(f"{name} is corrupt (checksum mismatch): {hint}")
    return header
