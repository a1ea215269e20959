"""Reads and validates a sweep file, which specifies the runs of a sweep."""

import math
from pathlib import Path

import msgspec

from dinoherd.configs import keys, loading
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.versions import require_version
from dinoherd.errors import BadInput, suggest_name
from dinoherd.experiments.runner.config import FORMAT, MAX_RUNS, ExperimentConfig, Range
from dinoherd.experiments.runner.task import find_differing_keys, get_task

PRESETS_DIRECTORY = Path(__file__).parent / "presets"
_RESERVED_KEY_PREFIXES = ("seed", "budget.", "metrics.")  # the sweep sets these for each run


def list_sweep_presets() -> list[str]:
    return sorted(path.stem for path in PRESETS_DIRECTORY.glob("*.toml"))


def read_sweep_config(source: str, overrides: FlatConfig) -> ExperimentConfig:
    """Reads a sweep file or a built-in sweep. Invalid settings are rejected here, before any trial starts."""
    path = _resolve_sweep_path(source)
    try:
        tree = {name.lower(): value for name, value in loading.read_toml(path).items()}
        require_version(tree.pop("format", FORMAT), FORMAT, path)
        for table_name in ("settings", "grid", "search"):
            if table_name in tree:
                tree[table_name] = keys.flatten(tree[table_name], leaf_keys={"low", "high"})
        tree["arms"] = {name: keys.flatten(table) for name, table in tree.get("arms", {}).items()}
        config = msgspec.convert(tree, ExperimentConfig, strict=False)
    except (msgspec.ValidationError, AttributeError, RecursionError) as error:
        raise BadInput(f"{path} is not a valid sweep file ({error}): docs/studies.md describes the format") from None
    config.settings = config.settings | overrides
    config.seeds = list(dict.fromkeys(config.seeds))  # removes duplicates, and keeps the order
    _validate_search_space(config, path)
    _validate_arm_settings(config, path)
    return config


def _resolve_sweep_path(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file() or source.lower().endswith(".toml"):
        return path
    preset_names = list_sweep_presets()
    if source.lower() not in preset_names:
        hint = suggest_name(source, preset_names, f"pass a TOML file, or one of {', '.join(preset_names)}")
        raise BadInput(f"unknown sweep {source}: {hint}")
    return PRESETS_DIRECTORY / f"{source.lower()}.toml"


def _validate_search_space(config: ExperimentConfig, path: Path) -> None:
    if config.search and (config.grid or config.arms):
        raise BadInput(f"{path} combines [search] with [grid] or [arms]: remove one of them")
    run_count = config.count_arms() * len(config.seeds)
    if run_count > MAX_RUNS:
        raise BadInput(f"{path} specifies {run_count:,} runs, and the limit is {MAX_RUNS:,}: use fewer values or seeds")
    if not config.search and len(config.expand_grid()) < config.count_arms():
        raise BadInput(f"{path} has [grid] values that are equal to three significant digits: remove one of them")
    for key, domain in config.search.items():
        if not isinstance(domain, Range):
            continue
        lower_limit = 0 if domain.log else -math.inf
        if not lower_limit < domain.low < domain.high:
            raise BadInput(
                f"{path} has an invalid range for {key} (low={domain.low}, high={domain.high}):"
                " low must be below high, and above 0 if log is true"
            )


def _validate_arm_settings(config: ExperimentConfig, path: Path) -> None:
    """Validates each arm of a grid, or each choice and range bound of a search."""
    for overrides in config.list_covering_overrides():
        for key in config.settings | overrides:
            if key.startswith(_RESERVED_KEY_PREFIXES):
                raise BadInput(f"{key} is set by the sweep: use `seeds` and `steps` at the top of {path}")
    config.validate_settings()

    task_keys = find_differing_keys([get_task(settings) for settings in config.list_covering_settings()])
    if config.search and task_keys:
        raise BadInput(
            f"[search] in {path} varies {task_keys[0]}, which changes what a score means, so the search would select"
            " the easiest task: set one value in [settings], or compare its values in a [grid]"
        )
