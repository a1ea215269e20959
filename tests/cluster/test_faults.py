"""Fault injection into real runs. `pytest --soak -s tests/cluster/test_faults.py` runs the long version."""

import itertools
import os
import random
import signal
import time
from collections import defaultdict
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import dinoherd
from dinoherd.cluster.local_redis import LocalRedis
from dinoherd.configs import loading
from dinoherd.envs.vector_env import get_env_spec
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.replay.transport.redis_store import RedisReader, StreamConfig
from dinoherd.specs import StepType
from tests.faults import read_eval_scores, read_saved_counters
from tests.helpers import COUNTING, SMALL, find_live_processes, read_csv_rows, run_cli, to_cli_overrides
from tests.live import LiveRun, signal_processes, wait_until

SHORT_TIMEOUTS = {"hang_seconds": 6, "checkpoint_seconds": 5}
PROCESS_PATTERNS = {
    "actor": "^ray::ActorWorker",
    "learner": "^ray::LearnerWorker",
    "evaluator": "^ray::EvaluatorWorker",
    "redis": r"^\S*redis-server",
}
BROWSER_PROCESS_PATTERNS = ["--type=renderer", "^(?!.*--type).*--user-data-dir"]  # renderers, and the main process
CHUNK_MAGIC = b"DHCK"


def select_target_processes(run, target, rng):
    if target == "redis":
        return run.find_processes(PROCESS_PATTERNS["redis"])  # including any child that is rewriting the AOF
    if target == "browser":
        actor = rng.choice(run.find_processes(PROCESS_PATTERNS["actor"]))
        return run.find_processes(rng.choice(BROWSER_PROCESS_PATTERNS), ancestor_pid=actor.pid)
    # Training starts before the evaluator does.
    return [rng.choice(wait_until(lambda: run.find_processes(PROCESS_PATTERNS[target])))]


def truncate_redis_aof(run, rng):
    """Simulates a power failure. Returns an upper bound on the number of chunks removed."""
    aof_path = max(run.path.glob("replay/appendonlydir/*.incr.aof"), key=lambda path: path.stat().st_mtime_ns)
    new_size = max(0, aof_path.stat().st_size - rng.randrange(1, 6000))
    with aof_path.open("r+b") as file:
        file.seek(new_size)
        max_removed_chunks = file.read().count(CHUNK_MAGIC) + 1
        file.truncate(new_size)
        file.truncate(new_size + rng.choice([0, 500]))  # a power failure can leave trailing zeros
    return max_removed_chunks


def inject_fault(run, target, fault, rng):
    """Returns the processes that must exit, and an upper bound on the number of chunks removed."""
    processes = select_target_processes(run, target, rng)
    assert processes
    max_removed_chunks = 0
    if fault == "truncate":
        signal_processes(processes, signal.SIGSTOP)
        max_removed_chunks = truncate_redis_aof(run, rng)
    signal_processes(processes, signal.SIGSTOP if fault == "freeze" else signal.SIGKILL)
    return processes, max_removed_chunks


def generate_faults(targets, rng):
    """Yields (target, fault) pairs without end. Each round has every pair once, in random order."""
    faults = [*itertools.product(targets, ["kill", "freeze"]), ("redis", "truncate")]
    while True:
        yield from rng.sample(faults, len(faults))


def has_recovered(run, baseline, min_writer_count):
    """Returns whether chunks and weights have flowed since the `baseline` stream state."""
    state = run.read_stream_state()
    return (
        state is not None
        and state.write_limit > baseline.write_limit + 6
        and state.weights_version > baseline.weights_version
        and state.writer_count >= min_writer_count
    )


def has_more_eval_scores(run, previous_count):
    return len(read_eval_scores(run.path)) > previous_count


def run_fault_sequence(run, targets, fault_count):
    """Waits for recovery after each fault, then stops the run. Returns an upper bound on the chunks removed."""
    rng = random.Random(fault_count)
    total_removed_chunks = 0
    recovery_seconds = defaultdict(list)
    wait_until(lambda: run.log_contains("steps/s"))
    for target, fault in itertools.islice(generate_faults(targets, rng), fault_count):
        time.sleep(rng.uniform(1, 3))
        min_writer_count = wait_until(run.read_stream_state).writer_count
        if target == "actor":
            min_writer_count += 1  # its replacement is a new writer
        processes, max_removed_chunks = inject_fault(run, target, fault, rng)
        total_removed_chunks += max_removed_chunks
        fault_time = time.monotonic()
        # The evaluator may be frozen while it starts or opens its envs, when the 60 s startup timeout applies.
        assert find_live_processes(processes, 90 if target == "evaluator" else 30) == []
        baseline = wait_until(run.read_stream_state)
        wait_until(partial(has_recovered, run, baseline, min_writer_count))
        if target == "evaluator":  # a restart is complete once the run has a new evaluation
            wait_until(partial(has_more_eval_scores, run, len(read_eval_scores(run.path))))
        recovery_seconds[target, fault].append(time.monotonic() - fault_time)
    for (target, fault), seconds in sorted(recovery_seconds.items()):
        print(f"{target} {fault} x{len(seconds)}: median recovery {np.median(seconds):.1f} s, max {max(seconds):.1f} s")
    assert dinoherd.stop(run.path)
    assert run.driver.wait(60) == 0
    return total_removed_chunks


def read_stored_chunks(run, layout, log_path):
    with closing(LocalRedis(run.path / "replay", log_path)) as server:
        reader = RedisReader(StreamConfig(server.url, run.summary["run_id"], 0), 0)
        wait_until(lambda: not reader._client.info()["loading"])
        return [layout.unpack(data) for _, data in reader.read(10**6, wait=False)]


def compute_row_index(seed, episode, frame):
    """Returns the position of a CountingEnv observation among all rows that its env has produced."""
    cycle_count, episode_in_cycle = divmod(episode, 13)  # every 13 episodes have 104 rows
    rows_in_cycle = sum(2 + (seed + 7 * earlier_episode) % 13 for earlier_episode in range(episode_in_cycle))
    return 104 * cycle_count + rows_in_cycle + frame - 1


def test_faults_do_not_lose_duplicate_or_corrupt_experience(tmp_path, soak):
    settings = {
        "model.encoder": "tests.fake_envs:ValidatingEncoder",
        "env.stack": 3,
        "actors.count": 2,
        "replay.capacity": 3_000_000,
        "eval.every": 2000,
    }
    targets = ["actor", "learner", "redis", "evaluator"] if soak else ["actor", "learner", "redis"]
    settings = COUNTING | SHORT_TIMEOUTS | settings
    del settings["model.hidden"]  # it has no effect on a custom encoder
    overrides = to_cli_overrides(settings)
    path = tmp_path / "run"
    with LiveRun(path, "train", "gym", *overrides, "--minutes", 60, "--out", path) as run:
        max_removed_chunks = run_fault_sequence(run, targets, fault_count=50 if soak else 5)
    # test_worker_supervisor.py pins this wording of the restart event.
    assert "raised" not in run.read_log(), "ValidatingEncoder received a corrupt sample"
    summary = run.summary
    assert summary["learner_samples"] / (summary["env_steps"] - summary["warmup_steps"]) == pytest.approx(8, rel=0.02)

    config = loading.resolve_settings(*loading.read_config(str(path / "config.toml")))
    layout = ChunkLayout.from_settings(get_env_spec(config.env), config)
    chunks = read_stored_chunks(run, layout, tmp_path / "redis.log")
    chunk_indices_by_seed = defaultdict(list)
    for chunk in chunks:
        frames = chunk.frames.view(np.int64)[:, layout.step_rows]
        has_action = chunk.step_types[:, layout.step_rows] == StepType.MID
        assert np.array_equal(chunk.rewards[:, layout.step_rows][has_action], frames[has_action][:, 2])
        seed, episode, frame, _ = frames[0, 0].tolist()
        chunk_indices_by_seed[seed].append(compute_row_index(seed, episode, frame) / layout.steps)
    for indices in chunk_indices_by_seed.values():
        assert indices == sorted(set(indices)), "a chunk is stored twice"
    # An actor continues only after its chunk is acknowledged, so a gap in its indices is a lost acknowledged chunk.
    missing_count = sum(indices[-1] + 1 - len(indices) for indices in chunk_indices_by_seed.values())
    print(f"{len(chunks)} chunks stored, {missing_count:.0f} missing, at most {max_removed_chunks} truncated")
    assert missing_count <= max_removed_chunks


@pytest.mark.soak
def test_dino_is_learned_despite_faults(tmp_path):
    path = tmp_path / "run"
    # Without a lower cap, each evaluation of a perfect policy takes 8,000 steps, which delays every evaluator fault.
    evaluation = {"eval.every": 20_000, "eval.share": 1, "eval.episodes": 4, "env.max_score": 2000}
    overrides = to_cli_overrides(SHORT_TIMEOUTS | evaluation)
    with LiveRun(path, "train", "dino-stats", *overrides, "--minutes", 60, "--out", path) as run:
        run_fault_sequence(run, ["actor", "browser", "learner", "redis", "evaluator"], fault_count=50)
    median_score = dinoherd.evaluate(path).median
    print("median", median_score)
    assert median_score >= 1000


def test_killed_run_resumes_from_last_checkpoint(tmp_path, soak):
    path = tmp_path / "run"
    checkpoint_path = path / "checkpoints/learner.safetensors"
    train_command = ["train", "cartpole", *to_cli_overrides(SHORT_TIMEOUTS), "--minutes", 60, "--out", path, "--resume"]
    rng = random.Random(1)
    lost_seconds = []
    episode_count = 0
    for attempt in range(20 if soak else 2):
        command = train_command if attempt % 2 == 0 else ["resume", path]
        with LiveRun(path, *command, prefix=["setsid"]) as run:
            if attempt % 5 == 4:  # kill it during startup
                time.sleep(rng.uniform(0, 5))
            else:
                wait_until(lambda: run.log_contains("steps/s") and checkpoint_path.exists())
                if attempt > 0:
                    wait_until(lambda: run.log_contains("steps from the replay"))
                time.sleep(rng.uniform(0, 10 if soak else 1))
            assert run.driver.poll() is None
            if attempt % 4 == 0:  # only the driver; the next attempt starts before its orphans have exited
                run.driver.kill()
                run.driver.wait()
            elif attempt % 4 == 1:  # like a scheduler: SIGTERM to every process, then SIGKILL
                run.kill_all(grace_seconds=1)
            elif attempt % 4 == 2 and run.log_contains("steps/s"):  # like a closed terminal, which must lose nothing
                os.killpg(run.driver.pid, signal.SIGHUP)
                assert run.driver.wait(30) == 0
                assert read_saved_counters(path).updates == run.summary["updates"]

        # Episodes are written twice a second, each with the learner's step count at that time.
        episodes = read_csv_rows(path / "episodes.csv")
        saved_steps = read_saved_counters(path).env_steps
        new_episodes = episodes[episode_count:]
        unsaved_times = [float(row["seconds"]) for row in new_episodes if int(row["env_steps"]) > saved_steps]
        lost_seconds.append(max(unsaved_times, default=0) - min(unsaved_times, default=0))
        episode_count = len(episodes)
    print(f"{len(lost_seconds)} kills lost at most {max(lost_seconds):.1f} s")
    assert max(lost_seconds) <= SHORT_TIMEOUTS["checkpoint_seconds"]
    resumed_run = dinoherd.resume(path, steps=500)
    assert resumed_run.summary.state == "finished"
    assert resumed_run.summary.env_steps >= saved_steps + 500


@pytest.mark.soak
@pytest.mark.parametrize(("failure_mode", "expected_cause"), [("raise", "ZeroDivisionError"), ("exit", "died")])
def test_repeated_failure_stops_run_with_cause_and_checkpoint(failure_mode, expected_cause, tmp_path):
    settings = SMALL | {"env.id": "tests.fake_envs:CrashingEnv-v0", "env.kwargs.failure_mode": failure_mode}
    result = run_cli("train", "gym", *to_cli_overrides(settings), "--out", tmp_path)
    assert result.returncode == 1
    (error_line,) = result.stderr.splitlines()
    assert "actor 0 keeps failing" in error_line
    assert expected_cause in error_line
    assert "Restarting actor 0" in (tmp_path / "logs/events.log").read_text()
    assert (tmp_path / "checkpoints/learner.safetensors").exists()
