"""Loading, evaluating, playing and exporting a saved policy."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from dinoherd.api.arguments import (
    Overrides,
    PathLike,
    flatten_overrides,
    has_display,
    open_in_browser,
    print_to_stderr,
    resolve_output_file,
    write_output_file,
)
from dinoherd.errors import BadInput, require_extra

if TYPE_CHECKING:
    from dinoherd.configs.conditions import Command
    from dinoherd.envs.policy_env import PolicyEnv
    from dinoherd.evaluation.evaluation import Scores
    from dinoherd.policies.onnx_export import RawFrames
    from dinoherd.policies.policy import Policy

MAX_EPISODES = 10_000
MAX_VIDEO_SECONDS = 3600


def load(run_or_policy: PathLike, settings: Overrides = None) -> Policy:
    """Returns the best policy of a run, or the policy in a file. A custom encoder must be named in `settings`."""
    return load_policy(run_or_policy, settings, for_playing=False)


def make_env(run_or_policy: PathLike, settings: Overrides = None) -> PolicyEnv:
    """Returns a Gymnasium env with the policy's preprocessing, whose `step` takes what `policy.act` returns."""
    policy = load_policy(run_or_policy, settings, for_playing=True)

    from dinoherd.envs.policy_env import PolicyEnv

    env = PolicyEnv(policy.settings)
    try:
        policy.require_env_spec(env.env_spec)
    except BadInput:
        env.close()
        raise
    return env


def evaluate(
    run_or_policy: PathLike,
    settings: Overrides = None,
    *,
    episodes: int | None = None,
    real_time: bool = False,
    on_notice: Callable[[str], None] = print_to_stderr,
) -> Scores:
    """Plays complete episodes on seeds that training never used: by default 30, or 5 in real time."""
    if episodes is None:
        episodes = 5 if real_time else 30
    if not 1 <= episodes <= MAX_EPISODES:
        raise BadInput(f"episodes={episodes} is out of range: pass an integer from 1 to {MAX_EPISODES:,}")
    policy = load_policy(run_or_policy, settings, for_playing=True, command="play" if real_time else "eval")

    from dinoherd.evaluation.evaluation import evaluate_policy

    return evaluate_policy(policy, episodes, "real-time" if real_time else "evaluate", on_notice)


def play(
    run_or_policy: PathLike,
    settings: Overrides = None,
    *,
    video: PathLike | None = None,
    seconds: float = 60,
    port: int = 0,
    on_open: Callable[[str], None] = open_in_browser,
) -> Scores:
    """Shows one episode in real time, or renders up to `seconds` of it to a `video` file.

    A browser game runs in its own window, or headless if there is no display. Other games run in a web page.
    """
    video_path = resolve_output_file(video, ".mp4", ".gif") if video else None
    if not 0 < seconds <= MAX_VIDEO_SECONDS:
        raise BadInput(f"seconds={seconds} is out of range: pass a value above 0, up to {MAX_VIDEO_SECONDS:,}")
    policy = load_policy(run_or_policy, settings, for_playing=True, command="play")
    if not video_path and not port:
        if policy.settings.env.kind == "browser":
            from dinoherd.evaluation.evaluation import evaluate_policy

            return evaluate_policy(policy, 1, "watch" if has_display() else "real-time")
        if on_open is open_in_browser and not has_display():
            raise BadInput("there is no display to play on: add --video FILE.mp4, or --port N and forward that port")
    with require_extra("viewing"):
        from dinoherd.playback.sessions import serve_playback
        from dinoherd.playback.video import render_video
    if not video_path:
        return serve_playback(policy, port, on_open)
    video_format = video_path.suffix.lower().removeprefix(".")
    data, scores = render_video(policy, video_format, seconds)
    write_output_file(video_path, data)
    return scores


def faceoff(
    run_or_policy: PathLike,
    settings: Overrides = None,
    *,
    port: int = 0,
    on_open: Callable[[str], None] = open_in_browser,
) -> None:
    """Serves a page on which a human plays the same seeds as the policy, until Ctrl-C."""
    policy = load_policy(run_or_policy, settings, for_playing=True, command="play")
    seed = policy.settings.seed if "seed" in flatten_overrides(settings) else None
    with require_extra("viewing"):
        from dinoherd.playback.sessions import generate_seeds, serve_faceoff

        serve_faceoff(policy, generate_seeds(seed), port, on_open)


def export(
    run_or_policy: PathLike, out: PathLike, settings: Overrides = None, *, raw_frames: RawFrames | None = None
) -> Path:
    """Writes an ONNX model that takes the same observations as the policy that `load` returns.

    With `raw_frames`, it takes an ALE game's "gray" or "rgb" screens, and crops and resizes them itself.
    """
    if raw_frames not in (None, "gray", "rgb"):
        raise BadInput(f'raw_frames={raw_frames!r} is not a screen format: pass "gray" or "rgb"')
    output_path = resolve_output_file(out, ".onnx")
    policy = load(run_or_policy, settings)
    with require_extra("export"):
        from dinoherd.policies.onnx_export import to_onnx

        write_output_file(output_path, to_onnx(policy, raw_frames))
    return output_path


def load_policy(
    run_or_policy: PathLike, overrides: Overrides, *, for_playing: bool, command: Command | None = None
) -> Policy:
    from dinoherd.api.locations import open_policy_file

    with open_policy_file(run_or_policy) as policy_path:
        from dinoherd.policies.file import read_policy  # imports torch, so only after the path is validated

        return read_policy(policy_path, flatten_overrides(overrides), for_playing=for_playing, command=command)
