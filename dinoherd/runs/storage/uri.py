"""The URI of a run in object storage, and the local directory in which that run trains."""

import os
import re
from pathlib import Path
from typing import NamedTuple, Self

from dinoherd.errors import BadInput

HOME_RUNS_DIRECTORY = "~/dinoherd-runs"
SCHEMES = ("s3", "gs")
# `pathlib` reduces the two slashes to one.
_URI_PATTERN = re.compile(r"(?P<scheme>[a-z][a-z0-9]*(?=://)|s3|gs):/+(?P<path>.*)", re.IGNORECASE | re.DOTALL)
_BUCKET_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


class StorageUri(NamedTuple):
    scheme: str
    bucket: str
    key: str  # without a leading or trailing slash; empty for the whole bucket

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".removesuffix("/")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return self._replace(key=self.key.rpartition("/")[0])

    @property
    def working_directory(self) -> Path:
        return Path(HOME_RUNS_DIRECTORY, self.scheme, self.bucket, self.key).expanduser()

    def join(self, name: str) -> Self:
        return self._replace(key=f"{self.key}/{name}".strip("/"))


def parse_uri(location: str | os.PathLike[str]) -> StorageUri | None:
    """Returns None if `location` is a local path."""
    match = _URI_PATTERN.fullmatch(os.fspath(location))
    if match is None:
        return None
    scheme = match["scheme"].lower()
    if scheme not in SCHEMES:
        raise BadInput(f"{scheme}:// is not supported: pass a path, s3://BUCKET/RUN or gs://BUCKET/RUN")
    bucket, _, key = match["path"].partition("/")
    if not _BUCKET_PATTERN.fullmatch(bucket):  # not quoted in the message, since it may contain credentials
        raise BadInput(f"the URI has no valid bucket name: pass {scheme}://BUCKET/RUN, without credentials")
    segments = [segment for segment in key.split("/") if segment]
    if not key.isprintable() or "." in segments or ".." in segments:
        raise BadInput(f"the key {key!r} contains '.', '..' or a control character: pass {scheme}://{bucket}/RUN")
    return StorageUri(scheme, bucket, "/".join(segments))


def require_local_path(location: str | os.PathLike[str]) -> None:
    if uri := parse_uri(location):
        raise BadInput(f"{uri} is in object storage, which holds only the runs of train and evolve: pass a local path")


def find_mirrored_uri(directory: Path) -> StorageUri | None:
    """Returns the URI whose working directory is `directory`, if there is one."""
    root = Path(HOME_RUNS_DIRECTORY).expanduser()
    if not directory.is_relative_to(root):
        return None
    match directory.relative_to(root).parts:
        case (scheme, bucket, *segments) if scheme in SCHEMES and segments:
            return StorageUri(scheme, bucket, "/".join(segments))
    return None
