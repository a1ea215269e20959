"""Makes a run's files readable through the dashboard, which takes milliseconds where a job takes seconds.

The dashboard serves the head's log directory, and follows links in it. A job links each run that it is asked about
there, under a name that the client can compute. The links last as long as the cluster, and require its token.
"""

import hashlib
from contextlib import suppress
from pathlib import Path, PurePosixPath

from dinoherd.cluster import ray_compat
from dinoherd.runs.storage.uri import parse_uri
from dinoherd.system.atomic_files import write_atomically

FULL_NAME_SUFFIX = ".name"  # of the file beside a link that contains the run's absolute path or URI
_SUBDIRECTORY = "dinoherd"


def get_link_name(run: str) -> str:
    """Returns the link's path relative to the log directory."""
    digest = hashlib.sha256(normalize_run_name(run).encode(errors="replace")).hexdigest()
    return f"{_SUBDIRECTORY}/{digest[:32]}"


def normalize_run_name(run: str) -> str:
    return str(parse_uri(run) or PurePosixPath(run))


def share_directory(run: str, directory: Path) -> None:
    """Links `directory` under the name `run`, and under its full name. Call it in a job."""
    full_name = str(parse_uri(run) or directory)
    log_directory = ray_compat.get_job_log_directory()
    for name in {run, full_name}:
        link = log_directory / get_link_name(name)
        if not link.is_symlink():  # a name always resolves to the same directory
            write_atomically(link.with_suffix(FULL_NAME_SUFFIX), full_name.encode(errors="replace"))
            with suppress(FileExistsError):
                link.symlink_to(directory)


def get_download_directory(run: str) -> tuple[Path, str]:
    """Returns a directory for a copy of `run`, and its path relative to the log directory. Call it in a job."""
    name = f"{get_link_name(run)}.download"
    return ray_compat.get_job_log_directory() / name, name
