"""The server side of `--address`: executes one `JobRequest` as a Ray job on the head node, and prints `JobEvent`s."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from dinoherd.api import experiments, runs
from dinoherd.api.locations import resolve_working_directory
from dinoherd.cluster.jobs import shared_files
from dinoherd.cluster.jobs.messages import TRAINING_COMMANDS, Command, JobEvent, JobRequest
from dinoherd.cluster.runtime_env import INPUTS_DIRECTORY
from dinoherd.configs.secret import PASSWORD_VARIABLE
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput, RunFailed
from dinoherd.experiments.runner.copies import find_state_file, list_run_or_experiment_files
from dinoherd.runs.directory import is_run_directory
from dinoherd.runs.storage.uri import parse_uri


def main(request_json: str) -> int:
    request = msgspec.json.decode(request_json, type=JobRequest)
    try:
        _emit_event(result=_execute_request(request))
    except BadInput as error:
        _emit_event(rejected=str(error))
        return 2 if request.command in TRAINING_COMMANDS else 0  # a mistyped query is no failure of the cluster's
    except RunFailed as error:
        _emit_event(failed=str(error))
        return 1
    except KeyboardInterrupt:
        _emit_event(failed=f"the job was stopped before {request.run} had finished: repeat the command to continue")
        return 1
    return 0


def _execute_request(request: JobRequest) -> Any:
    if request.password_key:
        from dinoherd.cluster.jobs.head_node import pop_secret

        os.environ[PASSWORD_VARIABLE] = pop_secret(request.password_key)
    directory = resolve_working_directory(request.run)
    if is_run_directory(directory) or find_state_file(directory):
        shared_files.share_directory(request.run, directory)

    match request.command:
        case "train" | "resume":
            return _run_training(request)
        case "sweep" | "benchmark":
            return _run_experiment(request)
        case "fetch":
            return _prepare_fetch(request.run, directory)
    queries: dict[Command, Callable[..., Any]] = {
        "runs": runs.list_runs,
        "status": runs.status,
        "logs": runs.read_event_log,
        "scale": runs.scale,
        "stop": runs.stop,
    }
    return queries[request.command](request.run, **request.options)


def _run_training(request: JobRequest) -> Any:
    from dinoherd.api.sessions import run_session
    from dinoherd.training.request import RunRequest
    from dinoherd.training.results import Hooks, Run
    from dinoherd.training.session import RunSession

    options = request.options
    is_resume = request.command == "resume"

    def train(session: RunSession) -> Run:
        if is_resume:
            return session.resume(request.settings, **options)
        return session.train(
            RunRequest.from_preset(options["preset"], request.settings, options["inherited"]),
            inline=options["inline"],
            resume=options["resume"],
            demos=_find_uploaded_input("demos"),
            init=_find_uploaded_input("init"),
        )

    def on_start(path: Path, settings: Settings) -> None:
        shared_files.share_directory(request.run, path)
        _emit_event(start=(str(path), settings))

    hooks = Hooks(
        on_start=on_start,
        on_progress=lambda progress: _emit_event(progress=progress._asdict()),
        on_notice=_emit_notice,
    )
    allow_existing = is_resume or options["resume"]
    run = run_session(
        request.run, hooks, train, use_cluster=True, allow_new=not is_resume, allow_existing=allow_existing
    )
    return str(run.path), run.settings, run.summary, run.uri


def _run_experiment(request: JobRequest) -> Any:
    """The options are the API function's arguments. An uploaded file replaces the one that names it."""
    options = request.options | {path.stem: path for path in Path(INPUTS_DIRECTORY).glob("*.toml")}
    run_experiment: Callable[..., Any] = experiments.sweep if request.command == "sweep" else experiments.benchmark
    return run_experiment(out=request.run, settings=request.settings, on_notice=_emit_notice, **options)


def _prepare_fetch(run: str, directory: Path) -> tuple[str, list[str]]:
    """Returns a directory that the dashboard serves, and the files to download from it."""
    directory_name = shared_files.get_link_name(run)
    if parse_uri(run):  # the client may have no access to the bucket
        directory, directory_name = shared_files.get_download_directory(run)
        shutil.rmtree(directory, ignore_errors=True)
        runs.fetch(run, directory)
    return directory_name, list_run_or_experiment_files(directory)


def _find_uploaded_input(name: str) -> Path | None:
    path = Path(INPUTS_DIRECTORY, name)
    return path if path.exists() else None


def _emit_notice(line: str) -> None:
    _emit_event(notice=line)


def _emit_event(**fields: Any) -> None:
    line = msgspec.json.encode(JobEvent(**fields)).decode()
    print(f"{line}\n", end="", flush=True)  # a single write, so that other output cannot split the line


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1]))
