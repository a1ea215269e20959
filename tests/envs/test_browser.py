"""Tests in a real Chromium: Dino in lockstep and in real time, and custom pages."""

import functools
import http.server
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from subprocess import PIPE

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import dinoherd
from dinoherd.actors.actor import Actor
from dinoherd.envs import vector_env
from dinoherd.envs.backend import EnvCrashError
from dinoherd.envs.browser import binaries, chromium
from dinoherd.envs.browser.backend import BrowserBackend, RealTimeBackend
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.replay.transport.store import FlowControl, MemoryStore
from dinoherd.specs import StepType
from tests.browser import Tab
from tests.helpers import CATCH, ROOT, SMALL, find_live_processes, get_descendants, make_settings, to_cli_overrides
from tests.live import signal_processes

NOOP, JUMP, DUCK = range(3)

# Indices into Dino's statistics.
SPEED = 0
HEIGHT = 1
DUCKING = 3
OBSTACLE_Y = 7

DINOSAUR_COLUMNS = slice(14)  # the columns of a frame that contain the dinosaur


@pytest.fixture
def make_envs():
    """Returns a function that creates envs, which are closed after the test."""
    with ExitStack() as stack:

        def make(preset, seeds, mode="evaluate", **env_settings):
            settings = make_settings({f"env.{name}": value for name, value in env_settings.items()}, preset=preset)
            return stack.enter_context(closing(VectorEnv(settings.env, seeds, mode)))

        yield make


def collect_trajectory(env_settings, seeds, actions):
    """Returns the per-step arrays of the last env, by name. `actions` is [steps, at least len(seeds)]."""
    trajectory = defaultdict(list)
    with closing(VectorEnv(env_settings, seeds)) as envs:
        for step_actions in actions:
            rewards = envs.step(step_actions[-len(seeds) :])
            trajectory["rewards"].append(rewards[-1])
            trajectory["frames"].append(envs.frames[-1].copy())
            trajectory["step_types"].append(envs.step_types[-1])
            trajectory["scores"].append(envs.scores[-1])
    return {name: np.array(values) for name, values in trajectory.items()}


def repeat_action(envs, action, step_count):
    """Returns the [steps, ...] frames of the only env."""
    frames = []
    for _ in range(step_count):
        envs.step(np.array([action]))
        frames.append(envs.frames[0].copy())
    return np.array(frames)


def finish_episode(envs):
    """Applies NOOP until the only env's episode ends, and returns the rewards."""
    rewards = []
    while envs.step_types[0] == StepType.MID:
        rewards.append(envs.step(np.array([NOOP]))[0])
    return rewards


@pytest.mark.parametrize(("preset", "overrides"), [("dino", {"env.height": 84, "env.width": 84}), ("page", CATCH)])
def test_lockstep_trajectory_depends_only_on_seed_and_actions(preset, overrides, monkeypatch):
    env_settings = make_settings(overrides, preset=preset).env
    actions = np.random.default_rng(0).integers(3, size=(300, 32))
    expected = collect_trajectory(env_settings, [31], actions)
    assert np.count_nonzero(expected["step_types"] != StepType.MID) >= 2
    assert expected["scores"].max() > 0
    assert len(np.unique(expected["frames"], axis=0)) > 100

    other_seed = collect_trajectory(env_settings, [30], actions)
    assert not np.array_equal(other_seed["frames"], expected["frames"])

    in_batch = collect_trajectory(env_settings, range(32), actions)
    np.testing.assert_equal(in_batch, expected)

    monkeypatch.setattr(
        vector_env, "_create_backend", lambda *_: BrowserBackend(env_settings, "train", draw_every_frame=True)
    )
    with_every_frame_drawn = collect_trajectory(env_settings, [31], actions)
    np.testing.assert_equal(with_every_frame_drawn, expected)


def test_keys_stay_down_between_steps(make_envs):
    envs = make_envs("dino-stats", [1])
    assert envs.spec.actions == ("noop", "jump", "duck")
    assert repeat_action(envs, DUCK, 2)[:, DUCKING].all()
    max_height = {}
    airborne_steps = {}
    for action_after_jump in (JUMP, NOOP, DUCK):
        envs.reset([1])
        heights = np.concatenate([repeat_action(envs, JUMP, 1), repeat_action(envs, action_after_jump, 7)])[:, HEIGHT]
        max_height[action_after_jump] = heights.max()
        airborne_steps[action_after_jump] = np.count_nonzero(heights)
    assert max_height[JUMP] >= max_height[NOOP] > max_height[DUCK]
    assert airborne_steps[NOOP] > 2 * airborne_steps[DUCK]


@pytest.mark.parametrize(("mode", "expected_metrics"), [("evaluate", {"fast_falls": 1}), ("train", {})])
def test_only_evaluation_collects_episode_metrics(make_envs, mode, expected_metrics):
    envs = make_envs("dino-stats", [1], mode)
    repeat_action(envs, JUMP, 1)
    repeat_action(envs, DUCK, 2)
    assert envs.get_episode(0, 0).metrics == expected_metrics


def test_step_and_crash_rewards_without_ducking_or_acceleration(make_envs):
    envs = make_envs("dino-stats", [1], duck=False, acceleration=False, reward_step=0.5, reward_crash=-3)
    *step_rewards, crash_reward = finish_episode(envs)
    assert envs.step_types[0] == StepType.TERMINATED
    assert set(step_rewards) == {0.5}
    assert crash_reward == -3
    assert envs.spec.actions == ("noop", "jump")
    assert envs.frames[0, SPEED] == pytest.approx(6 / 13)
    assert 35 < envs.scores[0] < 50


def test_key_reward_and_truncation_at_max_score(make_envs):
    envs = make_envs("dino-stats", [1], max_score=20, reward_step=1, reward_key=-0.25)
    assert [envs.step(np.array([action]))[0] for action in (NOOP, JUMP, DUCK)] == [1, 0.75, 0.75]
    finish_episode(envs)
    assert envs.step_types[0] == StepType.TRUNCATED
    assert envs.scores[0] == 20
    assert repeat_action(envs, NOOP, 3)[-1, SPEED] > 6 / 13
    assert envs.scores[0] < 3


def test_only_training_starts_at_random_speeds_which_include_birds(make_envs):
    assert make_envs("dino-stats", range(16), "evaluate").frames[:, SPEED].max() < 6.1 / 13
    envs = make_envs("dino-stats", range(64), "train", random_speed=1)
    assert np.ptp(envs.frames[:, SPEED]) > 5 / 13
    obstacle_ys = set()
    for _ in range(60):
        envs.step(np.full(64, NOOP))
        obstacle_ys.update((100 * envs.frames[:, OBSTACLE_Y]).round().tolist())
    assert obstacle_ys == {0, 50, 75, 90, 100, 105}  # no obstacle, birds at three heights, and two kinds of cactus


def test_real_time_accepts_key_events_and_matches_lockstep_frames(make_envs):
    def measure_top_rows(envs):
        """Returns the dinosaur's top row after each action, and finishes the episode."""
        repeat_action(envs, NOOP, 22)  # skips the intro animation
        top_rows = {}
        for action in (NOOP, DUCK, JUMP):
            dinosaur = repeat_action(envs, action, 3)[-1, :, DINOSAUR_COLUMNS]
            top_rows[action] = np.flatnonzero(dinosaur.any(axis=1))[0]
        finish_episode(envs)
        return top_rows

    real_time_envs = make_envs("dino", [1], "real-time")
    real_time_rows = measure_top_rows(real_time_envs)
    lockstep_rows = measure_top_rows(make_envs("dino", [1]))
    assert real_time_rows[JUMP] < real_time_rows[NOOP] < real_time_rows[DUCK]
    assert real_time_rows[NOOP] == lockstep_rows[NOOP]
    assert real_time_rows[DUCK] == lockstep_rows[DUCK]
    assert real_time_envs.step_types[0] == StepType.TERMINATED


def test_visible_game_gets_60_frames_per_second_on_a_faster_screen(monkeypatch):
    def start_headless_browser(browser_path, url, visible):
        browser = chromium.Chromium(browser_path, url, visible=False)
        browser.add_startup_script(Path(__file__).with_name("fake_screen.js").read_text())
        return browser

    monkeypatch.setattr("dinoherd.envs.browser.page.Chromium", start_headless_browser)
    with closing(RealTimeBackend(make_settings(CATCH, preset="page").env, "watch")) as backend:
        for refresh_rate, expected_count in [(30, 300), (60, 600), (75, 600), (120, 600), (144, 600), (240, 600)]:
            backend.page.browser.load()
            counts = backend.page.browser.evaluate(f"countFrames({refresh_rate})")
            assert counts == pytest.approx([expected_count, expected_count, 0], abs=1)
            assert counts[2] == 0


def patch_dino_adapter(monkeypatch, original, replacement):
    code = (ROOT / "dinoherd/envs/browser/dino.js").read_text()
    assert code.count(original) == 1
    monkeypatch.setattr("dinoherd.envs.browser.page.read_text", lambda _: code.replace(original, replacement))


def test_crop_compensates_for_the_intro_distance(monkeypatch):
    dinosaurs = []
    for intro_distance in (24, 15):
        patch_dino_adapter(monkeypatch, "xInitialPos = INTRO_DISTANCE", f"xInitialPos = {intro_distance}")
        with closing(BrowserBackend(make_settings(preset="dino").env, "evaluate")) as backend:
            dinosaurs.append(backend.reset([0])[0, :, DINOSAUR_COLUMNS])
    assert dinosaurs[0].any()
    assert np.array_equal(*dinosaurs)


def test_incompatible_dino_error_names_the_missing_member(make_envs, monkeypatch):
    patch_dino_adapter(
        monkeypatch, "spawn(page, options) {", "spawn(page, options) { delete Runner.prototype.setSpeed;"
    )
    with pytest.raises(dinoherd.BadInput, match=r"Dino has changed \(no setSpeed\)"):
        make_envs("dino", [0])


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_actor_restarts_a_killed_or_hung_browser(signal_number, monkeypatch):
    monkeypatch.setattr(chromium, "RESPONSE_TIMEOUT_SECONDS", 4)
    store = MemoryStore()
    store.set_flow_control(FlowControl(10**9, 0))
    actor = Actor(make_settings(SMALL, preset="dino-stats"), 0, 0, store, None)
    actor.step()
    renderers = [process for process, command in get_descendants(os.getpid()).items() if "--type=renderer" in command]
    assert renderers
    for process in renderers:
        os.kill(process.pid, signal_number)
    for _ in range(30):
        actor.step()
    assert len(store.read(9, wait=False)) == 3
    assert find_live_processes(renderers) == []
    actor.close()


@pytest.mark.parametrize(
    ("env_settings", "expected_bounds"), [({}, (0, 255)), ({"observe": "statistics", "duck": False}, (-10, 10))]
)
def test_dino_passes_the_gymnasium_env_checker(env_settings, expected_bounds):
    with gymnasium.make("dinoherd/Dino-v0", **env_settings) as env:
        check_env(env.unwrapped, skip_close_check=True)
        assert (env.observation_space.low.min(), env.observation_space.high.max()) == expected_bounds


def test_gymnasium_vector_dino_resets_on_the_next_step():
    actions = np.full(3, NOOP)
    with closing(gymnasium.make_vec("dinoherd/Dino-v0", 3)) as envs:
        assert envs.reset(seed=1)[0] in envs.observation_space
        terminated = np.zeros(3, bool)
        while not terminated.any():
            _, rewards, terminated, _, info = envs.step(actions)
        assert (rewards[terminated] == -1).all()
        assert (info["score"][terminated] > 30).all()

        _, rewards, next_terminated, _, info = envs.step(actions)
        assert not rewards[terminated].any()
        assert not next_terminated[terminated].any()
        assert not info["score"][terminated].any()


def test_example_game_is_learned_and_must_be_explicitly_trusted(tmp_path, assert_rejected):
    run = dinoherd.train("page", CATCH | {"env.max_score": 20}, out=tmp_path, steps=25_000, inline=True)
    assert dinoherd.evaluate(run, CATCH, episodes=10).mean > 10  # a random policy scores less than 1
    assert dinoherd.evaluate(run, CATCH | {"env.max_score": 3}, episodes=1, real_time=True).mean >= 1
    assert " ".join(to_cli_overrides(CATCH)) in assert_rejected("eval", run.path)


def test_http_page_with_timers_runs_on_the_virtual_clock(make_envs, tmp_path):
    (tmp_path / "index.html").write_text(
        "<canvas></canvas><script>ticks = 0; setInterval(() => ticks++, 10); startTime = new Date(); alert(1)</script>"
    )
    adapter_path = tmp_path / "adapter.js"
    adapter_path.write_text(
        """dinoherd.adapt({
          actions: { noop: null },
          attach: (page) => ({
            canvas: page.document.querySelector("canvas"),
            score: () => page.ticks,
            over: () => false,
            restart() {},
            statistics: () => [page.Date.now() - page.startTime],
          }),
        });"""
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/#level-1"
            envs = make_envs("page", [1], page=url, adapter=str(adapter_path), observe="statistics", jitter=0)
            envs.reset([1])
            assert repeat_action(envs, NOOP, 15)[-1, 0] == 1016  # milliseconds, in 61 frames
            assert envs.scores[0] == 101
            assert envs.get_episode(0, 0).metrics == {}
            assert (envs.spec.frame_field.lower, envs.spec.frame_field.upper) == (-np.inf, np.inf)
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("original", "replacement", "expected_message"),
    [
        ("redraws: true,", "redraws: true true,", "line 4: SyntaxError"),
        ("catchGame.state.caught", "missing.caught", "line 7: TypeError"),
        ("restart:", "reboot:", "no restart()"),
        ('"ArrowLeft"', '"Left"', "unknown key Left"),
        ("page.catchGame.state.caught", "'3'", "not a finite number"),
        ("dinoherd.adapt", "void", "dinoherd.adapt"),
    ],
)
def test_adapter_error_names_the_file_and_the_cause(original, replacement, expected_message, tmp_path, assert_rejected):
    adapter_path = tmp_path / "invalid.js"
    adapter_path.write_text((ROOT / CATCH["env.adapter"]).read_text().replace(original, replacement))
    overrides = to_cli_overrides(CATCH | {"env.adapter": adapter_path})
    message = assert_rejected("train", "page", *overrides, "--out", tmp_path / "run")
    assert adapter_path.name in message
    assert expected_message in message


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_start_error_quotes_the_output_of_a_browser_with_a_relative_path(tmp_path, monkeypatch):
    write_script(tmp_path / "chrome", "echo libnss3.so is missing >&2; exit 127")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dinoherd.BadInput, match=r"chrome failed to start \(libnss3.so is missing\).*env.browser"):
        chromium.Chromium(binaries.find_browser("./chrome"), chromium.DINO_URL, visible=False)


def test_large_messages_are_intact_and_an_exited_browser_is_detected_without_a_timeout():
    text = "\0é🦖" * 200_000  # larger than the socket's buffer, and contains the message terminator
    with closing(Tab(chromium.DINO_URL)) as tab:
        assert tab.evaluate(json.dumps(text)) == text
        with pytest.raises(EnvCrashError, match=r"exited|closed"):
            tab.call("Browser.close")  # the browser may exit before it responds
            tab.evaluate("new Promise(() => {})")


def test_suspended_browser_and_its_profile_are_removed_when_the_owner_is_killed():
    """A running browser exits by itself when its pipe closes, so only a suspended one depends on the watchdog."""
    code = "from tests.browser import Tab; tab = Tab('chrome://dino'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdin=PIPE, stdout=PIPE) as owner:
        owner.stdout.readline()
        command_lines = get_descendants(owner.pid)
        profile = Path(re.search(r"--user-data-dir=(\S+)", " ".join(command_lines.values()))[1])
        assert profile.exists()
        browser_processes = [process for process, command in command_lines.items() if "--user-data-dir" in command]
        signal_processes(browser_processes, signal.SIGSTOP)
        owner.kill()
    assert find_live_processes(command_lines) == []
    assert not profile.parent.exists()


def test_snap_is_skipped_and_the_error_has_an_install_hint(tmp_path, monkeypatch):
    write_script(tmp_path / "chromium", "exec /snap/bin/chromium")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(binaries, "_BROWSER_CANDIDATES", ["chromium"])
    with pytest.raises(dinoherd.BadInput, match="make setup"):
        binaries.find_browser()
