"""Checks the format version that every saved file contains."""

import msgspec

from dinoherd.errors import BadInput


class _VersionHeader(msgspec.Struct):
    format: int


def require_version(actual: object, max_version: int, source_name: object) -> None:
    if actual not in range(1, max_version + 1):
        raise BadInput(
            f"{source_name} has format {actual!r:.20}, and this release reads up to {max_version}: upgrade dinoherd"
        )


def decode_versioned[T](text: str, schema: type[T], max_version: int, source_name: object) -> T:
    """Decodes JSON. The version is checked first, so that a newer format is not reported as corrupt."""
    header = msgspec.json.decode(text, type=_VersionHeader)
    require_version(header.format, max_version, source_name)
    return msgspec.json.decode(text, type=schema)
