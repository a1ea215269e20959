"""Runs a training session in a run directory, or in the working directory of a run in object storage."""

from collections.abc import Callable
from pathlib import Path

from dinoherd.api.arguments import PathLike
from dinoherd.api.launchers import create_session
from dinoherd.cluster.jobs.address import resolve_run_path
from dinoherd.configs.settings import Settings
from dinoherd.metrics.progress import Progress
from dinoherd.runs.snapshots import rename_in_errors
from dinoherd.runs.storage.uri import parse_uri
from dinoherd.runs.storage.working_directory import open_mirror
from dinoherd.training.results import Hooks, Run
from dinoherd.training.session import RunSession


def run_session(
    run: PathLike,
    hooks: Hooks,
    train: Callable[[RunSession], Run],
    *,
    use_cluster: bool = False,
    allow_new: bool = True,
    allow_existing: bool = True,
) -> Run:
    """`allow_new` and `allow_existing` say what `train` accepts, so that a URI is rejected before any download."""
    uri = parse_uri(run)
    if uri is None:
        return train(create_session(resolve_run_path(run), hooks, use_cluster=use_cluster))

    with open_mirror(uri, hooks.on_notice, allow_new=allow_new, allow_existing=allow_existing) as mirror:

        def on_start(path: Path, settings: Settings) -> None:
            hooks.on_start(path, settings)
            hooks.on_notice(f"Mirroring it to {uri}")

        def on_progress(progress: Progress) -> None:
            mirror.poll()
            hooks.on_progress(progress)

        mirror_hooks = Hooks(on_start, on_progress, hooks.on_notice)
        session = create_session(mirror.directory.path, mirror_hooks, use_cluster=use_cluster)
        with rename_in_errors(mirror.directory.path, str(uri)):
            return train(session)._replace(uri=str(uri))
