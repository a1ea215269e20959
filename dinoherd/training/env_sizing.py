"""Validates the env of a new run, and adapts the settings to one that is slow or allows one instance per process."""

import math

from msgspec.structs import replace

from dinoherd.configs import keys
from dinoherd.configs.atari_ids import parse_atari_id
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.settings import EnvSettings, Settings
from dinoherd.training.request import RunRequest

_MAX_FAST_STEP_SECONDS = 0.004  # a chunk of the gym preset then takes 4 s
_MIN_WARMUP_STEPS = 64
_MIN_EVAL_EPISODES = 4
_MAX_SAMPLES_PER_STEP = 256.0
_EXCLUSIVE_ENV_CONFIG: FlatConfig = {"env.exclusive": True, "actors.games": 1, "eval.games": 1}


def adapt_request_to_env(request: RunRequest) -> tuple[RunRequest, list[str]]:
    """Returns the request and notices for the user. A setting that the caller has set keeps its value."""
    settings = request.settings
    if settings.env.kind == "ale":
        return request, _list_atari_notices(settings.env)
    if settings.env.kind == "browser":
        from dinoherd.envs.browser.diagnosis import validate_env

        return request, validate_env(settings.env)

    from dinoherd.envs.gym.probe import probe_env

    probe = probe_env(settings.env)
    notices = list(probe.notices)
    if probe.is_exclusive:
        request = _adapt_request(request, _EXCLUSIVE_ENV_CONFIG, "The env needs its own process", notices)
    slow_env_config = compute_slow_env_config(request.settings, probe.step_seconds)
    return _adapt_request(request, slow_env_config, f"A step takes {probe.step_seconds:.2g} s", notices), notices


def compute_slow_env_config(settings: Settings, step_seconds: float) -> FlatConfig:
    """Shrinks what is counted in steps, so that a chunk takes about as long and yields as many updates as usual.

    The factor is a power of two, so that noise in `step_seconds` rarely changes the result.
    """
    if step_seconds <= _MAX_FAST_STEP_SECONDS:
        return {}
    exponent = math.ceil(math.log2(step_seconds / _MAX_FAST_STEP_SECONDS))
    factor = 2**exponent
    env_count_factor = 2 ** math.ceil(exponent / 2)
    replay = settings.replay
    config: FlatConfig = {
        "actors.games": _divide(settings.actors.games, env_count_factor),
        "replay.chunk_steps": _divide(replay.chunk_steps, factor // env_count_factor),
        "replay.warmup": _divide(replay.warmup, factor, _MIN_WARMUP_STEPS),
        "eval.games": _divide(settings.eval.games, env_count_factor),
        "eval.episodes": _divide(settings.eval.episodes, factor, _MIN_EVAL_EPISODES),
        "eval.every": _divide(settings.eval.every, factor),
    }
    if replay.samples_per_step != "none":
        config["replay.samples_per_step"] = min(replay.samples_per_step * factor, _MAX_SAMPLES_PER_STEP)
    return config


def _divide(value: int, divisor: int, minimum: int = 1) -> int:
    return min(value, max(minimum, value // divisor))


def _adapt_request(request: RunRequest, config: FlatConfig, cause: str, notices: list[str]) -> RunRequest:
    """Applies `config` below the caller's overrides, and appends a notice if that changes anything."""
    current_config = keys.to_flat(request.settings)
    changes = {
        key: value for key, value in config.items() if key not in request.overrides and value != current_config[key]
    }
    if not changes:
        return request
    arguments = " ".join(f"{key}={value}".lower() for key, value in changes.items())
    notices.append(f"{cause}, so the run uses {arguments}")
    return request._replace(
        settings=_apply_changes(request.settings, changes),
        gpu_settings=_apply_changes(request.gpu_settings, changes),
    )


def _apply_changes(settings: Settings, changes: FlatConfig) -> Settings:
    """Unlike `keys.build_settings`, accepts the values that are still to be sized for the hardware."""
    for key, value in changes.items():
        section_name, name = key.split(".")
        section = replace(getattr(settings, section_name), **{name: value})
        settings = replace(settings, **{section_name: section})
    return settings


def _list_atari_notices(env: EnvSettings) -> list[str]:
    atari_id = parse_atari_id(env.id)
    if atari_id and atari_id.has_random_frame_skip:
        return [f"A step of {env.id} is env.frame_skip={env.frame_skip} frames; in Gymnasium it is 2 to 4 at random"]
    return []
