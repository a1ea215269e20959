"""Combines the saved settings of a run, policy or recording with a new command's."""

from dinoherd.configs import keys, loading
from dinoherd.configs.applicability import find_ineffective_keys
from dinoherd.configs.atari_ids import parse_atari_id
from dinoherd.configs.conditions import CommandContext
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.settings import EnvSettings, Settings


def override_saved_config(saved: FlatConfig, overrides: FlatConfig) -> FlatConfig:
    """Applies `overrides`. A new `env.id` brings its own sticky actions, and a new game drops the old game's table."""
    saved_env = _build_env_settings(saved)
    overrides = loading.normalize_atari_id(overrides, saved_env.id)
    env = _build_env_settings(saved | overrides)
    base = dict(saved)
    if env.game != saved_env.game:
        for key in find_game_specific_values(saved_env):
            base.pop(key, None)
    if env.id != saved_env.id and (atari_id := parse_atari_id(env.id)):
        base["env.sticky"] = atari_id.sticky
    return loading.merge_config(base, overrides)


def get_retained_settings(saved_env: EnvSettings, preset: str, overrides: FlatConfig) -> FlatConfig:
    """Returns the settings to put between `preset` and `overrides`, to continue a saved run or recording.

    In version 0.3.0 and earlier, no id had sticky actions, and a preset's game-specific settings applied to every game.
    """
    if loading.resolve_settings(preset, overrides).env.game != saved_env.game:
        return {}
    retained = find_game_specific_values(saved_env) | {"env.flatten": saved_env.flatten}
    retained["env.exclusive"] = saved_env.exclusive  # it may have been detected
    if overrides.get("env.id", saved_env.id) == saved_env.id:
        retained |= {"env.id": saved_env.id, "env.sticky": saved_env.sticky}
    return retained


def find_game_specific_values(env: EnvSettings) -> FlatConfig:
    """Returns the entries of the presets' game tables, for any game, whose values `env` has."""
    config = keys.to_flat(Settings(env=env))
    return {key: value for table in loading.list_game_tables() for key, value in table.items() if config[key] == value}


def select_relevant_env_settings(env: EnvSettings) -> FlatConfig:
    """Returns the `env.*` settings for a file's metadata, without unset ones that apply only to other envs.

    `env.browser` is left out too, since that path is specific to a machine.
    """
    settings = Settings(env=env)
    config = {key: value for key, value in keys.to_flat(settings).items() if key.startswith("env.")}
    defaults = keys.to_flat(Settings())
    ineffective_keys = find_ineffective_keys(CommandContext("train", settings), config)
    omitted_keys = {"env.browser", *(key for key in ineffective_keys if config[key] == defaults.get(key))}
    return {key: value for key, value in config.items() if key not in omitted_keys}


def _build_env_settings(config: FlatConfig) -> EnvSettings:
    return keys.build_settings({key: value for key, value in config.items() if key.startswith("env.")}).env
