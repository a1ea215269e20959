"""Streams the files of a directory, zip or tar. Nothing is extracted to disk, so path traversal is impossible."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dinoherd.errors import BadInput

MAX_FILE_COUNT = 1_000_000
MAX_TOTAL_BYTES = 32 << 30
MAX_FILE_BYTES = 128 << 20
_READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
)


class SourceFile(NamedTuple):
    path: PurePosixPath  # inside the source
    data: bytes


class _Member(NamedTuple):
    name: str
    size_bytes: int
    read_data: Callable[[], bytes] | None  # None for a tar member that is not a regular file


def read_files(source: Path, suffixes: set[str]) -> Iterator[SourceFile]:
    """Yields the files whose lowercase suffix is in `suffixes`, except hidden ones."""
    total_bytes = 0
    try:
        for file_count, member in enumerate(_iterate_members(source), 1):
            total_bytes += member.size_bytes
            if file_count > MAX_FILE_COUNT or total_bytes > MAX_TOTAL_BYTES:
                raise BadInput(
                    f"{source} exceeds {MAX_FILE_COUNT:,} files or {MAX_TOTAL_BYTES >> 30} GiB; import it in parts"
                )
            path = PurePosixPath(member.name.replace("\\", "/"))
            if member.read_data is None or path.suffix.lower() not in suffixes or _is_hidden(path):
                continue
            if member.size_bytes > MAX_FILE_BYTES:
                raise BadInput(f"{path} exceeds the limit of {MAX_FILE_BYTES >> 20} MiB per file; remove it")
            yield SourceFile(path, member.read_data())
    except _READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or str(error).partition(":\n")[0]
        raise BadInput(f"cannot read {source} ({cause}); pass a directory, zip or tar of screenshots") from None


def _is_hidden(path: PurePosixPath) -> bool:
    return any(name.startswith((".", "__MACOSX")) and name != ".." for name in path.parts)


def _iterate_members(source: Path) -> Iterator[_Member]:
    if source.is_dir():
        return _iterate_directory(source)
    if tarfile.is_tarfile(source):
        return _iterate_tar(source)
    return _iterate_zip(source)


def _iterate_directory(source: Path) -> Iterator[_Member]:
    for directory, _, file_names in source.walk(follow_symlinks=False):
        for file_name in file_names:
            path = directory / file_name
            if path.is_file():
                yield _Member(str(path.relative_to(source)), path.stat().st_size, path.read_bytes)


def _iterate_tar(source: Path) -> Iterator[_Member]:
    with tarfile.open(source) as archive:
        for info in archive:
            file = archive.extractfile(info) if info.isfile() else None
            yield _Member(info.name, info.size, file.read if file else None)


def _iterate_zip(source: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(source) as archive:
        for info in archive.infolist():
            yield _Member(info.filename, info.file_size, partial(_read_zip_member, archive, info))


def _read_zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    with archive.open(info) as file:
        # An unbounded read would decompress the whole stream, even if the header understates its size.
        return file.read(info.file_size + 1)
