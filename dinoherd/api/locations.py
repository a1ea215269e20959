"""Gives local access to a run that is a directory or a URI in object storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dinoherd.api.arguments import PathLike, expand_path
from dinoherd.cluster.jobs.address import resolve_run_path
from dinoherd.errors import BadInput
from dinoherd.runs.directory import CHECKPOINT, LOCK, POLICY, TENSORBOARD, WARM_START, require_run, resolve_policy_path
from dinoherd.runs.snapshots import open_snapshot, read_status_files, rename_in_errors
from dinoherd.runs.storage.client import connect_storage
from dinoherd.runs.storage.stored_run import StoredRun
from dinoherd.runs.storage.uri import StorageUri, parse_uri
from dinoherd.system.locks import is_locked

_POLICY_SUFFIX = ".safetensors"


@contextmanager
def open_policy_file(run_or_policy: PathLike) -> Iterator[Path]:
    """Yields the path of a policy file, or of a run's best policy."""
    uri = parse_uri(run_or_policy)
    if uri is None:
        yield resolve_policy_path(expand_path(run_or_policy))
        return
    client = connect_storage(uri)
    policy_uri = uri if uri.name.lower().endswith(_POLICY_SUFFIX) else uri.join(POLICY)
    stored = client.at(policy_uri).read_object("")
    if stored is None:
        if policy_uri != uri:
            StoredRun(client).require_exists()
        raise BadInput(f"{policy_uri} does not exist: pass a policy file, or a run that has been evaluated")
    with open_snapshot(str(uri), {POLICY: stored.data}) as path, rename_in_errors(path / POLICY, str(policy_uri)):
        yield path / POLICY


@contextmanager
def open_status_files(run: PathLike) -> Iterator[Path]:
    """Yields a run directory with at least the summary, the config, the events and the latest progress."""
    uri = parse_uri(run)
    if uri is None or _is_live_locally(uri):
        path = resolve_working_directory(run)
        require_run(path)
        yield path
        return
    stored_run = connect_stored_run(uri)
    is_live = stored_run.find_live_host() is not None  # first, since a session uploads its last files before it ends
    with open_snapshot(str(uri), read_status_files(stored_run), is_live=is_live) as path:
        yield path


@contextmanager
def open_report_files(run: PathLike) -> Iterator[Path]:
    """Yields a run directory with at least the policy, the tables and the media."""
    uri = parse_uri(run)
    if uri is None:
        yield expand_path(run)
        return
    stored_run = connect_stored_run(uri)
    is_live = stored_run.find_live_host() is not None
    names = [name for name in stored_run.list_files() if not name.startswith((CHECKPOINT, TENSORBOARD, WARM_START))]
    with open_snapshot(str(uri), {name: stored_run.read_file(name) for name in names}, is_live=is_live) as path:
        yield path


def resolve_working_directory(run: PathLike) -> Path:
    """Returns the directory in which `run` trains on this machine."""
    uri = parse_uri(run)
    return uri.working_directory if uri else resolve_run_path(run)


def resolve_controlled_run(run: PathLike) -> Path | None:
    """Returns the directory for a control request, or None for a run in object storage that is not live."""
    uri = parse_uri(run)
    if uri is None or _is_live_locally(uri):
        return resolve_working_directory(run)
    if host := connect_stored_run(uri).find_live_host():
        raise BadInput(f"{uri} is being trained on {host}: run this command there, or add its cluster's --address")
    return None


def connect_stored_run(uri: StorageUri) -> StoredRun:
    """Raises `BadInput` if there is no run at `uri`."""
    stored_run = StoredRun(connect_storage(uri))
    stored_run.require_exists()
    return stored_run


def _is_live_locally(uri: StorageUri) -> bool:
    return is_locked(uri.working_directory / LOCK)
