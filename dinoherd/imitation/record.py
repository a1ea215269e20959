"""Records a human who plays in a web page, or a policy at full speed."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dinoherd.configs import loading
from dinoherd.configs.applicability import require_effective
from dinoherd.configs.atari_ids import parse_atari_id
from dinoherd.configs.conditions import CommandContext
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.loading import ConfigSource
from dinoherd.configs.saved import get_retained_settings, override_saved_config
from dinoherd.configs.settings import EnvSettings, Settings
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.errors import BadInput
from dinoherd.imitation.recorder import Recorder
from dinoherd.models.hardware import use_torch_threads
from dinoherd.playback.match import Match
from dinoherd.playback.players import HumanPlayer
from dinoherd.playback.server import serve_match
from dinoherd.playback.sessions import generate_seeds
from dinoherd.policies.file import read_policy
from dinoherd.policies.policy import Policy
from dinoherd.replay.recording import RecordingSession, find_recording, start_recording_session
from dinoherd.replay.trajectory import TRAJECTORY_CHUNK_STEPS
from dinoherd.runs.directory import resolve_policy_path
from dinoherd.specs import StepType
from dinoherd.training.signals import StopRequests, handle_stop_signals

_FRAMES_PER_SECOND = 60
_FRAMES_PER_MINUTE = 60 * _FRAMES_PER_SECOND


@dataclass(frozen=True)
class Recorded:
    steps: int
    minutes: float  # of game time
    scores: list[float]  # of the completed episodes


def resolve_game_settings(game: str, overrides: FlatConfig, output_directory: Path) -> EnvSettings:
    """Resolves `game` as `train` does, so that the recording suits `train`, or continues the one that exists."""
    preset, config = _read_game_config(game, overrides)
    recording = find_recording(output_directory)  # rejects an unusable directory before the env starts
    if recording:
        config = get_retained_settings(recording.env, preset, config) | config
    settings = _resolve_recordable_settings(preset, config)
    # A config file is written for `train`, so only `overrides` must have an effect here.
    require_effective(CommandContext("record", settings), overrides, preset=preset)
    return settings.env


def read_agent(path: Path, game: str, overrides: FlatConfig) -> Policy:
    """Returns the policy of `--agent`, which must play `game`."""
    env_settings = _resolve_recordable_settings(*_read_game_config(game, overrides)).env
    policy = read_policy(resolve_policy_path(path), overrides, for_playing=True, command="record --agent")
    policy_env = policy.settings.env
    if policy_env.game != env_settings.game:
        raise BadInput(f"--agent {path} plays {policy_env.id}, not {env_settings.id}: record {policy_env.id} instead")
    return policy


def _read_game_config(game: str, overrides: FlatConfig) -> ConfigSource:
    """`game` is a preset, a config file or an ALE id."""
    if parse_atari_id(game):
        return ConfigSource("atari-nature", {"env.id": game} | overrides)
    preset, config = loading.read_config(game)
    if loading.is_saved_config(game):
        return ConfigSource(preset, override_saved_config(config, overrides))
    return ConfigSource(preset, config | overrides)


def _resolve_recordable_settings(preset: str, config: FlatConfig) -> Settings:
    settings = loading.resolve_settings(preset, config)
    if settings.env.kind == "gym":
        raise BadInput(f"env.id={settings.env.id} has no key bindings; record Dino, an ALE game or a browser game")
    return settings


def record_human(
    env_settings: EnvSettings,
    output_directory: Path,
    minutes: float | None,
    seed: int | None,
    port: int,
    on_open: Callable[[str], None],
) -> Recorded:
    """Records for `minutes` of game time, or until Ctrl-C."""
    seeds = generate_seeds(seed)
    max_minutes = minutes or math.inf
    steps_per_second = max(1, _FRAMES_PER_SECOND // env_settings.frame_skip)
    session = RecordingSession("person")
    with (
        closing(HumanPlayer(env_settings, next(seeds))) as human,
        start_recording_session(output_directory, human.env.spec, env_settings, session) as recording,
        closing(Recorder(recording, save_interval_steps=steps_per_second)) as recorder,
    ):
        human.on_step = recorder.add_step
        match = Match(env_settings.name, seeds, human=human, on_stop=recorder.flush)
        serve_match(match, port, on_open, is_done=lambda: _get_minutes(recorder, env_settings) >= max_minutes)
    return Recorded(recorder.step_count, _get_minutes(recorder, env_settings), recorder.episode_scores)


def record_agent(policy: Policy, output_directory: Path, minutes: float) -> Recorded:
    """Records for `minutes` of game time, or until Ctrl-C. Each session of a recording uses a different seed."""
    env_settings = policy.settings.env
    existing_recording = find_recording(output_directory)
    session_index = len(existing_recording.sessions) if existing_recording else 0
    seeds = generate_env_seeds(policy.settings.seed, SeedSplit.RECORDING, 1, session_index)
    rng = np.random.default_rng(seeds)
    requests = StopRequests()
    with (
        use_torch_threads(1),
        handle_stop_signals(requests),
        closing(VectorEnv(env_settings, seeds, "evaluate")) as env,
    ):
        policy.require_env_spec(env.spec)
        with (
            start_recording_session(output_directory, env.spec, env_settings, RecordingSession("agent")) as recording,
            closing(Recorder(recording, save_interval_steps=TRAJECTORY_CHUNK_STEPS)) as recorder,
        ):
            while not requests.stop and _get_minutes(recorder, env_settings) < minutes:
                frame = env.frames[0]
                is_mid_episode = env.step_types[0] == StepType.MID  # otherwise this step only resets the env
                actions = policy.select_actions(env, rng).actions
                rewards = env.step(actions)
                if is_mid_episode:
                    recorder.add_step(frame, int(actions[0]), float(rewards[0]), env)
    return Recorded(recorder.step_count, _get_minutes(recorder, env_settings), recorder.episode_scores)


def _get_minutes(recorder: Recorder, env_settings: EnvSettings) -> float:
    return recorder.step_count * env_settings.frame_skip / _FRAMES_PER_MINUTE
