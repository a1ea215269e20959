"""An existing Ray cluster. Its nodes may join and leave, and may be shared with other runs."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import ray
from msgspec.structs import replace
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dinoherd.cluster import ray_compat, requirements
from dinoherd.cluster.jobs.address import is_ray_job
from dinoherd.cluster.placement import RayOptions, WorkerPlacement
from dinoherd.cluster.ray_session import ray_session
from dinoherd.cluster.runtime_env import build_working_dir
from dinoherd.configs.secret import PASSWORD_VARIABLE
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput
from dinoherd.specs import EnvSpec
from dinoherd.system.resources import Hardware, count_gpu_actors

_NODE_CHECK_TIMEOUT_SECONDS = 600  # a node may have to install packages first
_WAITING_NOTICE_INTERVAL_SECONDS = 60
_LEARNER_GPU_FRACTION = 0.55  # when actors share its GPU; above a half, so that two learners never share one
_INFERENCE_GPU_FRACTION = 0.05  # of each actor on a GPU, and of the evaluator


class _Node(NamedTuple):
    """A node's unreserved resources. The field order is the order of preference for the learner."""

    free_cpu_count: int
    is_driver_node: bool
    free_memory_bytes: int
    free_gpu_count: float
    node_id: str


class RemoteCluster:
    """Workers reserve the resources that they use. That isolates runs, and shows an autoscaler what to add."""

    may_queue = True

    def __init__(self, log_event: Callable[[str], None]) -> None:
        self._log_event = log_event
        self._uses_gpu = False
        self._gpu_node_cpu_count = 0
        self._working_directory = Path.cwd()
        self.driver_host = ray.util.get_node_ip_address()
        self.environment: dict[str, str] = {}
        if PASSWORD_VARIABLE in os.environ:
            self.environment[PASSWORD_VARIABLE] = os.environ[PASSWORD_VARIABLE]

    def query_resources(self, settings: Settings) -> Hardware:
        """Checks the nodes' software, waits until a node can run the learner, and returns its free resources."""
        device = settings.learner.device.lower()
        if device not in ("auto", "cpu", "cuda"):
            raise BadInput(f"learner.device={device} is invalid where Ray assigns the devices: use auto, cpu or cuda")
        while True:
            self.check_nodes(settings)
            nodes = _list_nodes()
            self._uses_gpu = device == "cuda" or (device == "auto" and any(node.free_gpu_count >= 1 for node in nodes))
            node = _select_learner_node(nodes, gpu_count=int(self._uses_gpu))
            if node is not None and (node.free_cpu_count > 0 or self._uses_gpu):
                self._gpu_node_cpu_count = node.free_cpu_count
                return Hardware(node.free_cpu_count, node.free_memory_bytes, self._uses_gpu, _count_free_cpus(nodes))
            self._wait_for_resources()

    def check_nodes(self, settings: Settings) -> None:
        """Raises BadInput if a live node lacks software that `settings` require."""
        # Nodes on one machine unpack a job's files into the same directory. That race can fail the first check,
        # and can replace this process's working directory.
        hosts_by_problem = _find_node_problems(settings)
        if hosts_by_problem:
            hosts_by_problem = _find_node_problems(settings)
        if hosts_by_problem:
            messages = [f"node {_format_hosts(hosts)} {problem}" for problem, hosts in hosts_by_problem.items()]
            raise BadInput("; ".join(messages))
        os.chdir(self._working_directory)

    def place_actor(self, settings: Settings, index: int) -> WorkerPlacement:
        """The first actors share the learner's GPU and its node's CPUs. Each other one gets a CPU on any node."""
        gpu_actor_count = count_gpu_actors(self._gpu_node_cpu_count, settings.actors.threads)
        if self._shares_gpu(settings) and index < gpu_actor_count:
            available_cpu_count = self._gpu_node_cpu_count - settings.learner.threads
            cpu_count = min(settings.actors.threads, available_cpu_count // gpu_actor_count)
            return WorkerPlacement({"num_cpus": max(0, cpu_count), "num_gpus": _INFERENCE_GPU_FRACTION}, settings)
        return WorkerPlacement({"num_cpus": 1, "scheduling_strategy": "SPREAD"}, _restrict_actors_to_cpu(settings))

    def place_evaluator(self, settings: Settings) -> WorkerPlacement:
        """Reserves no CPU, so it neither waits for one nor holds one while it is idle between evaluations."""
        if self._shares_gpu(settings):
            return WorkerPlacement({"num_cpus": 0, "num_gpus": _INFERENCE_GPU_FRACTION}, settings)
        strategy = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        return WorkerPlacement({"num_cpus": 0, "scheduling_strategy": strategy}, _restrict_actors_to_cpu(settings))

    def place_learner(self, settings: Settings, spec: EnvSpec) -> WorkerPlacement:
        """Reserves only free CPUs, because actors may hold all others at a restart, and leaves one for an actor."""
        # These import torch, which this node is known to have only after `check_nodes`.
        from dinoherd.replay.buffer import compute_buffer_bytes
        from dinoherd.replay.chunk import ChunkLayout

        gpu_count = _LEARNER_GPU_FRACTION if self._shares_gpu(settings) else int(self._uses_gpu)
        buffer_bytes = compute_buffer_bytes(ChunkLayout.from_settings(spec, settings), settings.replay.capacity)
        options: RayOptions = {"num_cpus": 0, "num_gpus": gpu_count, "memory": buffer_bytes}
        nodes = _list_nodes()
        nodes_with_memory = [node for node in nodes if node.free_memory_bytes >= buffer_bytes]
        learner_node = _select_learner_node(nodes_with_memory, gpu_count)
        if learner_node is not None:
            cpu_count = min(settings.learner.threads, learner_node.free_cpu_count, _count_free_cpus(nodes) - 1)
            options["num_cpus"] = max(0, cpu_count)
            options["scheduling_strategy"] = ray_compat.prefer_node(learner_node.node_id)
        if not self._uses_gpu:  # a GPU may be visible to the learner, which must not use it without a reservation
            settings = replace(settings, learner=replace(settings.learner, device="cpu"))
        return WorkerPlacement(options, settings)

    def check_capacity(self, settings: Settings, spec: EnvSpec) -> None:
        """Accepts any `actors.count`, because more nodes may join."""

    def _shares_gpu(self, settings: Settings) -> bool:
        return self._uses_gpu and settings.actors.device != "cpu"

    def _wait_for_resources(self) -> None:
        """Waits for an empty task that reserves a GPU or a CPU. While pending, it is demand for the autoscaler."""
        if self._uses_gpu:
            options = {"num_cpus": 0, "num_gpus": 1}
            event = "Waiting for a node with a free GPU: add or autoscale one, or set learner.device=cpu"
        else:
            options = {"num_cpus": 1, "num_gpus": 0}
            event = "Waiting for a node with a free CPU: add or autoscale one, or stop another run"
        task_ref = ray.remote(_do_nothing).options(**options).remote()
        finished_refs: list[object] = []
        while not finished_refs:
            self._log_event(event)
            finished_refs += ray.wait([task_ref], timeout=_WAITING_NOTICE_INTERVAL_SECONDS)[0]
        time.sleep(1)  # until Ray reports the task's resources as free again


@contextmanager
def remote_cluster(all_settings: Sequence[Settings], log_event: Callable[[str], None]) -> Iterator[RemoteCluster]:
    """Connects to the cluster that this machine is a node of, and uploads the user code that `all_settings` name."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            runtime_env = None
            if not is_ray_job():  # a job's working directory is already on every node
                working_dir = stack.enter_context(build_working_dir(all_settings))
                runtime_env = {"working_dir": str(working_dir)}
            try:
                stack.enter_context(ray_session(address="auto", runtime_env=runtime_env))
            except ray.exceptions.AuthenticationError:
                raise BadInput("the Ray cluster rejected the token: set RAY_AUTH_TOKEN to the head's token") from None
            except ConnectionError:
                raise BadInput("this machine is not a node of a Ray cluster: use --address http://HEAD:8265") from None
        yield RemoteCluster(log_event)


def _list_nodes() -> list[_Node]:
    driver_node_id = ray.get_runtime_context().get_node_id()
    return [
        _Node(
            free_cpu_count=int(resources.get("CPU", 0)),
            is_driver_node=node_id == driver_node_id,
            free_memory_bytes=int(resources.get("memory", 0)),
            free_gpu_count=resources.get("GPU", 0),
            node_id=node_id,
        )
        for node_id, resources in ray_compat.get_available_resources().items()
    ]


def _select_learner_node(nodes: list[_Node], gpu_count: float) -> _Node | None:
    return max((node for node in nodes if node.free_gpu_count >= gpu_count), default=None)


def _restrict_actors_to_cpu(settings: Settings) -> Settings:
    return replace(settings, actors=replace(settings.actors, device="cpu", threads=1))


def _count_free_cpus(nodes: list[_Node]) -> int:
    return sum(node.free_cpu_count for node in nodes)


def _find_node_problems(settings: Settings) -> dict[str, list[str]]:
    """Checks the requirements on every live node. Maps each problem to the addresses of the nodes that have it."""
    browser = settings.env.browser if settings.env.kind == "browser" else None
    remote_check = ray.remote(requirements.find_missing_requirements)
    host_by_ref = {}
    for node in ray.nodes():
        if node["Alive"]:
            strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            check_ref = remote_check.options(num_cpus=0, scheduling_strategy=strategy).remote(browser)
            host_by_ref[check_ref] = node["NodeManagerAddress"]

    finished_refs, _ = ray.wait(list(host_by_ref), num_returns=len(host_by_ref), timeout=_NODE_CHECK_TIMEOUT_SECONDS)
    hosts_by_problem: dict[str, list[str]] = {}
    for check_ref in finished_refs:
        for problem in _get_check_result(check_ref):
            hosts_by_problem.setdefault(problem, []).append(host_by_ref[check_ref])
    return hosts_by_problem


def _get_check_result(check_ref: ray.ObjectRef[list[str]]) -> list[str]:
    try:
        return ray.get(check_ref)
    except ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError:
        return [f"cannot import dinoherd: submit with --address or --working-dir, or use {requirements.DOCKER_IMAGE}"]
    except ray.exceptions.RayError:  # the node has left the cluster
        return []


def _format_hosts(hosts: list[str]) -> str:
    if len(hosts) == 1:
        return hosts[0]
    return f"{min(hosts)} (and {len(hosts) - 1} more)"


def _do_nothing() -> None:
    pass
