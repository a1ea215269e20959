"""Copies of a sweep or a benchmark: its results, and its scored runs without their replays."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from dinoherd.errors import BadInput
from dinoherd.runs.copies import list_files_to_copy, save_copy
from dinoherd.runs.directory import is_run_directory
from dinoherd.system.atomic_files import write_atomically
from dinoherd.system.locks import lock_directory

_STATE_FILES = ("sweep.json", "benchmark.json")
_OUTPUT_PATTERN = re.compile(r"results\.(csv|json)|report\.html|config(-[\w.=-]+)?\.toml")
_RUN_FILE_PATTERN = re.compile(r"(?P<run>runs/\w[\w.=-]*)/(?P<name>.+)")


class _Result(msgspec.Struct, frozen=True):
    run: str
    score: float | None = None


class _State(msgspec.Struct):
    """The part of `ExperimentState` that sweeps and benchmarks share."""

    results: list[_Result]


def list_run_or_experiment_files(directory: Path) -> list[str]:
    """Returns paths relative to `directory`."""
    state_name = find_state_file(directory)
    if state_name is None:
        return list_files_to_copy(directory)
    names = [path.name for path in directory.iterdir() if _OUTPUT_PATTERN.fullmatch(path.name)]
    for result in _decode_scored_results((directory / state_name).read_bytes(), directory):
        if is_run_directory(directory / result.run):
            names += [f"{result.run}/{name}" for name in list_files_to_copy(directory / result.run)]
    return [*names, state_name]


def save_run_or_experiment(output_directory: Path, names: Sequence[str], read_file: Callable[[str], bytes]) -> None:
    """`output_directory` may be an earlier copy, unless it has diverged since."""
    state_name = names[-1]
    if state_name not in _STATE_FILES:
        save_copy(output_directory, names, read_file)
        return
    kind = state_name.removesuffix(".json")
    state_data = read_file(state_name)
    state_path = output_directory / state_name
    with lock_directory(output_directory, state_name, kind):
        if state_path.exists():
            earlier_results = _decode_scored_results(state_path.read_bytes(), output_directory)
            if not earlier_results <= _decode_scored_results(state_data, output_directory):
                raise BadInput(f"{output_directory} contains results of another {kind}: choose another --out")
        write_atomically(state_path, state_data)  # first, so that an interrupted copy can be repeated

        names_by_run = defaultdict(list)
        for name in names:
            if match := _RUN_FILE_PATTERN.fullmatch(name):
                names_by_run[match["run"]].append(match["name"])
            elif _OUTPUT_PATTERN.fullmatch(name):
                write_atomically(output_directory / name, read_file(name))
        for run, run_file_names in names_by_run.items():
            if not is_run_directory(output_directory / run):  # a scored run no longer changes
                _save_run(output_directory, run, run_file_names, read_file)


def find_state_file(directory: Path) -> str | None:
    """Returns None if `directory` is not that of a sweep or a benchmark."""
    return next((name for name in _STATE_FILES if (directory / name).is_file()), None)


def _save_run(output_directory: Path, run: str, names: list[str], read_file: Callable[[str], bytes]) -> None:
    save_copy(output_directory / run, names, lambda name: read_file(f"{run}/{name}"))


def _decode_scored_results(data: bytes, directory: Path) -> set[_Result]:
    try:
        state = msgspec.json.decode(data.decode("utf-8-sig", "replace"), type=_State)
    except msgspec.DecodeError as error:
        raise BadInput(f"the state file for {directory} is corrupt ({error}): fix it, or copy it again") from None
    return {result for result in state.results if result.score is not None}
