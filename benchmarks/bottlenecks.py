"""Checks that `status` identifies slow envs, a slow Redis and a slow learner: `python -m benchmarks.bottlenecks`."""

import socket
import threading
import time
from contextlib import closing, suppress
from typing import Any

import gymnasium

import dinoherd
from dinoherd.cluster.local_redis import LocalRedis
from dinoherd.system.process import temporary_directory

ENV_STEP_DELAY_SECONDS = 0.001
REDIS_LATENCY_SECONDS = 0.1


def make_slow_env() -> gymnasium.Env:
    def delay_reward(reward: float) -> float:
        time.sleep(ENV_STEP_DELAY_SECONDS)
        return reward

    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), delay_reward)


if __name__ != "__main__":  # dinoherd imports this module again, to resolve `env.id`
    gymnasium.register("Slow-v0", make_slow_env)


def forward_bytes(source: socket.socket, destination: socket.socket, delay_seconds: float) -> None:
    with suppress(OSError), destination:
        while data := source.recv(1 << 20):
            time.sleep(delay_seconds)
            destination.sendall(data)


def start_latency_proxy(redis_url: str) -> str:
    """Starts a TCP proxy that delays each request to Redis, and returns its URL."""
    url_prefix, _, redis_port = redis_url.rpartition(":")
    listener = socket.create_server(("127.0.0.1", 0))

    def accept_connections() -> None:
        while True:
            client, _ = listener.accept()
            server = socket.create_connection(("127.0.0.1", int(redis_port)))
            threading.Thread(target=forward_bytes, args=(client, server, REDIS_LATENCY_SECONDS), daemon=True).start()
            threading.Thread(target=forward_bytes, args=(server, client, 0), daemon=True).start()

    threading.Thread(target=accept_connections, daemon=True).start()
    return f"{url_prefix}:{listener.getsockname()[1]}"


def main() -> None:
    with temporary_directory() as directory, closing(LocalRedis(directory / "redis", directory / "log")) as redis:
        overrides_by_bottleneck: dict[str, dict[str, Any]] = {
            "games": {"env.id": "benchmarks.bottlenecks:Slow-v0"},
            "redis": {"replay.url": start_latency_proxy(redis.url), "replay.chunk_steps": 8},
            "learner": {"model.hidden": [1024, 1024]},
        }
        for bottleneck, overrides in overrides_by_bottleneck.items():
            run_path = directory / f"slow-{bottleneck}"
            run = dinoherd.train("cartpole", overrides | {"eval.episodes": 1}, out=run_path, minutes=0.35)
            status = dinoherd.status(run)
            print(f"slow {bottleneck}: status reports {status.bottleneck} ({status.advice})", flush=True)


if __name__ == "__main__":
    main()
