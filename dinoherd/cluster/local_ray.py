"""A single-node Ray cluster that this process owns. It uses only the loopback interface."""

import secrets
import shutil
import site
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from dinoherd.cluster import ray_compat
from dinoherd.cluster.daemon_watchdog import start_daemon_watchdog
from dinoherd.cluster.placement import WorkerPlacement
from dinoherd.cluster.ray_session import ray_session
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput
from dinoherd.specs import EnvSpec
from dinoherd.system import resources
from dinoherd.system.environment import override_environment
from dinoherd.system.process import temporary_directory
from dinoherd.training.sizing import require_actor_memory

_MAX_OBJECT_STORE_BYTES = 2 << 30
_RAY_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every platform: listen on loopback, and skip address discovery
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "0",  # at Ray's default of 15, any other busy process takes nearly all of a worker's core
    "RAY_AUTH_MODE": "token",  # other users of this machine can connect to loopback too
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one per process, because Ray reads it only once
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",  # the learner reserves no GPU, but must be able to use one
}


class LocalPlacement:
    """Workers reserve no CPUs, so any number of them can start on any number of cores."""

    driver_host = "127.0.0.1"
    may_queue = False

    def __init__(self) -> None:
        # Workers inherit the temporary HOME of Ray's daemons, but user code expects the real one.
        self.environment = {"HOME": str(Path.home())}

    def place_actor(self, settings: Settings, index: int) -> WorkerPlacement:
        if index >= resources.MAX_GPU_ACTORS:
            settings = replace(settings, actors=replace(settings.actors, device="cpu"))
        return WorkerPlacement({"num_cpus": 0}, settings)

    def place_evaluator(self, settings: Settings) -> WorkerPlacement:
        return WorkerPlacement({"num_cpus": 0}, settings)

    def place_learner(self, settings: Settings, spec: EnvSpec) -> WorkerPlacement:
        return WorkerPlacement({"num_cpus": 0}, settings)

    def check_capacity(self, settings: Settings, spec: EnvSpec) -> None:
        require_actor_memory(settings, spec)


@contextmanager
def local_ray(get_log_directory: Callable[[], Path]) -> Iterator[LocalPlacement]:
    """Starts the cluster. On exit, stops it and copies Ray's logs to the log directory, which may have moved."""
    with temporary_directory() as ray_directory, override_environment(_RAY_ENVIRONMENT), ExitStack() as stack:
        import ray  # only after the environment is set, because Ray reads it on import

        if ray.is_initialized():
            raise BadInput("this process already uses Ray: pass address='auto' to use that cluster, or inline=True")
        register_session = stack.enter_context(start_daemon_watchdog(ray_directory))
        stack.callback(_copy_logs, ray_directory, get_log_directory)
        daemon_environment = {"HOME": str(ray_directory), "PYTHONUSERBASE": site.getuserbase()}
        with (
            override_environment(daemon_environment),
            ray_compat.configure_local_head(ray_directory) as head_options,
            ray_compat.detach_daemons(register_session),
        ):
            session = ray_session(
                address="local",
                num_cpus=resources.get_cpu_count(),
                include_dashboard=False,
                object_store_memory=min(_MAX_OBJECT_STORE_BYTES, resources.get_memory_bytes() // 10),
                **head_options,
            )
            stack.enter_context(session)
        yield LocalPlacement()


def _copy_logs(ray_directory: Path, get_log_directory: Callable[[], Path]) -> None:
    with suppress(OSError):  # Ray may have written no logs, and the disk may be full
        log_directory = get_log_directory()
        log_directory.mkdir(exist_ok=True)  # without parents, so that a deleted run is not recreated
        shutil.copytree(ray_compat.get_local_log_directory(ray_directory), log_directory, dirs_exist_ok=True)
