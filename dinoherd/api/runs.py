"""Inspecting and controlling runs: locally, on a cluster or in object storage."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from dinoherd.api.arguments import (
    Overrides,
    PathLike,
    connect_job_client,
    expand_path,
    flatten_overrides,
    resolve_output_file,
    write_output_file,
)
from dinoherd.cluster.jobs.address import is_ray_job, resolve_run_path
from dinoherd.errors import BadInput, require_extra, to_single_line
from dinoherd.runs.storage.uri import find_mirrored_uri, parse_uri

if TYPE_CHECKING:
    from dinoherd.cluster.jobs.client import JobClient
    from dinoherd.reporting.status import Status
    from dinoherd.runs.listing import RunInfo
    from dinoherd.runs.tables import EventLog

_FOLLOW_INTERVAL_SECONDS = 1.0


def list_runs(directory: PathLike | None = None, *, address: str | None = None) -> list[RunInfo]:
    """Returns the runs at any depth under a directory or a URI: by default `runs`, or those of the cluster."""
    import msgspec

    from dinoherd.runs.directory import DEFAULT_RUNS_DIRECTORY
    from dinoherd.runs.listing import RunInfo, find_runs, read_run_info
    from dinoherd.runs.storage.client import connect_storage
    from dinoherd.runs.storage.stored_run import find_stored_runs

    if job_client := connect_job_client(address):
        return msgspec.convert(job_client.run_command("runs", os.fspath(directory or ".")), list[RunInfo])
    if directory and (uri := parse_uri(directory)):
        return [stored_run.read_info() for stored_run in find_stored_runs(connect_storage(uri))]

    path = resolve_run_path(directory or ("." if is_ray_job() else DEFAULT_RUNS_DIRECTORY))
    if directory not in (None, ".") and not path.is_dir():
        raise BadInput(f"{path} is not a directory: pass one that contains runs")
    base_directory = resolve_run_path(".")
    return [
        read_run_info(run_path, str(find_mirrored_uri(run_path) or _make_relative(run_path, base_directory)))
        for run_path in find_runs(path)
    ]


def status(run: PathLike, *, address: str | None = None) -> Status:
    """Returns the throughput, the scores and the bottleneck of a live or finished run."""
    import dataclasses

    import msgspec

    from dinoherd.api.locations import open_status_files
    from dinoherd.reporting.status import Status, read_status

    if job_client := connect_job_client(address):
        with job_client.open_status_files(os.fspath(run)) as snapshot:
            if snapshot is None:
                return msgspec.convert(job_client.run_command("status", os.fspath(run)), Status)
            return dataclasses.replace(read_status(snapshot.path), run=snapshot.run)
    with open_status_files(run) as path:
        return dataclasses.replace(read_status(path), run=str(parse_uri(run) or path))


def read_logs(run: PathLike, *, follow: bool = False, address: str | None = None) -> Iterator[str]:
    """Yields a run's events, oldest first. With `follow`, also yields new ones until the run ends."""
    job_client = connect_job_client(address)
    line_count = 0
    while True:
        event_log = read_event_log(run, job_client)
        yield from map(to_single_line, event_log.lines[line_count:])
        line_count = len(event_log.lines)
        if not (follow and event_log.is_live):
            return
        time.sleep(_FOLLOW_INTERVAL_SECONDS)


def read_event_log(run: PathLike, job_client: JobClient | None = None) -> EventLog:
    import msgspec

    from dinoherd.api.locations import open_status_files
    from dinoherd.runs.tables import EventLog

    if job_client:
        with job_client.open_status_files(os.fspath(run)) as snapshot:
            if snapshot is None:
                return msgspec.convert(job_client.run_command("logs", os.fspath(run)), EventLog)
            return EventLog.read(snapshot.path)
    with open_status_files(run) as path:
        return EventLog.read(path)


def scale(run: PathLike, actors: int, *, address: str | None = None) -> str:
    """Changes a live run's number of actors, and returns the driver's response."""
    from dinoherd.api.locations import resolve_controlled_run
    from dinoherd.runs.control import ControlRequest, send_request

    if job_client := connect_job_client(address):
        return str(job_client.run_command("scale", os.fspath(run), actors=actors))
    run_path = resolve_controlled_run(run)
    response = send_request(run_path, ControlRequest(actors)) if run_path else None
    if response is None:
        raise BadInput(f"{os.fspath(run)} is not running: resume it with actors.count={actors}")
    return response


def stop(run: PathLike, *, address: str | None = None) -> bool:
    """Checkpoints and stops a live run, and waits until it has exited. Returns False if it was not live."""
    from dinoherd.api.locations import resolve_controlled_run
    from dinoherd.runs.control import ControlRequest, send_request, wait_for_exit
    from dinoherd.runs.storage.working_directory import wait_for_final_upload

    if job_client := connect_job_client(address):
        return job_client.stop(os.fspath(run))
    run_path = resolve_controlled_run(run)
    if run_path is None or send_request(run_path, ControlRequest()) is None:
        return False
    wait_for_exit(run_path)
    if uri := parse_uri(run):
        wait_for_final_upload(uri)
    return True


def fetch(run: PathLike, out: PathLike, *, address: str | None = None) -> Path:
    """Copies a run without its replay, or a sweep or a benchmark with its finished runs, into `out`."""
    from dinoherd.api.locations import connect_stored_run
    from dinoherd.experiments.runner.copies import list_run_or_experiment_files, save_run_or_experiment

    output_directory = expand_path(out)
    if job_client := connect_job_client(address):
        with job_client.open_files(os.fspath(run)) as (names, read_file):
            save_run_or_experiment(output_directory, names, read_file)
    elif uri := parse_uri(run):
        connect_stored_run(uri).download(output_directory)
    else:
        path = resolve_run_path(run)
        names = list_run_or_experiment_files(path)
        save_run_or_experiment(output_directory, names, lambda name: (path / name).read_bytes())
    return output_directory


def report(
    runs: PathLike | Sequence[PathLike], out: PathLike, settings: Overrides = None, *, clip: bool = True
) -> Path:
    """Writes one self-contained HTML page. `settings` apply to the episodes that are played for the clips."""
    from dinoherd.api.locations import open_report_files

    output_path = resolve_output_file(out, ".html", ".htm")
    if isinstance(runs, str | os.PathLike):
        runs = [runs]
    with require_extra("viewing"), ExitStack() as stack:
        from dinoherd.reporting.report import render_report

        paths = [stack.enter_context(open_report_files(run)) for run in runs]
        html = render_report(paths, flatten_overrides(settings), clip=clip)
    write_output_file(output_path, html.encode(errors="replace"))
    return output_path


def _make_relative(path: Path, base_directory: Path) -> Path:
    return path.relative_to(base_directory) if path.is_relative_to(base_directory) else path
