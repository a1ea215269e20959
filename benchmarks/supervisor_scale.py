"""Times the supervisor, Redis and the weight fan-out with more actors than this machine could run.

The launcher, the supervisors, every Ray call and every Redis connection are real. The actors play no game: they share a
few Ray processes, and answer each heartbeat with the same report.
"""

import argparse
import multiprocessing
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import cycle
from typing import Any

import psutil
import ray
from replay_speed import collect_random_chunks, get_cpu_seconds

from dinoherd.cluster.local_ray import local_ray
from dinoherd.cluster.local_redis import LocalRedis
from dinoherd.cluster.ray_handle import RayCall, RayWorkerHandle
from dinoherd.cluster.ray_launcher import RayLauncher
from dinoherd.cluster.ray_worker import LearnerWorker, RayWorker
from dinoherd.cluster.redis_supervisor import RedisSupervisor
from dinoherd.cluster.worker_loop import RayWeightSource
from dinoherd.configs import loading
from dinoherd.configs.settings import Settings
from dinoherd.envs.vector_env import get_env_spec
from dinoherd.metrics.progress import STAGES, MetricsAggregator
from dinoherd.metrics.reports import ActorReport, Counters, Episode
from dinoherd.models.weights import Weights
from dinoherd.replay.rate_limiter import RateLimiter
from dinoherd.replay.transport.redis_connection import connect
from dinoherd.replay.transport.redis_store import RedisReader, RedisWriter, StreamConfig
from dinoherd.replay.transport.store import PAUSED, FlowControl
from dinoherd.runs.directory import RunDirectory
from dinoherd.system.process import temporary_directory

ACTOR_COUNTS = (16, 125, 250, 500, 1000)
LOADED_ACTOR_COUNT = 500  # the size at which the writers and the fan-out are timed too
WRITER_COUNT = 256
HOST_COUNT = 4  # Ray processes that the actors share
STEPS_PER_SECOND = 60_000  # what the Nature CNN's learner uses on an H200, at 8 samples per step
NETWORK_BYTES = 6_750_000  # of the Nature CNN; a broadcast has the online and the target network
REPORT = ActorReport(
    episodes=[Episode(21.0, 1700, 0.01, False, {})],
    stage_seconds={stage: 0.1 for stage in STAGES if stage.startswith("actor_")},
    notices=[],
    weights_update_count=1,
)


class IdleLearner(LearnerWorker):
    def build(self) -> None:
        pass

    def handle_heartbeat(self, desired_state: Any) -> None:
        pass

    def publish_weights(self) -> None:
        self.publish(Weights(bytes(NETWORK_BYTES), bytes(NETWORK_BYTES)))

    def get_cpu_seconds(self) -> float:
        return time.process_time()


class ActorHost(RayWorker):
    def build(self) -> None:
        pass

    def handle_heartbeat(self, desired_state: Any) -> ActorReport:
        return REPORT

    def fetch_weights(self, learner: Any, actor_count: int) -> None:
        for _ in range(actor_count):
            source = RayWeightSource()
            source.set_learner(learner)
            while source.fetch() is None:
                pass


class SharedHandle(RayWorkerHandle):
    """One of the actors in an `ActorHost`."""

    def __init__(self, host: RayWorkerHandle) -> None:
        self.ray_actor = host.ray_actor
        self.build_call = RayCall(host.ray_actor.build.remote())

    def kill(self) -> None:
        pass


class LightweightLauncher(RayLauncher):
    def __init__(self, *arguments: Any) -> None:
        self.hosts = [RayWorkerHandle(ActorHost, {"num_cpus": 0}, {}, ()) for _ in range(HOST_COUNT)]
        self.learner = RayWorkerHandle(IdleLearner, {"num_cpus": 0}, {}, ())
        self.round_seconds: list[float] = []
        super().__init__(*arguments)

    def _spawn_actor(self, index: int) -> RayWorkerHandle:
        return SharedHandle(self.hosts[index % HOST_COUNT])

    def _spawn_learner(self) -> RayWorkerHandle:
        return self.learner

    def _poll_supervisors(self) -> None:
        start_time = time.perf_counter()
        super()._poll_supervisors()
        self.round_seconds.append(time.perf_counter() - start_time)


def build_settings(actor_count: int) -> Settings:
    return loading.resolve_settings("atari-nature", {"env.id": "ALE/Seaquest-v5", "actors.count": actor_count})


def time_heartbeats(launcher: LightweightLauncher, run_directory: RunDirectory, count: int, seconds: float) -> None:
    """Collects and stores the reports of `count` actors, as the driver does."""
    launcher.rescale(build_settings(count))
    while launcher.advance().health.actors_alive < count:
        pass
    launcher.round_seconds.clear()
    metrics = MetricsAggregator(Counters(), 0, 0)
    report_count = 0
    start_cpu_seconds = time.process_time()
    start_time = time.perf_counter()
    while time.perf_counter() < start_time + seconds:
        reports = launcher.advance()
        metrics.add_health(reports.health)
        for report in reports.actors:
            metrics.add_actor(report)
        episodes = [episode for report in reports.actors for episode in report.episodes]
        run_directory.append_episodes(0, 0, "train", episodes)
        report_count += len(reports.actors)
    elapsed_seconds = time.perf_counter() - start_time
    cpu_seconds = time.process_time() - start_cpu_seconds
    print(
        f"{count} actors: a heartbeat round takes {statistics.median(launcher.round_seconds) * 1000:.0f} ms"
        f" (longest {max(launcher.round_seconds) * 1000:.0f}), each actor reports every"
        f" {elapsed_seconds * count / report_count:.2f} s, the driver takes {cpu_seconds / elapsed_seconds:.0%} of a"
        f" core ({cpu_seconds / report_count * 1000:.2f} ms per report), {metrics.restarts} restarts"
    )


def time_fan_out(launcher: LightweightLauncher) -> None:
    learner = launcher.learner.ray_actor
    durations = []
    learner_cpu_seconds = []
    for _ in range(3):
        start_cpu_seconds = ray.get(learner.get_cpu_seconds.remote())
        start_time = time.perf_counter()
        ray.get(learner.publish_weights.remote())
        actors_per_host = LOADED_ACTOR_COUNT // HOST_COUNT
        ray.get([host.ray_actor.fetch_weights.remote(learner, actors_per_host) for host in launcher.hosts])
        durations.append(time.perf_counter() - start_time)
        learner_cpu_seconds.append(ray.get(learner.get_cpu_seconds.remote()) - start_cpu_seconds)
    print(
        f"{LOADED_ACTOR_COUNT} actors fetch {2 * NETWORK_BYTES / 1e6:.1f} MB each in"
        f" {statistics.median(durations):.2f} s; the learner takes"
        f" {statistics.median(learner_cpu_seconds) / LOADED_ACTOR_COUNT * 1000:.2f} ms of CPU time per fetch"
    )


def run_writers(stream: StreamConfig, chunks: list[bytes]) -> None:
    """Each writer has its own thread and connection, and waits for flow control as an actor does."""

    def write_chunks() -> None:
        writer = RedisWriter(stream)
        position = 0
        flow_control = PAUSED
        for chunk in cycle(chunks):
            while position >= flow_control.write_limit:
                position, flow_control = writer.wait_for_flow_control()
            position, flow_control = writer.append(chunk)

    for _ in range(WRITER_COUNT):
        threading.Thread(target=write_chunks).start()


def time_reader(stream: StreamConfig, settings: Settings, seconds: float) -> str:
    """Reads at most `STEPS_PER_SECOND`, as a learner that is the bottleneck does."""
    steps_per_chunk = settings.actors.games * settings.replay.chunk_steps
    limiter = RateLimiter(settings.replay, 1, WRITER_COUNT)
    reader = RedisReader(stream, incarnation=1)
    client = connect(stream.url)
    server_process = psutil.Process(client.info()["process_id"])
    start_cpu_seconds = get_cpu_seconds(server_process)
    start_command_count = client.info()["total_commands_processed"]
    position = 0
    chunk_count = 0
    start_time = time.perf_counter()
    while time.perf_counter() < start_time + seconds:
        reader.set_flow_control(FlowControl(limiter.compute_write_limit(position), 0))
        for entry in reader.read(limiter.chunks_per_read, wait=True):
            position = entry.position
            chunk_count += 1
        time.sleep(max(0.0, start_time + chunk_count * steps_per_chunk / STEPS_PER_SECOND - time.perf_counter()))
    elapsed_seconds = time.perf_counter() - start_time
    command_count = client.info()["total_commands_processed"] - start_command_count
    return (
        f"{WRITER_COUNT} writers deliver {chunk_count * steps_per_chunk / elapsed_seconds:,.0f} of {STEPS_PER_SECOND:,}"
        f" steps/s and lose {position - chunk_count} chunks; Redis runs {command_count / elapsed_seconds:,.0f}"
        f" commands/s on {(get_cpu_seconds(server_process) - start_cpu_seconds) / elapsed_seconds:.0%} of a core"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="length of each timed window")
    seconds = parser.parse_args().seconds
    settings = build_settings(ACTOR_COUNTS[0])
    chunks = collect_random_chunks(settings, 4)
    with ExitStack() as stack:
        directory = stack.enter_context(temporary_directory())
        server = stack.enter_context(closing(LocalRedis(directory / "replay", directory / "redis.log")))
        run_directory = stack.enter_context(closing(RunDirectory(directory / "run", print)))
        run_directory.create(loading.to_toml(settings), inline=False, method="dqn")
        placement = stack.enter_context(local_ray(lambda: directory / "ray"))
        placement.check_capacity = lambda *_: None  # these actors take no memory
        redis_supervisor = RedisSupervisor(server.url, server, settings.hang_seconds, print)
        spec = get_env_spec(settings.env)
        launcher = LightweightLauncher(settings, spec, run_directory, redis_supervisor, placement)
        launcher.wait_until_ready(lambda: None)
        for actor_count in ACTOR_COUNTS:
            time_heartbeats(launcher, run_directory, actor_count, seconds)

        stream = StreamConfig(server.url, "bench", max_chunks=2000)
        writer_process = multiprocessing.Process(target=run_writers, args=(stream, chunks), daemon=True)
        writer_process.start()
        client = connect(server.url)
        while client.info()["connected_clients"] < WRITER_COUNT:
            launcher.advance()
        with ThreadPoolExecutor(1) as pool:
            reader_result = pool.submit(time_reader, stream, settings, 2 * seconds)
            print("With the writers, whose reader shares the driver's process:")
            time_heartbeats(launcher, run_directory, LOADED_ACTOR_COUNT, 2 * seconds)
            print(reader_result.result())
        writer_process.kill()
        time_fan_out(launcher)


if __name__ == "__main__":
    main()
