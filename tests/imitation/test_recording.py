"""Recording humans and agents."""

import shutil
from contextlib import closing

import numpy as np
import pytest

import dinoherd
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.imitation.dataset import ImitationDataset
from dinoherd.imitation.recorder import Recorder
from dinoherd.replay.recording import RecordingSession, open_recording, start_recording_session
from dinoherd.specs import StepType
from tests.browser import open_match_page
from tests.helpers import COUNTING, ROOT, make_settings

JUMP = 1
DUCK = 2


def record_counting_env(path, step_count, seed, *, flush=True):
    """Returns the observation and action of each step. `flush=False` simulates a kill after the last step."""
    env_settings = make_settings(COUNTING, {"env.stack": 3}).env
    steps = []
    with (
        closing(VectorEnv(env_settings, [seed])) as env,
        start_recording_session(path, env.spec, env_settings, RecordingSession("agent")) as recording,
    ):
        recorder = Recorder(recording, save_interval_steps=50)
        while len(steps) < step_count:
            observation = env.observations[0]
            frame = env.frames[0]
            is_mid_episode = env.step_types[0] == StepType.MID
            action = len(steps) % 3
            reward = env.step(np.array([action]))[0]
            if is_mid_episode:
                recorder.add_step(frame, action, reward, env)
                steps.append((observation.tolist(), action))
        if flush:
            recorder.close()
        else:
            recorder._executor.shutdown()
    return steps


def read_steps(path):
    """Returns the observation and action of each recorded step."""
    recording = open_recording(path)
    trajectory, _ = recording.read_trajectory()
    dataset = ImitationDataset(trajectory, recording.spec)
    observations = dataset.get_observations(dataset.rows)
    return list(zip(observations.tolist(), dataset.actions[dataset.rows].tolist(), strict=True))


def get_step_counters(trajectory):
    """Returns the step counter that CountingEnv writes into each frame."""
    return trajectory.frames.view(np.int64)[:, 2]


def find_rising_edges(flags):
    """Returns each index at which `flags` changes from False to True."""
    return (np.flatnonzero(~flags[:-1] & flags[1:]) + 1).tolist()


@pytest.mark.parametrize("step_count", [1, 222, 223, 224, 225, 226, 700])
def test_steps_round_trip_and_a_second_session_is_appended(step_count, tmp_path):
    expected_steps = record_counting_env(tmp_path, step_count, seed=1) + record_counting_env(tmp_path, 30, seed=2)
    assert read_steps(tmp_path) == expected_steps
    trajectory, _ = open_recording(tmp_path).read_trajectory()
    has_action = trajectory.step_types == StepType.MID
    assert np.array_equal(trajectory.rewards[has_action], get_step_counters(trajectory)[has_action])


def test_kill_preserves_flushed_steps_and_a_corrupt_chunk_is_reported(tmp_path):
    steps = record_counting_env(tmp_path, 620, seed=1, flush=False)
    assert read_steps(tmp_path) == steps[:600]

    (tmp_path / "0-1.chunk").write_bytes(b"DHCK")
    with pytest.raises(dinoherd.BadInput, match=r"0-1\.chunk is corrupt"):
        read_steps(tmp_path)

    (tmp_path / "0-1.chunk").unlink()
    trajectory, _ = open_recording(tmp_path).read_trajectory()
    is_consecutive = np.diff(get_step_counters(trajectory)) == 1
    assert is_consecutive[trajectory.step_types[:-1] == StepType.MID].all(), "no transition spans the missing chunk"


def test_key_press_is_recorded_on_the_frame_before_its_effect(tmp_path):
    with open_match_page("record", "dino-stats", "--out", tmp_path / "demo") as (_, tab):
        tab.wait_for_phase("ready")
        tab.press_key("Enter")
        tab.wait_for_phase("playing")
        for key, start_frame in (("ArrowDown", 10), ("Space", 60), ("ArrowDown", 130)):
            tab.wait_for_frame(start_frame)
            tab.hold_key(key)
            tab.wait_for_frame(tab.get_frame_count() + 10)
            tab.release_key(key)
        tab.wait_for_phase("finished")
        tab.press_key("Enter")
        tab.wait_for_phase("playing")
        tab.wait_for_frame(9)
    recording = open_recording(tmp_path / "demo")
    trajectory, _ = recording.read_trajectory()
    features = trajectory.frames.view(np.float32)
    is_airborne = features[:, 1] > 0
    is_ducking = features[:, 3] > 0
    jump_rows = find_rising_edges(trajectory.actions == JUMP)
    duck_rows = find_rising_edges(trajectory.actions == DUCK)

    assert len(jump_rows) == 1
    assert len(duck_rows) == 2
    assert [row + 1 for row in jump_rows] == find_rising_edges(is_airborne)
    assert [row + 1 for row in duck_rows] == find_rising_edges(is_ducking)
    final_step_types = trajectory.step_types[trajectory.step_types != StepType.MID]
    assert final_step_types.tolist() == [StepType.TERMINATED, StepType.TRUNCATED]
    assert recording.sessions == [RecordingSession("person")]


def test_agent_recording_stores_the_player_and_rejects_other_games(breakout_run, tmp_path, assert_rejected):
    result = dinoherd.record("breakout", tmp_path, agent=breakout_run, minutes=0.5)
    assert result.steps == len(read_steps(tmp_path)) == 450
    assert result.scores
    assert open_recording(tmp_path).sessions == [RecordingSession("agent")]
    assert "plays Breakout" in assert_rejected("record", "pong", "--agent", breakout_run.path, "--out", tmp_path)
    assert "env.id=BreakoutNoFrameskip-v4" in assert_rejected("record", "pong", "--out", tmp_path)
    assert "no key bindings" in assert_rejected("record", "cartpole", "--out", tmp_path)


def test_format_1_recording_opens_and_can_be_appended_to(breakout_run, tmp_path):
    path = shutil.copytree(ROOT / "tests/fixtures/recording", tmp_path / "old")
    original_steps = read_steps(path)
    dinoherd.record("breakout", path, agent=breakout_run, minutes=0.01)
    assert len(original_steps) == 90
    assert read_steps(path)[:-9] == original_steps
