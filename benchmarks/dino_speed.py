"""Compares lockstep Dino with a real-time Selenium screenshot loop, all on one core: `make bench-dino`."""

import argparse
import io
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

import numpy as np
from PIL import Image
from selenium.common import WebDriverException
from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys

from dinoherd.configs import loading
from dinoherd.envs.browser.binaries import find_browser
from dinoherd.envs.browser.chromium import DINO_URL, build_flags
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.system.process import temporary_directory

WARMUP_CALLS = 20
MAX_VARIANT_SECONDS = 20
RESTART_DINO = "const game = Runner.getInstance(); if (game.crashed) game.restart()"


def measure_calls_per_second(step: Callable[[], object], seconds: float, warmup_calls: int = WARMUP_CALLS) -> float:
    for _ in range(warmup_calls):
        step()
    call_count = 0
    start_time = time.perf_counter()
    while time.perf_counter() < start_time + seconds:
        step()
        call_count += 1
    return call_count / (time.perf_counter() - start_time)


@contextmanager
def open_with_selenium(url: str) -> Iterator[Chrome]:
    with temporary_directory() as directory:
        options = ChromeOptions()
        options.binary_location = find_browser()
        options.arguments.extend(build_flags(url, directory, visible=False))
        os.environ["SE_AVOID_STATS"] = "true"  # Selenium Manager downloads a driver if there is none on PATH
        with Chrome(options, ChromeService(shutil.which("chromedriver"))) as driver:
            viewport = {"width": 700, "height": 300, "deviceScaleFactor": 1, "mobile": False}
            driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", viewport)
            driver.execute_cdp_cmd("Emulation.setFocusEmulationEnabled", {"enabled": True})
            with suppress(WebDriverException):  # Dino is the offline error page
                driver.get(url)
            yield driver


def measure_screenshot_loop(seconds: float, url: str = DINO_URL, game_over_script: str = RESTART_DINO) -> float:
    """The common approach, without sleeps: press a key, take and resize a screenshot, and check for game over."""
    with open_with_selenium(url) as driver:

        def step() -> None:
            ActionChains(driver).send_keys(Keys.ARROW_UP).perform()
            screenshot = Image.open(io.BytesIO(driver.get_screenshot_as_png()))
            np.asarray(screenshot.convert("L").resize((84, 84)))
            driver.execute_script(game_over_script)

        return measure_calls_per_second(step, seconds)


def measure_lockstep(preset: str, env_count: int, overrides: dict[str, int], seconds: float) -> float:
    rng = np.random.default_rng(0)
    with closing(VectorEnv(loading.resolve_settings(preset, overrides).env, range(env_count))) as envs:
        return env_count * measure_calls_per_second(lambda: envs.step(rng.integers(3, size=env_count)), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="length of each timed window")
    seconds = parser.parse_args().seconds
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # the browser processes inherit the affinity
    baseline = measure_screenshot_loop(seconds)
    print("| method | steps/s | speedup |\n|---|---:|---:|")
    print(f"| screenshot loop | {baseline:.1f} | |")
    for description, preset, env_count, overrides in [
        ("lockstep, 64 envs, 12x96 pixels", "dino", 64, {}),
        ("lockstep, 64 envs, 84x84 pixels", "dino", 64, {"env.height": 84, "env.width": 84}),
        ("lockstep, 1 env, 12x96 pixels", "dino", 1, {}),
        ("lockstep, 64 envs, statistics", "dino-stats", 64, {}),
    ]:
        steps_per_second = measure_lockstep(preset, env_count, overrides, seconds)
        print(f"| {description} | {steps_per_second:,.0f} | {steps_per_second / baseline:,.0f}x |", flush=True)
        seconds = min(seconds, MAX_VARIANT_SECONDS)  # the first row is the headline; the others are variants


if __name__ == "__main__":
    main()
