"""Compares the replay buffer with cpprb's and Stable-Baselines3's, each on one core: `replay_peers.py [CAPACITY]`."""

import os
import shutil
import subprocess
import sys

from trainers import BENCHMARK_DIRECTORY, MALLOC_ENVIRONMENT, PEER_PYTHON

sys.path.append(str(BENCHMARK_DIRECTORY / "peers"))

from buffers import BUFFER_FACTORIES


def get_python_command(buffer_name: str) -> list[str]:
    if buffer_name == "dinoherd":
        return [sys.executable]
    if buffer_name.startswith("cpprb"):
        # cpprb has no wheel after Python 3.12, and its source does not build with NumPy 2.
        uv = shutil.which("uv") or str(BENCHMARK_DIRECTORY.parent / ".tools/bin/uv")
        return [uv, "run", "--quiet", "--no-project", "--python=3.12", "--with=cpprb,psutil", "python"]
    return [str(PEER_PYTHON)]


def main(capacity: str = "100000") -> None:
    print("| buffer | bytes per step | inserts/s | samples/s | priority updates/s | sampled and updated/s |")
    print("|---|---:|---:|---:|---:|---:|", flush=True)
    for name in BUFFER_FACTORIES:
        command = [*get_python_command(name), str(BENCHMARK_DIRECTORY / "peers/buffers.py"), name, capacity]
        subprocess.run(command, env=os.environ | MALLOC_ENVIRONMENT, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
