"""Times each command on a small input and a ten times larger one, from the command line and from Python."""

import secrets
import shutil
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import dinoherd
from dinoherd.system.process import temporary_directory

FAST_OVERRIDES = {"eval.episodes": 1, "metrics.port": "off"}
SECONDS_PER_DAY = 86_400
SECONDS_PER_PROGRESS_ROW = 5
STEPS_PER_CHUNK = 1024  # in the `atari-nature` preset


class Case(NamedTuple):
    description: str
    cli_arguments: list[Any]
    api_call: Callable[[], Any]  # does the same work as `cli_arguments`


def copy_with_long_history(run_path: Path, episode_count: int) -> Path:
    """Copies a run, with a day of progress rows and `episode_count` episodes. The last row is partially written."""
    copy_path = Path(f"{run_path}-{episode_count}")
    shutil.copytree(run_path, copy_path, ignore=shutil.ignore_patterns("replay"))

    progress_path = copy_path / "progress.csv"
    header, *_, last_row = progress_path.read_text().splitlines()
    cells_after_seconds = last_row.partition(",")[2]
    rows = [f"{seconds},{cells_after_seconds}\n" for seconds in range(0, SECONDS_PER_DAY, SECONDS_PER_PROGRESS_ROW)]
    progress_path.write_text(f"{header}\n" + "".join(rows))

    episodes_path = copy_path / "episodes.csv"
    header = episodes_path.read_text().splitlines()[0]
    scores = np.random.default_rng(0).gamma(2, np.linspace(1, 200, episode_count)).round()
    rows = [
        f"{index * SECONDS_PER_DAY / episode_count:.2f},{100 * index},train,{score},100,0.01\n"
        for index, score in enumerate(scores)
    ]
    episodes_path.write_text(f"{header}\n" + "".join(rows) + "9,9,tra")
    return copy_path


def copy_with_large_replay(run_path: Path, step_count: int) -> Path:
    """Copies a run, and fills its replay with duplicates of the first chunk."""
    copy_path = Path(f"{run_path}-{step_count}")
    shutil.copytree(run_path, copy_path)
    for position in range(2, step_count // STEPS_PER_CHUNK + 2):
        shutil.copy(run_path / "replay/1.chunk", copy_path / f"replay/{position}.chunk")
    return copy_path


def write_screenshots(directory: Path, count: int) -> None:
    directory.mkdir()
    for index in range(count):
        image = Image.new("L", (600, 150), 255)
        left = index % 560
        image.paste(83, (left, index % 101, left + 30, 140))
        label = "down" if index % 7 == 0 else "up"
        image.save(directory / f"{label}_{index}.png", compress_level=1)


def generate_cases(directory: Path) -> Iterator[Case]:
    def allocate_path(suffix: str = "") -> Path:
        return directory / (secrets.token_hex(4) + suffix)

    seaquest_overrides = FAST_OVERRIDES | {"env.id": "ALE/Seaquest-v5", "env.max_steps": 500}
    atari_run = dinoherd.train("atari-nature", seaquest_overrides, out=allocate_path(), steps=1024, inline=True).path
    dino_run = dinoherd.train("dino-stats", FAST_OVERRIDES, out=allocate_path(), steps=20_000, inline=True).path
    for step_count in (100_000, 1_000_000):
        run = copy_with_large_replay(atari_run, step_count)
        yield Case(
            f"`resume` for one chunk, with {step_count:,} steps of 84x84 replay",
            ["resume", run, "--steps", 1],
            partial(dinoherd.resume, run, steps=1, on_notice=lambda _: None),
        )
    for run, game, episode_counts in ((atari_run, "Seaquest", (5, 50)), (dino_run, "Dino", (30, 300))):
        for episode_count in episode_counts:
            yield Case(
                f"`eval`, {episode_count} short episodes of {game}",
                ["eval", run, "--episodes", episode_count],
                partial(dinoherd.evaluate, run, episodes=episode_count),
            )
    for screenshot_count in (1_500, 15_000):
        screenshot_directory = allocate_path()
        write_screenshots(screenshot_directory, screenshot_count)
        yield Case(
            f"`import`, {screenshot_count:,} screenshots",
            ["import", screenshot_directory, "--out", allocate_path()],
            partial(dinoherd.import_screenshots, screenshot_directory, allocate_path()),
        )
    for minutes in (1, 10):
        yield Case(
            f"`record --agent`, {minutes} min of Dino",
            ["record", "dino-stats", "--agent", dino_run, "--minutes", minutes, "--out", allocate_path()],
            partial(dinoherd.record, "dino-stats", allocate_path(), agent=dino_run, minutes=minutes),
        )
    for episode_count in (100_000, 1_000_000):
        run = copy_with_long_history(dino_run, episode_count)
        report_path = allocate_path(".html")
        yield Case(f"`status`, {episode_count:,} episodes", ["status", run], partial(dinoherd.status, run))
        yield Case(
            f"`report` with a clip, {episode_count:,} episodes",
            ["report", run, "--out", report_path],
            partial(dinoherd.report, [run], report_path),
        )
    onnx_path = allocate_path(".onnx")
    yield Case(
        "`export`, the Nature CNN",
        ["export", atari_run, "--out", onnx_path],
        partial(dinoherd.export, atari_run, onnx_path),
    )


def main() -> None:
    print("| seconds | command line | Python, with torch loaded |\n|---|---:|---:|")
    with temporary_directory() as directory:
        for case in generate_cases(directory):
            command = [sys.executable, "-m", "dinoherd", *map(str, case.cli_arguments)]
            cli_seconds = timeit.timeit(partial(subprocess.run, command, check=True, capture_output=True), number=1)
            api_seconds = timeit.timeit(case.api_call, number=1)
            print(f"| {case.description} | {cli_seconds:.2f} | {api_seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
