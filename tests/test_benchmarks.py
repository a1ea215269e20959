"""The script of `make bench-gpu`, on the CPU. It asserts no speed."""

import subprocess
import sys

import pytest

from tests.helpers import ROOT


@pytest.mark.integration
def test_the_node_benchmark_fills_every_row():
    options = ["--seconds", "0.5", "--presets", "pong", "--peer-python", sys.executable]
    output = subprocess.check_output([sys.executable, ROOT / "benchmarks/gpu_node.py", *options], text=True)
    rows = [[cell.strip() for cell in line.split("|")[1:4]] for line in output.splitlines()[4:]]
    assert [(name, bool(steps), bool(samples)) for name, steps, samples in rows] == [
        ("ALE alone", True, False),
        ("`pong`, the learner alone", False, True),
        ("`pong`, through Ray and Redis", True, True),
        ("Stable-Baselines3's DQN", True, True),
    ]
