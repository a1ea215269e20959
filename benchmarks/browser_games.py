"""Compares the example games in lockstep with a real-time screenshot loop: `python -m benchmarks.browser_games`.

The games must be in games/, as examples/README.md describes.
"""

import argparse
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.dino_speed import measure_calls_per_second, measure_screenshot_loop
from dinoherd.checking.random_play import sample_actions
from dinoherd.configs import loading
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.system.process import temporary_directory

BASELINE_PAGE = Path("games/floppybird/index.html")
PHASER_ADAPTER = Path("examples/phaser-flappy-bird/adapter.js")
WEBGL_VARIANT = "phaser-flappy-bird/pixels with WebGL"
EXAMPLES = [
    *sorted(f"{path.parent.name}/{path.stem}" for path in Path("examples").glob("*/*.toml")),
    WEBGL_VARIANT,
]


def measure_lockstep(example: str, overrides: dict[str, Any], seconds: float) -> tuple[str, float]:
    """Returns a description of the envs, and their steps per second. A warm-up of equal length lets the JIT compile."""
    preset, file_overrides = loading.read_config(f"examples/{example}.toml")
    settings = loading.resolve_settings(preset, file_overrides | overrides)
    env_count = settings.actors.games
    rng = np.random.default_rng(0)
    with closing(VectorEnv(settings.env, range(env_count))) as envs:
        end_time = time.perf_counter() + seconds
        while time.perf_counter() < end_time:
            envs.step(sample_actions(envs, rng))
        calls_per_second = measure_calls_per_second(lambda: envs.step(sample_actions(envs, rng)), seconds, 0)
    return f"{settings.env.observe} | {settings.env.frame_skip} | {env_count}", env_count * calls_per_second


def measure_webgl(seconds: float) -> tuple[str, float]:
    """Runs the Phaser game with an adapter that leaves WebGL available."""
    with temporary_directory() as directory:
        adapter_path = directory / "adapter.js"
        adapter_path.write_text(f"{PHASER_ADAPTER.read_text()}\ndelete dinoherd.adapter.setup;")
        return measure_lockstep("phaser-flappy-bird/pixels", {"env.adapter": str(adapter_path)}, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", choices=EXAMPLES, help="all by default")
    parser.add_argument("--seconds", type=float, default=60, help="length of each timed window")
    arguments = parser.parse_args()
    seconds = arguments.seconds
    baseline = measure_screenshot_loop(seconds, BASELINE_PAGE.resolve().as_uri(), "return currentstate")
    print("| example | observation | frames per step | envs | steps/s | speedup |\n|---|---|---:|---:|---:|---:|")
    print(f"| screenshot loop | | | 1 | {baseline:.1f} | |")
    for example in arguments.examples or EXAMPLES:
        is_webgl = example == WEBGL_VARIANT
        description, rate = measure_webgl(seconds) if is_webgl else measure_lockstep(example, {}, seconds)
        print(f"| {example} | {description} | {rate:,.0f} | {rate / baseline:,.0f}x |", flush=True)


if __name__ == "__main__":
    main()
