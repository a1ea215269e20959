"""Ray's reservations for actors that share the learner's GPU. Without a GPU, it is only a Ray resource."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

TRAINING_SCRIPT = """
import json, pathlib, sys
import dinoherd
from dinoherd.cluster.local_ray import local_ray

directory = pathlib.Path(sys.argv[1])
overrides = {"actors.device": "auto", "actors.threads": 2, "actors.count": 3, "actors.games": 2, "env.max_steps": 50}
with local_ray(lambda: directory / "logs"):
    import ray

    def print_resources(progress):
        print(json.dumps([progress.actors_alive, progress.updates, ray.available_resources()]))

    overrides |= {"replay.warmup": 200, "learner.batch_size": 32}
    dinoherd.train("pong", overrides, out=directory / "run", steps=1000, address="auto", on_progress=print_resources)
"""


@pytest.mark.integration
@pytest.mark.soak
def test_gpu_and_cpu_actors_mix_in_one_run(tmp_path):
    environment = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 4, "GPU": 1}'}
    command = [sys.executable, "-c", TRAINING_SCRIPT, tmp_path]
    output = subprocess.check_output(command, env=environment, cwd=ROOT, text=True)
    actor_count, update_count, free_resources = json.loads(output.splitlines()[-1])
    assert actor_count == 3
    assert update_count > 0
    assert free_resources["GPU"] == pytest.approx(1 - 0.55 - 3 * 0.05), "the learner, two actors and the evaluator"
    assert "CPU" not in free_resources
