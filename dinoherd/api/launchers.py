"""Selects a session's launcher: inline, NEAT, a local Ray instance, or an existing Ray cluster."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dinoherd.cluster.placement import PlacementStrategy
from dinoherd.cluster.replay_transfer import transfer_replay
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput, require_extra
from dinoherd.runs.control import ControlRequest, ControlServer
from dinoherd.runs.directory import RunDirectory
from dinoherd.runs.summary import Method
from dinoherd.specs import EnvSpec
from dinoherd.training.launcher_selection import LauncherSelection, select_inline_launcher
from dinoherd.training.results import Hooks
from dinoherd.training.session import RunSession

if TYPE_CHECKING:  # torch and Ray are imported late, so that bad input is rejected immediately
    from dinoherd.training.launcher import Launcher


def create_session(run_path: Path, hooks: Hooks, *, use_cluster: bool = False) -> RunSession:
    """With `use_cluster`, workers run on the Ray cluster that this machine is a node of, instead of a local Ray."""
    select_launcher = partial(_select_launcher, use_cluster=use_cluster, on_notice=hooks.on_notice)
    return RunSession(run_path, hooks, select_launcher, transfer_replay=transfer_replay)


@contextmanager
def _select_launcher(
    settings: Settings, method: Method, *, inline: bool, use_cluster: bool, on_notice: Callable[[str], None]
) -> Iterator[LauncherSelection]:
    with ExitStack() as stack:
        if method == "neat":
            yield LauncherSelection(_launch_neat)
        elif inline:
            yield stack.enter_context(select_inline_launcher(settings, method, inline=True))
        elif use_cluster:
            from dinoherd.cluster.remote_cluster import remote_cluster

            cluster = stack.enter_context(remote_cluster([settings], on_notice))
            cluster_hardware = cluster.query_resources(settings)
            _require_redis(settings)
            yield LauncherSelection(partial(_launch_on_ray, cluster=cluster), cluster_hardware)
        else:
            _require_redis(settings)
            yield LauncherSelection(partial(_launch_on_ray, cluster=None))


def _require_redis(settings: Settings) -> None:
    from dinoherd.cluster.local_redis import find_redis_server
    from dinoherd.replay.transport.redis_requirements import check_server

    if settings.replay.url:
        check_server(settings.replay.url)
    else:
        find_redis_server()


def _launch_neat(
    settings: Settings, spec: EnvSpec, run_directory: RunDirectory, _control_server: ControlServer
) -> AbstractContextManager[Launcher]:
    with require_extra("studies"):
        from dinoherd.experiments.neat.launcher import launch_neat

    return launch_neat(settings, spec, run_directory)


def _launch_on_ray(
    settings: Settings,
    spec: EnvSpec,
    run_directory: RunDirectory,
    control_server: ControlServer,
    *,
    cluster: PlacementStrategy | None,
) -> AbstractContextManager[Launcher]:
    from dinoherd.cluster.startup import launch_on_ray

    def on_poll() -> None:
        # Only on an existing cluster can startup take so long that control requests must not wait for it.
        if cluster is not None:
            _handle_request_during_startup(control_server)

    return launch_on_ray(settings, spec, run_directory, cluster, on_poll)


def _handle_request_during_startup(control_server: ControlServer) -> None:
    """Rejects a request to scale. Acknowledges a request to stop, and then raises `KeyboardInterrupt`."""
    is_stop_requested = False

    def handle_request(request: ControlRequest) -> str:
        nonlocal is_stop_requested
        if request.actors is not None:
            raise BadInput(
                f"cannot scale to {request.actors} actors while the run waits for its first workers:"
                " retry once it is training"
            )
        is_stop_requested = True
        return "Stopping"

    control_server.handle_pending_request(handle_request)
    if is_stop_requested:
        raise KeyboardInterrupt
