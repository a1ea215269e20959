"""Frame rate and input latency of `faceoff` in a real browser: `python -m benchmarks.faceoff RUN [SCREENSHOT.png]`.

RUN must play Breakout or Dino. Latency is the time from a key event to the first animation frame after the
paddle has moved, or the dinosaur has ducked, on the page's canvas.
"""

import base64
import random
import statistics
import sys
import time
from pathlib import Path

import dinoherd
from tests.browser import Tab, open_match_page

PRESS_COUNT = 24
MAX_DINO_FRAMES = 170  # restart before the first obstacle arrives
# The [x, y, width, height] of the canvas pixels that a key press changes.
DINO_HEAD_REGION = [24, 98, 44, 1]
PADDLE_REGION = [8, 191, 144, 1]


def start_rematch(tab: Tab) -> None:
    tab.press_key("Escape")
    tab.evaluate("document.getElementById('rematch').click()")
    tab.wait_for_phase("countdown")
    tab.wait_for_phase("playing")


def main(run: str, screenshot_path: str = "") -> None:
    is_dino = dinoherd.load(run).settings.env.id == "dino"
    keys = ["ArrowDown"] if is_dino else ["ArrowLeft", "ArrowRight"]
    region = DINO_HEAD_REGION if is_dino else PADDLE_REGION
    with open_match_page("faceoff", run, "seed=3") as (_, tab):
        tab.call("Emulation.setDeviceMetricsOverride", width=1200, height=740, deviceScaleFactor=1, mobile=False)
        tab.wait_for_phase("ready")
        tab.evaluate(f"{Path(__file__).with_suffix('.js').read_text()};instrumentCanvas({region})")
        start_rematch(tab)
        played_frames = 0
        drawn_frames = 0
        seconds = 0.0
        for press_index in range(PRESS_COUNT):
            is_human_done = tab.evaluate("document.querySelector('#human.done') !== null")
            if is_human_done or (is_dino and tab.get_frame_count() > MAX_DINO_FRAMES):
                start_rematch(tab)
            played_at_start = tab.get_frame_count()
            drawn_at_start = tab.evaluate("drawnFrameCount")
            start_time = time.monotonic()
            key = keys[press_index % len(keys)]
            time.sleep(random.uniform(0.25, 0.3))
            tab.hold_key(key)
            time.sleep(0.12)
            tab.release_key(key)
            played_frames += tab.get_frame_count() - played_at_start
            drawn_frames += tab.evaluate("drawnFrameCount") - drawn_at_start
            seconds += time.monotonic() - start_time
        latencies_ms = tab.evaluate("latenciesMs")
        print(f"{played_frames / seconds:.1f} frames per second played, {drawn_frames / seconds:.1f} drawn")
        print(
            f"latency of {len(latencies_ms)} key presses:"
            f" median {statistics.median(latencies_ms):.0f} ms, maximum {max(latencies_ms):.0f} ms"
        )
        if screenshot_path:
            Path(screenshot_path).write_bytes(base64.b64decode(tab.call("Page.captureScreenshot")["data"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
