"""States how a benchmark's scores were measured, and where that departs from the published results' protocol."""

from collections import defaultdict
from dataclasses import dataclass

from dinoherd.configs import keys
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.settings import EnvSettings
from dinoherd.experiments.benchmark.config import BenchmarkConfig

_STANDARD_SETTINGS: FlatConfig = {"sticky": 0.25, "reward_life": 0.0, "fire": False, "frame_skip": 4, "kwargs": {}}
_STANDARD_MAX_FRAMES = 108_000
_STATED_KEYS = (
    "env.sticky",
    "env.reward_life",
    "env.fire",
    "env.frame_skip",
    "env.max_steps",
    "env.noop_max",
    "eval.epsilon",
)


@dataclass(frozen=True)
class Protocol:
    preset: str
    overrides: FlatConfig
    steps: int
    minutes: float
    device: str
    inline: bool
    seeds: list[int]
    episodes: int
    settings: FlatConfig  # the value of each of _STATED_KEYS, or a list of them if they differ between games
    departures: list[str]  # empty for the standard protocol
    description: list[str]  # all of the above, in sentences


def describe_protocol(config: BenchmarkConfig) -> Protocol:
    settings_by_game = {env_id: config.resolve_game_settings(env_id) for env_id in config.arms}
    flat_configs = [keys.to_flat(settings) for settings in settings_by_game.values()]
    stated_settings = {}
    for key in _STATED_KEYS:
        values = sorted({flat_config[key] for flat_config in flat_configs})
        stated_settings[key] = values[0] if len(values) == 1 else values

    games_by_departure = defaultdict(list)
    for env_id, settings in settings_by_game.items():
        for departure in _find_departures(settings.env):
            games_by_departure[departure].append(env_id)
    departures = [
        departure if len(env_ids) == len(config.arms) else f"{departure}, in {', '.join(env_ids)}"
        for departure, env_ids in games_by_departure.items()
    ]

    overrides = {
        key: value for key, value in config.settings.items() if key not in ("budget.minutes", "learner.device")
    }
    device = config.settings["learner.device"]
    agent = f"{config.preset} {_format_settings(overrides)}".strip()
    mode = "inline with one core" if config.inline else "through Ray and Redis"
    description = [
        f"Training: {agent}, for {config.describe_budget()}, {mode}, on {device}; seeds {config.seeds}.",
        f"Score: the mean of {config.episodes} whole episodes on unseen seeds, by a run's best policy in validation.",
        f"Env: {_format_settings(stated_settings)}.",
    ]
    if departures:
        description.append(f"NOT COMPARABLE with the published scores: {'; '.join(departures)}.")
    else:
        description.append(
            "This is the standard protocol: sticky actions, no life-loss signal, no automatic FIRE,"
            f" and a cap of {_STANDARD_MAX_FRAMES:,} frames."
        )
    return Protocol(
        preset=config.preset,
        overrides=overrides,
        steps=config.steps,
        minutes=config.minutes,
        device=device,
        inline=config.inline,
        seeds=config.seeds,
        episodes=config.episodes,
        settings=stated_settings,
        departures=departures,
        description=description,
    )


def _find_departures(env: EnvSettings) -> list[str]:
    departures = [
        f"env.{name}={_format_value(getattr(env, name))} (standard: {_format_value(standard_value)})"
        for name, standard_value in _STANDARD_SETTINGS.items()
        if getattr(env, name) != standard_value
    ]
    max_frames = env.max_steps * env.frame_skip
    if max_frames != _STANDARD_MAX_FRAMES:
        departures.append(
            f"env.max_steps={env.max_steps} is {max_frames:,} frames (standard: {_STANDARD_MAX_FRAMES:,})"
        )
    return departures


def _format_settings(settings: FlatConfig) -> str:
    return " ".join(f"{key}={_format_value(value)}" for key, value in settings.items())


def _format_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
