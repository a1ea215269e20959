"""Parses `--address`, and resolves run paths inside a Ray job."""

import os
from pathlib import Path

from dinoherd.cluster import ray_compat
from dinoherd.errors import BadInput
from dinoherd.runs.storage.uri import HOME_RUNS_DIRECTORY, require_local_path


def parse_dashboard_url(address: str | None) -> str | None:
    """Returns None if the command runs on this machine, and is not submitted as a job."""
    if address is None or address.lower() == "auto":
        return None
    if not address.lower().startswith(("http://", "https://")):
        raise BadInput(f"--address {address} is invalid: use http://HEAD:8265, or auto on a node of the cluster")
    return address.rstrip("/")


def is_ray_job() -> bool:
    return ray_compat.has_job_config()


def resolve_run_path(run: str | os.PathLike[str]) -> Path:
    """In a job, resolves a relative path under HOME_RUNS_DIRECTORY, since Ray deletes a job's working directory."""
    require_local_path(run)
    path = Path(run).expanduser()
    if not is_ray_job():
        return path
    path = Path(HOME_RUNS_DIRECTORY).expanduser() / path
    if path.resolve().full_match("/**/session_*/runtime_resources/**"):
        raise BadInput(
            f"{path} is in a directory that Ray deletes: use a relative path, to resolve under {HOME_RUNS_DIRECTORY}"
        )
    return path
