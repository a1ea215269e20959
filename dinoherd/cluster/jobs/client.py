"""Runs commands on a cluster's head as Ray jobs. It needs access only to the dashboard's port."""

import os
import secrets
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from dinoherd.cluster import requirements
from dinoherd.cluster.jobs.dashboard import DashboardClient, JobInfo
from dinoherd.cluster.jobs.messages import TRAINING_COMMANDS, Command, JobEvent, JobRequest
from dinoherd.cluster.jobs.remote_directory import RemoteDirectory
from dinoherd.cluster.jobs.shared_files import get_link_name, normalize_run_name
from dinoherd.cluster.runtime_env import build_working_dir
from dinoherd.configs.secret import PASSWORD_VARIABLE, find_password, strip_password
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput, RunFailed, to_single_line
from dinoherd.metrics.progress import Progress
from dinoherd.runs.directory import CONFIG, LOCK, SUMMARY
from dinoherd.runs.snapshots import open_snapshot, read_status_files
from dinoherd.runs.storage.uri import HOME_RUNS_DIRECTORY, parse_uri
from dinoherd.runs.summary import Summary
from dinoherd.training.results import Hooks, JobDetached, Run

_ENTRYPOINT = "python dinoherd/cluster/requirements.py && exec python -m dinoherd.cli.job_entrypoint"
_PIP_TIMEOUT_SECONDS = 3600
_MAX_CAUSE_LENGTH = 300
# Ray monitors a job for a few seconds after its end, and recreates it as FAILED if it is deleted meanwhile.
_DELETION_DELAY_MILLISECONDS = 10_000


class StatusSnapshot(NamedTuple):
    path: Path  # a temporary local copy
    run: str  # the absolute path on the head, or the URI


class JobClient:
    def __init__(self, address: str, *, pip: bool = False) -> None:
        self._dashboard = DashboardClient(address)
        self._pip = pip

    def run_training_job(
        self, request: JobRequest, hooks: Hooks, settings: Settings, inputs: Mapping[str, Path] = {}
    ) -> Run:
        result = self.run_job(request, hooks, [settings], inputs)
        path, resolved_settings, summary, uri = msgspec.convert(result, tuple[str, Settings, Summary, str])
        return Run(Path(path), resolved_settings, summary, uri)

    def run_job(
        self, request: JobRequest, hooks: Hooks, all_settings: Iterable[Settings], inputs: Mapping[str, Path]
    ) -> Any:
        """Submits a job, passes its events to `hooks`, and returns its result. The job outlives this process.

        `inputs` and the user code that `all_settings` name are uploaded with it.
        """
        with self._dashboard.translate_connection_errors():
            self._upload_redis_password(request)
            with build_working_dir(all_settings, inputs) as working_dir:
                job_id = self._submit_job(request, working_dir, pip=self._pip)
            try:
                hooks.on_notice(f"Submitted job {job_id}")
                return self._wait_for_result(job_id, partial(_dispatch_event, hooks))
            except KeyboardInterrupt:
                raise JobDetached(request.run) from None

    def run_command(self, command: Command, run: str, **options: Any) -> Any:
        """Runs `command` in a temporary job, and returns its result."""
        _, result = self._run_temporary_job(JobRequest(command, run, options=options))
        return result

    def stop(self, run: str) -> bool:
        """Returns whether the run, the sweep or the benchmark was live."""
        with suppress(BadInput):
            if self.run_command("stop", run):
                return True
        # An experiment, or a job that is waiting for packages or a node, has no live run that handles the request.
        with self._dashboard.translate_connection_errors():
            jobs = _select_live_jobs(self._dashboard.list_jobs(), run)
            results = [self._dashboard.stop_job(str(job.submission_id)) for job in jobs]
        return any(results) or bool(self.run_command("stop", run))

    @contextmanager
    def open_files(self, run: str) -> Iterator[tuple[list[str], Callable[[str], bytes]]]:
        """Yields the names of the files for `fetch`, and a function that downloads one."""
        job, (directory_name, file_names) = self._run_temporary_job(JobRequest("fetch", run))
        directory = RemoteDirectory(self._dashboard, str(job.driver_node_id), directory_name)
        with self._dashboard.translate_connection_errors():
            yield file_names, directory.read_required_file

    @contextmanager
    def open_status_files(self, run: str) -> Iterator[StatusSnapshot | None]:
        """Reads the files that an earlier job has shared. Yields None if only a new job can tell the run's status."""
        with self._dashboard.translate_connection_errors():
            jobs = self._dashboard.list_jobs()
            node_ids = [job.driver_node_id for job in jobs if job.get_metadata("dinoherd") and job.driver_node_id]
            directory = RemoteDirectory(self._dashboard, node_ids[-1], get_link_name(run)) if node_ids else None
            full_name = directory.read_full_name() if directory else None
            is_live = bool(_select_live_jobs(jobs, run))
            files = {}
            # A file lock cannot be tested from here. The file is empty unless a driver is live or was killed.
            if directory and full_name and is_live == bool(directory.read_file(LOCK)):
                files = dict(read_status_files(directory))
        is_outdated = not is_live and parse_uri(run) is not None  # another machine may have resumed it
        if is_outdated or not (full_name and files.get(SUMMARY) and files.get(CONFIG)):
            yield None
            return
        with open_snapshot(full_name, files, is_live=is_live) as path:
            yield StatusSnapshot(path, full_name)

    def _upload_redis_password(self, request: JobRequest) -> None:
        """Moves the password out of `request`, which appears on the job's command line."""
        redis_url = str(request.settings.get("replay.url", ""))
        if not redis_url:
            return
        password = find_password(redis_url) or os.environ.get(PASSWORD_VARIABLE)
        if password:
            request.settings = request.settings | {"replay.url": strip_password(redis_url)}
            request.password_key = self._dashboard.put_secret(password)

    def _run_temporary_job(self, request: JobRequest) -> tuple[JobInfo, Any]:
        """Returns the job and its result. Deletes the temporary jobs of earlier commands."""
        with self._dashboard.translate_connection_errors():
            earlier_jobs = self._dashboard.list_jobs()
            # Nodes that needed `--pip` for a training job need it for this job too.
            cluster_needs_pip = any("pip" in (job.runtime_env or {}) for job in earlier_jobs if _is_training_job(job))
            with build_working_dir([]) as working_dir:
                job_id = self._submit_job(request, working_dir, pip=cluster_needs_pip or self._pip)
            self._delete_temporary_jobs(earlier_jobs, self._dashboard.get_job(job_id).start_time or 0)
            result = self._wait_for_result(job_id, on_event=lambda _: None)
            return self._dashboard.get_job(job_id), result

    def _delete_temporary_jobs(self, jobs: list[JobInfo], head_time_milliseconds: int) -> None:
        for job in jobs:
            is_temporary = bool(job.get_metadata("dinoherd")) and not _is_training_job(job)
            if is_temporary and job.end_time and job.end_time < head_time_milliseconds - _DELETION_DELAY_MILLISECONDS:
                self._dashboard.delete_job(str(job.submission_id))

    def _submit_job(self, request: JobRequest, working_dir: Path, *, pip: bool) -> str:
        runtime_env: dict[str, Any] = {"working_dir": str(working_dir)}
        if pip:
            runtime_env["pip"] = requirements.get_pip_requirements()
            runtime_env["config"] = {"setup_timeout_seconds": _PIP_TIMEOUT_SECONDS}
        request.run = normalize_run_name(request.run)  # rejects a URI with credentials before the head can log it
        job_id = f"dinoherd-{request.command}-{secrets.token_hex(4)}"
        entrypoint = f"{_ENTRYPOINT} {shlex.quote(msgspec.json.encode(request).decode())}"
        self._dashboard.submit_job(job_id, entrypoint, {"dinoherd": request.command, "run": request.run}, runtime_env)
        return job_id

    def _wait_for_result(self, job_id: str, on_event: Callable[[JobEvent], None]) -> Any:
        last_output_line = ""
        for line in self._dashboard.stream_log_lines(job_id):
            try:
                event = msgspec.json.decode(line, type=JobEvent)
            except msgspec.DecodeError:  # output from Ray or from an env
                last_output_line = line.strip() or last_output_line
                continue
            if event.rejected:
                raise BadInput(event.rejected)
            if event.failed:
                raise RunFailed(event.failed)
            if event.result is not None:
                return event.result
            on_event(event)

        job = self._dashboard.get_job(job_id)
        if job.status == "STOPPED":
            raise RunFailed(f"job {job_id} was stopped: resume the run to continue from its checkpoint")
        entrypoint_exited = job.driver_exit_code is not None
        cause = last_output_line if entrypoint_exited else str(job.message)[-_MAX_CAUSE_LENGTH:]
        raise RunFailed(f"job {job_id} failed ({cause}): see its log on the dashboard")


def _is_training_job(job: JobInfo) -> bool:
    return job.get_metadata("dinoherd") in TRAINING_COMMANDS


def _select_live_jobs(jobs: list[JobInfo], run: str) -> list[JobInfo]:
    name = _to_relative_name(run)
    live_jobs = [job for job in jobs if _is_training_job(job) and not job.has_ended]
    return [job for job in live_jobs if _to_relative_name(job.get_metadata("run")) == name]


def _to_relative_name(run: str) -> str:
    """Removes the head's runs directory from the start of a path."""
    name = normalize_run_name(run)
    if not name.startswith(("/", "~")):
        return name
    return name.split(f"{HOME_RUNS_DIRECTORY.removeprefix('~')}/", maxsplit=1)[-1]


def _dispatch_event(hooks: Hooks, event: JobEvent) -> None:
    if event.start:
        path, settings = event.start
        hooks.on_start(Path(path), settings)
    elif event.progress:
        hooks.on_progress(Progress(**event.progress))
    elif event.notice:
        hooks.on_notice(to_single_line(event.notice))
