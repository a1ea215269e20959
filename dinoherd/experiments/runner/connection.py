"""Connects an experiment to Ray. Ray is imported late, because a local cluster must set its variables first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from dinoherd.configs.settings import Settings
from dinoherd.experiments.runner.config import ExperimentConfig
from dinoherd.system.environment import override_environment


class Cluster(NamedTuple):
    environment: dict[str, str]  # the variables for the trial processes
    cpu_count: int
    gpu_count: int


@contextmanager
def connect_cluster(all_settings: list[Settings], log_event: Callable[[str], None]) -> Iterator[Cluster]:
    """Uploads the user code that any of `all_settings` names, and checks that the nodes can run each."""
    import ray

    from dinoherd.cluster.remote_cluster import remote_cluster

    with remote_cluster(all_settings, log_event) as cluster:
        for settings in {(settings.env.kind, settings.env.browser): settings for settings in all_settings}.values():
            cluster.check_nodes(settings)
        resources = ray.cluster_resources()
        yield Cluster(cluster.environment, int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


@contextmanager
def connect_ray(
    config: ExperimentConfig, output_directory: Path, use_cluster: bool, log_event: Callable[[str], None]
) -> Iterator[dict[str, str]]:
    """Connects to a cluster or starts a local one, and yields the environment variables for the trial processes."""
    # Trials keep the working directory, from which user modules are imported.
    with override_environment({"RAY_CHDIR_TO_TRIAL_DIR": "0"}):
        if use_cluster:
            with connect_cluster(config.list_covering_settings(), log_event) as cluster:
                yield cluster.environment
        else:
            from dinoherd.cluster.local_ray import local_ray

            with local_ray(lambda: output_directory / "logs") as placement:
                yield placement.environment
