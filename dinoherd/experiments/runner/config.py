"""The runs of an experiment: a grid of arms or a search space, each with several seeds."""

import itertools
import math
import re
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Struct

from dinoherd.configs import loading
from dinoherd.configs.applicability import find_ineffective_keys, require_effective
from dinoherd.configs.conditions import CommandContext
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.settings import Settings
from dinoherd.training.request import RunRequest

FORMAT = 1
MAX_RUNS = 2000
MAX_EPISODES = 10_000
SEARCH_STAGE_COUNT = 4  # a search may stop a trial after each stage

type Choices = Annotated[list[Any], Meta(min_length=1)]


class Range(Struct, forbid_unknown_fields=True):
    """An integer range if both bounds are integers, otherwise a float range."""

    low: int | float
    high: int | float
    log: bool = False


class ExperimentConfig(Struct, kw_only=True, forbid_unknown_fields=True):
    """The field names are the keys of a sweep file, and are stored in the experiment's state file."""

    kind: ClassVar[str] = "sweep"
    keeps_replay: ClassVar[bool] = True  # whether a scored run keeps its replay files

    preset: str = ""
    steps: Annotated[int, Meta(ge=1)]
    seeds: Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: [1, 2, 3]
    )
    episodes: Annotated[int, Meta(ge=1, le=MAX_EPISODES)] = 30
    settings: FlatConfig = {}
    arms: dict[str, FlatConfig] = {}
    grid: dict[str, Choices] = {}
    search: dict[str, Choices | Range] = {}
    trials: Annotated[int, Meta(ge=1)] = 20

    @property
    def is_inline(self) -> bool:
        """Whether each run takes one core. Otherwise it has its own actors, learner and Redis."""
        return True

    def describe_budget(self) -> str:
        return f"{self.steps:,} steps"

    def list_extensible_fields(self) -> list[str]:
        """Returns the fields that may change when the experiment resumes."""
        return ["trials"] if self.search else ["seeds", "trials"]

    def count_arms(self) -> int:
        """Counts the trials of a search or the arms of a grid, without expanding the grid."""
        if self.search:
            return self.trials
        return max(1, len(self.arms)) * math.prod(len(choices) for choices in self.grid.values())

    def expand_grid(self) -> dict[str, FlatConfig]:
        """Returns the overrides of each named arm at each grid point, by arm name."""
        points = [dict(zip(self.grid, values, strict=True)) for values in itertools.product(*self.grid.values())]
        named_arms = self.arms or {"": {}}
        arms = {}
        for name, overrides in named_arms.items():
            for point in points:
                arm_name = f"{name} {format_overrides(point)}".strip() or "base"
                arms[arm_name] = overrides | point
        return arms

    def list_covering_overrides(self) -> list[FlatConfig]:
        """Returns every arm of a grid, or points of a search that together have every choice and range bound."""
        if not self.search:
            return list(self.expand_grid().values())
        values_by_key = {
            key: [domain.low, domain.high] if isinstance(domain, Range) else domain
            for key, domain in self.search.items()
        }
        first_point = {key: values[0] for key, values in values_by_key.items()}
        return [first_point | {key: value} for key, values in values_by_key.items() for value in values]

    def list_covering_settings(self) -> list[Settings]:
        return [self.build_run_request(overrides).settings for overrides in self.list_covering_overrides()]

    def validate_settings(self) -> None:
        """Rejects settings that are invalid in any arm, or that have an effect in none."""
        requests = [self.build_run_request(overrides) for overrides in self.list_covering_overrides()]
        effective_keys: set[str] = set()
        for request in requests:
            loading.to_toml(request.settings)  # raises if the settings cannot be saved
            for settings in (request.settings, request.gpu_settings):
                context = CommandContext("train", settings, inline=self.is_inline)
                effective_keys |= request.overrides.keys() - find_ineffective_keys(context, request.overrides)
        for request in requests:
            context = CommandContext("train", request.settings, inline=self.is_inline)
            remaining_overrides = {key: value for key, value in request.overrides.items() if key not in effective_keys}
            require_effective(context, remaining_overrides, preset=self.preset)

    def list_stage_steps(self) -> list[int]:
        """Returns the total steps after each stage of a trial."""
        if not self.search:
            return [self.steps]
        return [max(1, self.steps * stage // SEARCH_STAGE_COUNT) for stage in range(1, SEARCH_STAGE_COUNT + 1)]

    def get_run_directory(self, arm_number: int, arm: str, seed: int) -> str:
        """Returns the directory of a grid's run, relative to the experiment's."""
        return f"runs/{arm_number}-{sanitize_file_name(arm)}-seed{seed}"

    def build_run_request(self, overrides: FlatConfig, seed: int = 1, steps: int | None = None) -> RunRequest:
        """Builds the request for one run of an arm. It serves no metrics, and if inline defaults to one thread."""
        defaults = {"learner.threads": 1} if self.is_inline else {}
        reserved = {"seed": seed, "budget.steps": steps or self.steps, "metrics.port": "off"}
        request = RunRequest.from_preset(self.preset, defaults | self.settings | overrides | reserved)
        return request._replace(inherited=self._get_exempt_overrides(request))

    def _get_exempt_overrides(self, request: RunRequest) -> FlatConfig:
        """Returns what a run must accept without effect, since `validate_settings` has found an arm that it affects.

        Only the run can resolve `model.encoder=auto`, so it checks the other keys if all arms share one encoder.
        """
        varying_keys = {*self.grid, *self.search, *itertools.chain(*self.arms.values())}
        if not varying_keys.isdisjoint({"env.id", "env.observe", "model.encoder"}):
            return request.overrides
        context = CommandContext("train", request.settings, inline=self.is_inline)
        return {key: request.overrides[key] for key in find_ineffective_keys(context, request.overrides)}


def format_overrides(overrides: FlatConfig) -> str:
    return " ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}" for key, value in overrides.items()
    )


def sanitize_file_name(name: str) -> str:
    return re.sub(r"[^\w.=-]+", "_", name).strip("._-=")[:100]
