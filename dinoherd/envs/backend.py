"""The interface between `VectorEnv` and the libraries that simulate envs."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dinoherd.errors import RunFailed
from dinoherd.specs import EnvSpec

# train, evaluate: a batch of envs, stepped as fast as possible.
# real-time: one browser env on the wall clock. watch: the same in a visible window.
# show: one env with a `Renderer`, advanced frame by frame at the caller's rate.
type Mode = Literal["train", "evaluate", "real-time", "watch", "interactive"]


class EnvCrashError(RunFailed):
    """The process behind a batch of envs crashed or hung. Recreating the envs may succeed."""

    MAX_CONSECUTIVE = 3  # more crashes are not transient, and recreating the envs would hide the cause


class StepResult(NamedTuple):
    """One step of a batch of envs, in new arrays. For an env that was reset, only `frames` is meaningful."""

    frames: NDArray[Any]
    rewards: NDArray[np.float64]  # unclipped, including any reward shaping
    score_deltas: NDArray[np.float64]  # the change in the game's own score
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]  # by a limit of the env itself; `VectorEnv` applies `env.max_steps`


class EnvBackend(Protocol):
    """Steps and resets a batch of envs. `VectorEnv` decides when to reset, and tracks the episodes."""

    spec: EnvSpec  # available after the first reset

    def reset(self, seeds: Sequence[int]) -> NDArray[Any]:
        """Activates, seeds and resets the first `len(seeds)` envs, and returns their first frames."""

    def step(self, actions: NDArray[np.int64], reset_mask: NDArray[np.bool_]) -> StepResult:
        """Resets the envs in `reset_mask` without reseeding them, and applies `actions` to the others.

        `reset_mask` includes every env that the previous step reported as terminated or truncated.
        """

    def select_envs(self, keep_mask: NDArray[np.bool_]) -> None:
        """Deactivates the envs outside `keep_mask` until `reset`. Only the mode "evaluate" must support it."""

    def get_lives(self, env_index: int) -> int:
        """Returns the remaining lives, or 0 if the env does not count lives."""
        return 0

    def get_episode_metrics(self, env_index: int) -> dict[str, float]:
        """Returns env-specific metrics of the current episode, by name."""
        return {}

    def close(self) -> None: ...


class Renderer(Protocol):
    """The additional interface of a backend in the mode "interactive"."""

    fps: float
    frames_per_step: int
    keys: list[frozenset[str]]  # for each action, the `KeyboardEvent.code` values that a human holds down

    def step_frame(self, action: int) -> None:
        """Advances one frame of the current step. The backend's `step` then advances only the remaining frames."""

    def render_png(self) -> bytes:
        """Returns the screen as a human sees it."""
