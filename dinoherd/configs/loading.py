"""Reads presets and config files, and serializes settings as TOML."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tomli_w

from dinoherd.configs import keys
from dinoherd.configs.atari_ids import parse_atari_id, remove_module_prefix
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.secret import strip_password
from dinoherd.configs.settings import REQUIRED_HEADS, EnvSettings, Settings
from dinoherd.configs.versions import decode_versioned, require_version
from dinoherd.errors import BadInput, suggest_name

PRESETS_DIRECTORY = Path(__file__).parent / "presets"
MAX_FILE_BYTES = 1 << 20
FORMAT = 1
_GPU_PREFIX = "gpu."
_GAME_PREFIX = "game."
_ARCHITECTURE_KEYS = ("env.height", "env.width", "model.encoder", "model.channels", "model.kernels", "model.strides")

# These apply with any preset. The ALE defaults are the preprocessing of the published DQN results.
_DEFAULTS_BY_ENV_KIND: dict[str, FlatConfig] = {
    "ale": {"env.stack": 4, "env.frame_skip": 4, "env.clip_rewards": True},
    "browser": {"env.stack": 4, "env.frame_skip": 4},
    "gym": {},
}


class ConfigSource(NamedTuple):
    preset: str  # empty for no preset
    overrides: FlatConfig


def list_presets() -> dict[str, str]:
    """Returns each preset's description, which is the comment on its first line, by preset name."""
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for path in sorted(PRESETS_DIRECTORY.glob("*.toml"))
    }


def read_config(source: str) -> ConfigSource:
    """Reads `source`, which is a preset name or the path of a config file."""
    if not _is_config_file(source):
        return ConfigSource(source, {})
    overrides = _read_flat_config(Path(source))
    if is_saved_config(source):
        overrides = migrate_saved_config(overrides)
    require_version(overrides.pop("format", FORMAT), FORMAT, source)
    preset = str(overrides.pop("preset", ""))
    return ConfigSource(preset, overrides)


def is_saved_config(source: str) -> bool:
    """Whether `to_toml` wrote `source`. Such a file lists every setting, whether or not it has an effect."""
    if not _is_config_file(source):
        return False
    config = _read_flat_config(Path(source))
    return "format" in config and "preset" not in config


def migrate_saved_config(saved: FlatConfig) -> FlatConfig:
    """A run, policy or recording that was saved without `env.flatten` has flattened Gymnasium observations."""
    is_gym = EnvSettings(id=str(saved.get("env.id", ""))).kind == "gym"
    return {"env.flatten": is_gym} | saved


def resolve_settings(preset: str, overrides: FlatConfig, *, gpu: bool = False) -> Settings:
    """Applies `preset` to the defaults, then its `gpu` table, its table for the game, and `overrides`.

    The `gpu` table applies if `gpu` is true. It defines its own network, so it is skipped if `overrides` changes the
    architecture.
    """
    preset_config = read_preset(preset)
    config = {key: value for key, value in preset_config.items() if not key.startswith((_GPU_PREFIX, _GAME_PREFIX))}
    overrides = normalize_atari_id(overrides, config.get("env.id", ""))
    env = keys.build_settings(config | overrides).env
    if not env.id:
        raise BadInput("env.id is not set: add env.id=CartPole-v1, or any other Gymnasium or ALE id")
    env_defaults = _get_env_defaults(env)

    is_ale_ram = keys.build_settings(env_defaults | config | overrides).env.is_ale_ram
    if gpu and not is_ale_ram and not any(key.startswith(_ARCHITECTURE_KEYS) for key in overrides):
        config = merge_config(config, _get_table(preset_config, _GPU_PREFIX))
    config = merge_config(config, _get_game_table(preset_config, env.game))
    config = merge_config(config, overrides)
    if head := REQUIRED_HEADS.get(str(config.get("loss.type"))):
        config.setdefault("model.head", head)
    return keys.build_settings(env_defaults | config)


def normalize_atari_id(overrides: FlatConfig, base_env_id: str) -> FlatConfig:
    """Removes the prefix `ale_py:` from an id that replaces an ALE id. Elsewhere it selects Gymnasium's own env."""
    env_id = overrides.get("env.id")
    if isinstance(env_id, str) and parse_atari_id(base_env_id):
        return overrides | {"env.id": remove_module_prefix(env_id)}
    return overrides


def merge_config(base: FlatConfig, overrides: FlatConfig) -> FlatConfig:
    """A budget in `overrides` replaces the entire base budget, so that a step budget inherits no time limit."""
    if any(key.startswith("budget.") for key in overrides):
        base = {key: value for key, value in base.items() if not key.startswith("budget.")}
    return base | overrides


def to_toml(settings: Settings) -> str:
    """Serializes every setting, without the Redis password."""
    tree = msgspec.to_builtins(settings)
    tree["replay"]["url"] = strip_password(settings.replay.url)
    try:
        return tomli_w.dumps({"format": FORMAT, **tree})
    except TypeError as error:
        raise BadInput(
            f"env.kwargs cannot be saved as TOML ({error}): use only strings, numbers, booleans, lists and tables"
        ) from None


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Reads a file that a user may have edited, such as a config or an adapter. Accepts a byte order mark."""
    try:
        if path.stat().st_size > max_bytes:
            raise BadInput(f"{path} exceeds the size limit of {max_bytes >> 20} MiB: check the path")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInput(f"cannot read {path} ({error.strerror}): check the path") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not valid UTF-8: save it with that encoding") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}; write key = value, with strings in quotes") from None


def read_json[T](path: Path, schema: type[T], version: int, max_bytes: int = MAX_FILE_BYTES) -> T:
    try:
        return decode_versioned(read_text(path, max_bytes), schema, version, path)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{path} is corrupt ({error}): fix it, or copy it again") from None


def read_preset(name: str) -> FlatConfig:
    """Returns a preset merged with its ancestors, including the `gpu` and `game` tables. An empty `name` has none."""
    if not name:
        return {}
    preset_names = list(list_presets())
    if name.lower() not in preset_names:
        hint = suggest_name(name, preset_names, f"choose from {', '.join(preset_names)}")
        raise BadInput(f"unknown preset {name}: {hint}")
    config = _read_flat_config(PRESETS_DIRECTORY / f"{name.lower()}.toml")
    if "preset" not in config:
        return config
    parent_config = read_preset(config.pop("preset"))
    return merge_config(parent_config, config)


def get_default_game_table(preset: str) -> FlatConfig:
    """Returns the preset's table for the game of its own `env.id`."""
    preset_config = read_preset(preset)
    return _get_game_table(preset_config, EnvSettings(id=preset_config.get("env.id", "")).game)


def list_game_tables() -> Iterator[FlatConfig]:
    """Yields each game table of each preset file."""
    for path in sorted(PRESETS_DIRECTORY.glob("*.toml")):
        yield from map(keys.flatten, read_toml(path).get("game", {}).values())


def _get_game_table(preset_config: FlatConfig, game: str) -> FlatConfig:
    """Returns the settings that a preset has for `game` alone."""
    return _get_table(preset_config, keys.normalize_key(f"{_GAME_PREFIX}{game}."))


def _get_table(config: FlatConfig, prefix: str) -> FlatConfig:
    return {key.removeprefix(prefix): value for key, value in config.items() if key.startswith(prefix)}


def _get_env_defaults(env: EnvSettings) -> FlatConfig:
    defaults = dict(_DEFAULTS_BY_ENV_KIND[env.kind])
    if atari_id := parse_atari_id(env.id):
        defaults["env.sticky"] = atari_id.sticky
        if atari_id.is_ram:
            defaults["env.kwargs.obs_type"] = "ram"
    return defaults


def _is_config_file(source: str) -> bool:
    return source.lower().endswith(".toml") or Path(source).is_file()


def _read_flat_config(path: Path) -> FlatConfig:
    try:
        return keys.flatten(read_toml(path))
    except RecursionError:
        raise BadInput(f"{path} nests its tables too deeply: write key = value") from None
