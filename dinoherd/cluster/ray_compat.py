"""Every use of Ray's private APIs. Check each function here before raising the upper bound on Ray.

Ray reads its environment variables on import, so it is imported inside the functions: `local_ray` imports this
module before it has set them.
"""

import logging
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dinoherd.system.tracked_directory import query_descriptor_path

if TYPE_CHECKING:
    from ray import ObjectRef
    from ray.job_submission import JobSubmissionClient
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_TEMP_SUBDIRECTORY = "ray"  # Ray makes its directory world-writable, so it needs a private parent
_LOCAL_SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}


@contextmanager
def configure_local_head(directory: Path) -> Iterator[dict[str, Any]]:
    """Yields `ray.init` options for a minimal, loopback-only head. Call `ray.init` inside the block.

    `directory` receives the head's temporary files, and must be its HOME.
    """
    from ray._private import ray_constants, utils
    from ray._private.node import Node

    # Without this file in its HOME, a head probes the metadata addresses of three cloud providers.
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    with (
        # The environment variable has no effect if the caller has already imported Ray.
        _override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Otherwise the node agents spend seconds loading ray[default]'s modules, which a local run does not use.
        _override_attribute(utils, "get_dashboard_dependency_error", ImportError),
        # The autoscaler has nothing to scale, and its metrics server requires no token.
        _override_attribute(Node, "start_monitor", lambda _node: None),
    ):
        yield {"_temp_dir": str(directory / _TEMP_SUBDIRECTORY), "_system_config": dict(_LOCAL_SYSTEM_CONFIG)}


def get_local_log_directory(directory: Path) -> Path:
    """Returns the log directory of the head that `configure_local_head(directory)` configured."""
    return directory / _TEMP_SUBDIRECTORY / "session_latest/logs"


@contextmanager
def detach_daemons(on_start: Callable[[int], None]) -> Iterator[None]:
    """Starts each daemon of a `ray.init` inside the block in its own session, whose ID `on_start` receives.

    Otherwise a signal to this process's group, as from a closed terminal, ends the learner before it is saved.
    """
    from ray._private import services

    popen = services.ConsolePopen

    def start_daemon(*arguments: Any, **options: Any) -> Any:
        process = popen(*arguments, start_new_session=True, **options)
        on_start(process.pid)
        return process

    with _override_attribute(services, "ConsolePopen", start_daemon):
        yield


def get_available_resources() -> dict[str, dict[str, float]]:
    """Returns the unreserved resources of each live node, by node ID."""
    from ray._private.state import available_resources_per_node

    return dict(available_resources_per_node())


def prefer_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    """Returns a scheduling strategy that falls back to other nodes if `node_id` is dead or fully reserved."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=True, _spill_on_unavailable=True)


def get_ready_ref(ray_actor: Any) -> ObjectRef[bool]:
    """Returns a reference that resolves once the Ray actor has been scheduled and constructed."""
    ready_ref: ObjectRef[bool] = ray_actor.__ray_ready__.remote()
    return ready_ref


def has_job_config() -> bool:
    """Ray Jobs sets this variable for a job's entrypoint."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def get_job_log_directory() -> Path:
    """Returns this node's Ray log directory, without `ray.init`: Ray Jobs redirects a job's output to a file in it."""
    return query_descriptor_path(sys.stdout.fileno()).parent


def create_submission_client(address: str, timeout: tuple[float, float]) -> JobSubmissionClient:
    """Returns a client that logs only errors, with a (connect, read) `timeout` in seconds. Ray's own has none."""
    from ray._private.runtime_env import packaging
    from ray.job_submission import JobSubmissionClient

    class SubmissionClientWithTimeout(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
            return super()._do_request(method, endpoint, timeout=timeout, **options)

    for logger_name in ("ray.dashboard.modules.dashboard_sdk", packaging.default_logger.name):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    return SubmissionClientWithTimeout(address)


def get_auth_headers() -> dict[str, str]:
    """Returns the headers that authenticate a request to the dashboard, or none if Ray finds no token."""
    token = os.environ.get("RAY_AUTH_TOKEN", "").strip()
    if token and os.environ.get("RAY_AUTH_MODE", "token") == "token":  # importing Ray is half of the time of `status`
        return {"Authorization": f"Bearer {token}"}

    from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
    from ray.exceptions import AuthenticationError

    try:
        return get_auth_headers_if_auth_enabled({})
    except AuthenticationError:
        return {}


def allocate_gcs_key() -> tuple[str, str]:
    """Returns the dashboard's endpoint that stores a PUT value in the head's memory (the GCS), and the value's key."""
    package_name = f"_ray_pkg_{secrets.token_hex(16)}.zip"
    return f"/api/packages/gcs/{package_name}", f"gcs://{package_name}"


def pop_gcs_value(key: str) -> bytes | None:
    """Deletes and returns the value of an `allocate_gcs_key`, or None if it has expired. Requires `ray.init`."""
    from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get

    value: bytes | None = _internal_kv_get(key)
    _internal_kv_del(key)
    return value


@contextmanager
def _override_attribute(target: object, name: str, value: object) -> Iterator[None]:
    original = getattr(target, name)
    setattr(target, name, value)
    try:
        yield
    finally:
        setattr(target, name, original)
