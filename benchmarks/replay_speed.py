"""Times replay ingestion in isolation: real Seaquest chunks from many connections, through Redis, into the buffer."""

import argparse
import multiprocessing
import time
from contextlib import closing
from itertools import cycle

import psutil
import torch

from dinoherd.actors.actor import Actor
from dinoherd.cluster.local_redis import LocalRedis
from dinoherd.configs import loading
from dinoherd.configs.settings import Settings
from dinoherd.envs.vector_env import get_env_spec
from dinoherd.learner.ingestor import ChunkIngestor
from dinoherd.metrics.reports import StageTimer
from dinoherd.models.hardware import CPU, disable_malloc_trim
from dinoherd.replay.buffer import PrioritizedReplayBuffer
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.replay.rate_limiter import RateLimiter
from dinoherd.replay.transport.redis_connection import connect
from dinoherd.replay.transport.redis_store import RedisReader, RedisWriter, StreamConfig
from dinoherd.replay.transport.store import FlowControl, MemoryStore
from dinoherd.system.process import temporary_directory
from dinoherd.training.inline import LocalWeightStore
from dinoherd.training.launcher import compute_max_chunks


def collect_random_chunks(settings: Settings, chunk_count: int) -> list[bytes]:
    store = MemoryStore()
    store.set_flow_control(FlowControl(chunk_count, 0))
    actor = Actor(settings, 0, 0, store, LocalWeightStore())
    chunks: list[bytes] = []
    while len(chunks) < chunk_count:
        actor.step()
        chunks += [entry.data for entry in store.read(1, wait=False)]
    return chunks


def write_chunks_forever(stream: StreamConfig, chunks: list[bytes], connection_count: int) -> None:
    """Each connection is a separate writer, and follows flow control as an actor does."""
    writers = [RedisWriter(stream) for _ in range(connection_count)]
    position = 0
    flow_control = FlowControl(0, 0)
    for writer, chunk in zip(cycle(writers), cycle(chunks)):
        while position >= flow_control.write_limit:
            _, flow_control = writer.wait_for_flow_control()
        position, flow_control = writer.append(chunk)


def get_cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="length of the timed window")
    parser.add_argument("--connections", type=int, default=256)
    options = parser.parse_args()
    settings = loading.resolve_settings(
        "atari-nature", {"env.id": "ALE/Seaquest-v5", "actors.count": options.connections}
    )
    spec = get_env_spec(settings.env)
    layout = ChunkLayout.from_settings(spec, settings)
    chunks = collect_random_chunks(settings, 16)
    bytes_per_step = sum(map(len, chunks)) / (len(chunks) * layout.env_count * layout.steps)
    torch.set_num_threads(1)
    disable_malloc_trim()

    with temporary_directory() as directory, closing(LocalRedis(directory / "replay", directory / "log")) as server:
        client = connect(server.url)
        stream = StreamConfig(server.url, "bench", compute_max_chunks(settings, spec))
        buffer = PrioritizedReplayBuffer(layout, settings.replay, settings.returns, CPU, seed=0)
        limiter = RateLimiter(settings.replay, 1, options.connections)
        ingestor = ChunkIngestor(layout, RedisReader(stream, 1), buffer, limiter, StageTimer())
        ingestor.restore_replay()
        writer_process = multiprocessing.Process(
            target=write_chunks_forever, args=(stream, chunks, options.connections), daemon=True
        )
        writer_process.start()
        while buffer.fill < 1:  # in the timed window, each insert also evicts a chunk
            ingestor.ingest(wait=True)

        processes = {
            "ingestor": psutil.Process(),
            "Redis": psutil.Process(client.info()["process_id"]),
            "writers": psutil.Process(writer_process.pid),
        }
        start_cpu_seconds = {name: get_cpu_seconds(process) for name, process in processes.items()}
        start_steps = ingestor.env_steps
        start_rewrites = client.info()["aof_rewrites"]
        start_time = time.perf_counter()
        while time.perf_counter() < start_time + options.seconds:
            ingestor.ingest(wait=True)
        seconds = time.perf_counter() - start_time

        steps_per_second = (ingestor.env_steps - start_steps) / seconds
        rewrite_count = client.info()["aof_rewrites"] - start_rewrites
        print(
            f"{steps_per_second:,.0f} steps/s from {options.connections} connections;"
            f" {bytes_per_step:.0f} bytes per step, {rewrite_count} AOF rewrites, {ingestor.lost_chunks} chunks lost"
        )
        for name, process in processes.items():
            print(f"{name}: {(get_cpu_seconds(process) - start_cpu_seconds[name]) / seconds:.0%} of a core")
        writer_process.kill()


if __name__ == "__main__":
    main()
