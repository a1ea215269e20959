"""A benchmark is an experiment with one arm per game. This file builds its config from the caller's arguments."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta

from dinoherd.configs.applicability import find_ineffective_keys
from dinoherd.configs.conditions import CommandContext
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.saved import find_game_specific_values
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput
from dinoherd.experiments.benchmark.games import Game, get_title
from dinoherd.experiments.runner.config import MAX_EPISODES, MAX_RUNS, ExperimentConfig, sanitize_file_name
from dinoherd.training.request import RunRequest, read_request

_SEED_LIMIT = 2**32


class BenchmarkConfig(ExperimentConfig, kw_only=True):
    """`settings` always has `learner.device` and `budget.minutes`, so that all runs get the same agent and budget."""

    kind: ClassVar[str] = "benchmark"
    keeps_replay: ClassVar[bool] = False  # a suite's replays would take tens of gigabytes

    steps: Annotated[int, Meta(ge=0)]  # 0 sets no limit
    inline: bool

    @property
    def is_inline(self) -> bool:
        return self.inline

    @property
    def minutes(self) -> float:
        return float(self.settings.get("budget.minutes", 0))

    @property
    def uses_gpu(self) -> bool:
        return self.settings.get("learner.device") != "cpu"

    def describe_budget(self) -> str:
        limits = []
        if self.steps:
            limits.append(f"{self.steps:,} steps")
        if self.minutes:
            limits.append(f"{self.minutes:g} minutes")
        return " or ".join(limits)

    def list_extensible_fields(self) -> list[str]:
        return ["seeds", "arms"]

    def get_run_directory(self, arm_number: int, arm: str, seed: int) -> str:
        return f"runs/{sanitize_file_name(get_title(arm))}-seed{seed}"

    def resolve_game_settings(self, env_id: str) -> Settings:
        request = self.build_run_request(self.arms[env_id])
        return request.gpu_settings if self.uses_gpu else request.settings


class BenchmarkRequest(NamedTuple):
    """The caller's arguments. What they leave open depends on the hardware."""

    games: Sequence[Game]
    preset: str
    overrides: FlatConfig
    first_seed: int
    seed_count: int
    episode_count: int
    inline: bool | None

    def build_run_request(self) -> RunRequest:
        return RunRequest.from_preset(self.preset, self.overrides | {"env.id": self.games[0].env_id})

    def build_config(self, device: str, inline: bool | None) -> BenchmarkConfig:
        """With `inline=None`, a run gets the machine if it has a GPU or a time limit, and otherwise one core."""
        run_request = self.build_run_request()
        budget = run_request.settings.budget if device == "cpu" else run_request.gpu_settings.budget
        if not (budget.steps or budget.minutes):
            raise BadInput(f"preset {self.preset} sets no budget: add --minutes or --steps")
        if inline is None:
            inline = device == "cpu" and not budget.minutes
        settings = self.overrides | {"learner.device": device, "budget.minutes": budget.minutes}
        settings.pop("budget.steps", None)
        config = BenchmarkConfig(
            preset=self.preset,
            steps=budget.steps,
            seeds=list(range(self.first_seed, self.first_seed + self.seed_count)),
            episodes=self.episode_count,
            settings=dict(sorted(settings.items())),
            arms={game.env_id: {"env.id": game.env_id} for game in self.games},
            inline=inline,
        )
        config.validate_settings()
        return config


def read_benchmark_request(
    games: Sequence[Game],
    source: str,
    overrides: FlatConfig,
    *,
    seed_count: int,
    minutes: float | None,
    steps: int | None,
    episode_count: int,
    inline: bool | None,
) -> BenchmarkRequest:
    """`source` is a preset or a config file. `seed` in `overrides` is the first seed."""
    for key, value in overrides.items():
        if key == "env.id" or key.startswith("metrics."):
            raise BadInput(f"{key}={value} is set by the benchmark for each run: remove it")
    if not 1 <= episode_count <= MAX_EPISODES:
        raise BadInput(f"episodes={episode_count} is out of range: pass a value from 1 to {MAX_EPISODES:,}")
    max_seed_count = MAX_RUNS // len(games)
    if not 1 <= seed_count <= max_seed_count:
        raise BadInput(f"seeds={seed_count} is out of range: pass a value from 1 to {max_seed_count:,}")

    # This applies the checks of `train`, and its rules for combining a file with the caller's arguments.
    run_request = read_request(source, overrides | {"env.id": games[0].env_id}, minutes, steps)
    first_seed = run_request.settings.seed
    if first_seed + seed_count > _SEED_LIMIT:
        raise BadInput(f"seed={first_seed} leaves no room for {seed_count} seeds: lower it")
    excluded_keys = {"env.id", "seed"} | (_find_run_specific_keys(run_request) - overrides.keys())
    shared_overrides = {
        key: value
        for key, value in run_request.overrides.items()
        if key not in excluded_keys and not key.startswith("metrics.")
    }
    return BenchmarkRequest(games, run_request.preset, shared_overrides, first_seed, seed_count, episode_count, inline)


def _find_run_specific_keys(request: RunRequest) -> set[str]:
    """A saved config lists every setting. Returns those without effect, or that belong to its game or launcher."""
    if not request.inherited:
        return set()
    context = CommandContext("train", request.settings, inline=True)
    ineffective_keys = find_ineffective_keys(context, request.inherited)
    return {"env.sticky", *ineffective_keys, *find_game_specific_values(request.settings.env)}
