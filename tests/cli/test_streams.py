"""Commands whose reader is gone: a closed pipe, a closed terminal, or a closed descriptor."""

import json
import os
import pty
import shutil
import subprocess
from contextlib import closing

import pytest

from dinoherd.runs.directory import CHECKPOINT, RunDirectory
from tests.helpers import DINOHERD, ROOT, SMALL, to_cli_overrides


@pytest.fixture(autouse=True)
def use_buffered_streams(monkeypatch):
    """Unbuffered streams would leave nothing for the flush at exit to fail on."""
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def run_with_closed_pipe(*arguments):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as pipe:
        command = [*DINOHERD, *map(str, arguments)]
        return subprocess.run(command, cwd=ROOT, stdout=pipe, stderr=subprocess.PIPE, timeout=120, check=False)


def make_train_arguments(run_path):
    return ["train", "cartpole", *to_cli_overrides(SMALL), "--inline", "--minutes", "0.03", "--out", str(run_path)]


def assert_finished(run_path):
    assert json.loads((run_path / "summary.json").read_text())["state"] == "finished"
    assert (run_path / CHECKPOINT).exists()


@pytest.mark.parametrize("arguments", ["presets", "--help", "status {run} --json", "status {run} --watch"])
def test_a_command_exits_quietly_on_a_closed_pipe(arguments, cartpole_run, tmp_path):
    run_path = shutil.copytree(cartpole_run.path, tmp_path / "run")
    with closing(RunDirectory(run_path, print)):  # its lock makes the run live
        result = run_with_closed_pipe(*arguments.format(run=run_path).split())
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.slow
def test_training_finishes_on_a_closed_pipe(tmp_path):
    result = run_with_closed_pipe(*make_train_arguments(tmp_path))
    assert (result.returncode, result.stderr) == (0, b"")
    assert_finished(tmp_path)


@pytest.mark.slow
def test_training_finishes_after_its_terminal_closes_under_the_progress_bar(tmp_path):
    """The terminal is not the controlling one, so writes fail with EIO and no SIGHUP arrives, as after `disown`."""
    primary, secondary = pty.openpty()
    command = [*DINOHERD, *make_train_arguments(tmp_path)]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=secondary, stderr=secondary) as driver:
        os.close(secondary)
        with os.fdopen(primary, "rb", buffering=0) as terminal:
            output = b""
            while b"starting" not in output:
                output += terminal.read(4096)
        assert driver.wait(120) == 0
    assert_finished(tmp_path)


def test_the_exit_code_survives_closed_descriptors(cartpole_run):
    for run_path, expected_code in ((cartpole_run.path, 0), (cartpole_run.path / "none", 2)):
        command = ["sh", "-c", 'exec "$@" >&- 2>&-', "sh", *DINOHERD, "status", run_path, "--watch"]
        assert subprocess.run(command, cwd=ROOT, check=False).returncode == expected_code
