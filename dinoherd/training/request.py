"""Resolves a caller's request to train or to resume into settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from dinoherd.configs import keys, loading, user_code
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.saved import get_retained_settings, override_saved_config
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput
from dinoherd.runs.directory import CONFIG, is_run_config

# Settings that the saved network and replay depend on, so that they cannot change when a run resumes.
_IMMUTABLE_KEY_PREFIXES = ("env.", "model.", "seed", "actors.games", "replay.chunk_steps", "returns.n")
_RELOCATABLE_KEYS = ("env.page", "env.adapter", "env.browser")  # exceptions: these only locate files


class RunRequest(NamedTuple):
    settings: Settings
    gpu_settings: Settings  # used instead of `settings` if the learner has a GPU
    overrides: FlatConfig  # set by the caller, as opposed to a preset or an earlier session
    preset: str = ""
    inherited: FlatConfig | None = None  # values of a saved config, which are accepted even if they have no effect

    @classmethod
    def from_preset(cls, preset: str, overrides: FlatConfig, inherited: FlatConfig | None = None) -> Self:
        settings = loading.resolve_settings(preset, overrides)
        gpu_settings = loading.resolve_settings(preset, overrides, gpu=True)
        return cls(settings, gpu_settings, overrides, preset, inherited)


def read_request(source: str, overrides: Mapping[str, Any], minutes: float | None, steps: int | None) -> RunRequest:
    """Applies the caller's arguments on top of `source`, which is a preset name or the path of a config file."""
    preset, file_overrides = loading.read_config(source)
    caller_overrides = keys.flatten(overrides) | build_budget_overrides(minutes, steps)
    if is_run_config(Path(source)):
        user_code.require_trusted(Path(source), file_overrides, caller_overrides)
    if loading.is_saved_config(source):
        return RunRequest.from_preset(preset, override_saved_config(file_overrides, caller_overrides), file_overrides)
    return RunRequest.from_preset(preset, loading.merge_config(file_overrides, caller_overrides))


def build_budget_overrides(
    minutes: float | None, steps: int | None, elapsed_seconds: float = 0, completed_steps: int = 0
) -> FlatConfig:
    """Returns the `budget.*` settings that allow `minutes` and `steps` in addition to the training so far."""
    overrides: FlatConfig = {}
    if minutes is not None:
        _require_positive("minutes", minutes)
        overrides["budget.minutes"] = minutes + elapsed_seconds / 60
    if steps is not None:
        _require_positive("steps", steps)
        overrides["budget.steps"] = steps + completed_steps
    return overrides


def read_resume_request(run_path: Path, overrides: FlatConfig, train_request: RunRequest | None = None) -> RunRequest:
    """Applies `overrides` on top of the run's saved settings.

    `train_request` is that of `train --resume`. It sets the total budget, and must be compatible with the run.
    """
    config_path = run_path / CONFIG
    _, saved_config = loading.read_config(str(config_path))
    user_code.require_trusted(config_path, saved_config, overrides)
    saved_settings = loading.resolve_settings("", saved_config)
    requested_settings = None
    total_budget: FlatConfig = {}
    if train_request:
        requested_settings = _select_original_variant(train_request, saved_settings)
        requested = keys.to_flat(requested_settings)
        total_budget = {key: value for key, value in requested.items() if key.startswith("budget.")}
    settings = loading.resolve_settings("", override_saved_config(saved_config, overrides | total_budget))

    requested_settings = requested_settings or settings
    if changed_keys := _find_immutable_changes(saved_settings, requested_settings):
        key = changed_keys[0]
        saved_value = keys.to_flat(saved_settings).get(key)
        value = keys.to_flat(requested_settings).get(key)
        raise BadInput(
            f"{run_path} was trained with {key}={saved_value}, and its network and replay are incompatible with"
            f" {key}={value}: resume it without that change, or start a new run"
        )
    return RunRequest(settings, settings, overrides, inherited=saved_config)


def _select_original_variant(request: RunRequest, saved: Settings) -> Settings:
    """Returns the request's CPU or GPU settings, whichever the run started with. The current hardware may differ."""
    retained = get_retained_settings(saved.env, request.preset, request.overrides)
    if saved.env.kind == "gym":  # these may have been chosen from a measurement of the env
        retained |= {"actors.games": saved.actors.games, "replay.chunk_steps": saved.replay.chunk_steps}
    request = RunRequest.from_preset(request.preset, retained | request.overrides)

    def count_changes(variant: Settings) -> tuple[int, int]:
        return len(_find_immutable_changes(saved, variant)), len(_find_changes(saved, variant))

    return min(request.settings, request.gpu_settings, key=count_changes)


def _require_positive(name: str, value: float) -> None:
    if not value > 0:  # also rejects NaN
        raise BadInput(f"{name}={value} is out of range: pass a value above 0")


def _find_immutable_changes(saved: Settings, requested: Settings) -> list[str]:
    changed_keys = _find_changes(saved, requested)
    return [key for key in changed_keys if key.startswith(_IMMUTABLE_KEY_PREFIXES) and key not in _RELOCATABLE_KEYS]


def _find_changes(saved: Settings, requested: Settings) -> list[str]:
    """Returns the keys whose values differ. The ids of one game count as equal: `env.sticky` distinguishes them."""
    saved_config = keys.to_flat(saved) | {"env.id": saved.env.game}
    requested_config = keys.to_flat(requested) | {"env.id": requested.env.game}
    all_keys = sorted(saved_config.keys() | requested_config.keys())
    return [key for key in all_keys if saved_config.get(key) != requested_config.get(key)]
