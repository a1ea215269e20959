"""Starts a local Ray cluster and Redis server where none is given, and then the workers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from dinoherd.cluster.local_ray import local_ray
from dinoherd.cluster.local_redis import LocalRedis
from dinoherd.cluster.placement import PlacementStrategy
from dinoherd.cluster.redis_supervisor import RedisSupervisor
from dinoherd.configs.settings import Settings
from dinoherd.runs.directory import RunDirectory
from dinoherd.specs import EnvSpec
from dinoherd.training.launcher import Launcher


@contextmanager
def launch_on_ray(
    settings: Settings,
    spec: EnvSpec,
    run_directory: RunDirectory,
    placement: PlacementStrategy | None,
    on_poll: Callable[[], None],
) -> Iterator[Launcher]:
    """`placement` is None for a local cluster. `on_poll` is called repeatedly while the workers start."""
    with ExitStack() as stack:
        if placement is None:
            placement = stack.enter_context(local_ray(lambda: run_directory.logs / "ray"))
        redis_url = settings.replay.url
        redis_server = None
        if not redis_url:
            log_path = run_directory.logs / "redis.log"
            redis_server = LocalRedis(run_directory.replay, log_path, run_directory.log_event, placement.driver_host)
            stack.enter_context(closing(redis_server))
            redis_url = redis_server.url

        from dinoherd.cluster.ray_launcher import RayLauncher  # imports Ray, so it must follow `local_ray`

        redis_supervisor = RedisSupervisor(redis_url, redis_server, settings.hang_seconds, run_directory.log_event)
        launcher = RayLauncher(settings, spec, run_directory, redis_supervisor, placement)
        stack.enter_context(closing(launcher))
        launcher.wait_until_ready(on_poll)
        yield launcher
