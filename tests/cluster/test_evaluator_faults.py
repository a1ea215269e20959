"""A faulty env in the evaluator of a run on Ray."""

import pytest

import dinoherd
from tests.faults import (
    FREQUENT_EVALUATIONS,
    make_faulty_overrides,
    read_eval_scores,
    read_saved_counters,
    request_fault,
)
from tests.faulty_envs import EPISODE_LENGTH
from tests.helpers import to_cli_overrides
from tests.live import LiveRun, wait_until


def build_train_command(directory, settings):
    overrides = make_faulty_overrides(directory, evaluator_only=True) | FREQUENT_EVALUATIONS | settings
    return ["train", "gym", *to_cli_overrides(overrides), "--minutes", 9, "--out", directory / "run"]


@pytest.mark.soak
def test_evaluator_is_restarted_after_exception_and_hang_and_nan_fails_the_run(tmp_path):
    path = tmp_path / "run"
    request_fault(tmp_path, "raise")
    with LiveRun(path, *build_train_command(tmp_path, {"hang_seconds": 5})) as run:
        wait_until(lambda: run.log_contains("Restarting the evaluator, which raised ConnectionError"))
        request_fault(tmp_path, "hang")
        wait_until(lambda: run.log_contains("Restarting the evaluator, which timed out"))
        wait_until(lambda: read_eval_scores(path))
        request_fault(tmp_path, "nan")
        assert run.driver.wait(60) == 1
    assert "a reward that is NaN" in run.read_log().splitlines()[-1]
    assert run.summary["best_score"] == EPISODE_LENGTH
    assert read_saved_counters(path).updates >= run.summary["updates"] > 0
    assert (tmp_path / "opened").read_text().split().count(str(run.driver.pid)) == 3  # for validation and the spec


@pytest.mark.soak
def test_stop_does_not_wait_for_a_hung_evaluator(tmp_path):
    fault_path = request_fault(tmp_path, "hang")
    with LiveRun(tmp_path / "run", *build_train_command(tmp_path, {"hang_seconds": 10_000})) as run:
        wait_until(lambda: not fault_path.exists())
        wait_until(lambda: run.log_contains("0:10"))
        assert dinoherd.stop(run.path)
        assert run.driver.wait(60) == 0
    assert run.summary["best_score"] == EPISODE_LENGTH


@pytest.mark.soak
def test_workers_may_open_many_envs_for_longer_than_the_startup_timeout(tmp_path):
    settings = {"hang_seconds": 5, "actors.games": 256, "eval.episodes": 20, "env.kwargs.open_seconds": 0.3}
    with LiveRun(tmp_path / "run", *build_train_command(tmp_path, settings)) as run:
        wait_until(lambda: run.log_contains("eval 10"), 240)
    assert "Restarting" not in run.read_log()
