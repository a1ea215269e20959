"""Starting and resuming runs, locally or on a cluster."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from dinoherd.api.arguments import (
    Overrides,
    PathLike,
    connect_job_client,
    expand_path,
    flatten_overrides,
    ignore_event,
    print_to_stderr,
)
from dinoherd.cluster.jobs.address import is_ray_job, parse_dashboard_url
from dinoherd.errors import BadInput

if TYPE_CHECKING:
    from dinoherd.configs.settings import Settings
    from dinoherd.metrics.progress import Progress
    from dinoherd.training.results import Run


def train(
    source: PathLike,
    settings: Overrides = None,
    *,
    out: PathLike | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    inline: bool = False,
    resume: bool = False,
    demos: PathLike | None = None,
    init: PathLike | None = None,
    address: str | None = None,
    pip: bool = False,
    on_start: Callable[[Path, Settings], None] = ignore_event,
    on_progress: Callable[[Progress], None] = ignore_event,
    on_notice: Callable[[str], None] = print_to_stderr,
) -> Run:
    """Trains a preset or a config file, overridden by dotted `settings` such as {"env.id": "Acrobot-v1"}.

    `out` is a directory, or a URI in object storage. With `resume`, a run that already exists there resumes toward
    the same total budget.
    """
    from dinoherd.api.locations import open_policy_file
    from dinoherd.api.sessions import run_session
    from dinoherd.training.request import read_request
    from dinoherd.training.results import Hooks

    request = read_request(os.fspath(source), settings or {}, minutes, steps)
    run_name = choose_run_name(source, out, address, resume=resume)
    hooks = Hooks(on_start, on_progress, on_notice)
    demos_path = expand_path(demos) if demos else None
    with open_policy_file(init) if init else nullcontext() as init_path:
        job_client = connect_job_client(address, pip=pip)
        if job_client is None:
            return run_session(
                run_name,
                hooks,
                lambda session: session.train(request, inline=inline, resume=resume, demos=demos_path, init=init_path),
                use_cluster=is_on_cluster(address),
                allow_existing=resume,
            )

        from dinoherd.cluster.jobs.messages import JobRequest

        input_paths = {name: path for name, path in (("demos", demos_path), ("init", init_path)) if path}
        if input_paths:
            from dinoherd.training.warm_start import WarmStartSources

            WarmStartSources.read(demos_path, init_path, request)  # validates them before the upload
        job_options = {"preset": request.preset, "inherited": request.inherited, "inline": inline, "resume": resume}
        job_request = JobRequest("train", run_name, request.overrides, job_options)
        return job_client.run_training_job(job_request, hooks, request.settings, input_paths)


def resume(
    run: PathLike,
    settings: Overrides = None,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    address: str | None = None,
    pip: bool = False,
    on_start: Callable[[Path, Settings], None] = ignore_event,
    on_progress: Callable[[Progress], None] = ignore_event,
    on_notice: Callable[[str], None] = print_to_stderr,
) -> Run:
    """Resumes from the latest checkpoint for `minutes` or `steps` more or, without either, to the end of the budget."""
    from dinoherd.api.sessions import run_session
    from dinoherd.training.results import Hooks

    hooks = Hooks(on_start, on_progress, on_notice)
    overrides = flatten_overrides(settings)
    job_client = connect_job_client(address, pip=pip)
    if job_client is None:
        return run_session(
            run,
            hooks,
            lambda session: session.resume(overrides, minutes, steps),
            use_cluster=is_on_cluster(address),
            allow_new=False,
        )

    from dinoherd.cluster.jobs.messages import JobRequest
    from dinoherd.configs import keys

    job_request = JobRequest("resume", os.fspath(run), overrides, {"minutes": minutes, "steps": steps})
    return job_client.run_training_job(job_request, hooks, keys.build_settings(overrides))


def is_on_cluster(address: str | None) -> bool:
    """Whether a command that runs in this process uses the Ray cluster that this machine is a node of."""
    return bool(address) or is_ray_job()


def choose_run_name(source: PathLike, out: PathLike | None, address: str | None, *, resume: bool) -> str:
    """Returns `out`, or by default a new name from the source and the current time."""
    if out is not None:
        return os.fspath(out)
    if resume:
        raise BadInput("--resume needs the path of the run: add --out RUN")
    name = f"{Path(source).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    unique_name = f"{name}-{secrets.token_hex(2)}"
    if parse_dashboard_url(address) or is_ray_job():  # other users' jobs share the cluster's runs directory
        return unique_name
    return f"runs/{unique_name}" if Path("runs", name).exists() else f"runs/{name}"
