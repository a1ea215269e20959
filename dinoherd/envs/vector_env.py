"""A batch of envs as an agent sees it: autoreset, truncation, frame stacking, reward clipping and episode scores."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.backend import EnvBackend, Mode, Renderer
from dinoherd.envs.frame_stack import FrameStack
from dinoherd.errors import BadInput
from dinoherd.metrics.reports import Episode
from dinoherd.specs import EnvSpec, StepType

# NumPy handles an int several times faster than an IntEnum member, which matters for cheap envs such as CartPole.
_MID = StepType.MID.value
_TERMINATED = StepType.TERMINATED.value
_TRUNCATED = StepType.TRUNCATED.value


class VectorEnv:
    """`step_types`, `scores` and `lengths` describe each env's episode as of its latest frame."""

    def __init__(
        self, settings: EnvSettings, seeds: Sequence[int], mode: Mode = "train", thread_count: int = 1
    ) -> None:
        self._settings = settings
        self.initial_env_count = len(seeds)
        self._backend = _create_backend(settings, seeds, mode, thread_count)
        try:
            self.reset(seeds)
        except BaseException:
            self.close()
            raise

    @property
    def frames(self) -> NDArray[Any]:
        """The latest frame of each env."""
        return self._frame_stack.stacks[:, -1]

    @property
    def observations(self) -> NDArray[Any]:
        """The frame stack of each env, padded with zeros at the start of an episode."""
        return self._frame_stack.stacks.reshape(-1, *self.spec.observation_shape)

    @property
    def renderer(self) -> Renderer:
        """Available only in the mode "interactive"."""
        return cast(Renderer, self._backend)

    @property
    def lives(self) -> int:
        """The remaining lives of the first env, or 0 if it does not count lives."""
        return self._backend.get_lives(0)

    def reset(self, seeds: Sequence[int]) -> None:
        first_frames = self._backend.reset(seeds)
        env_count = len(seeds)
        self.spec = self._backend.spec
        self._frame_stack = FrameStack(first_frames.astype(self.spec.dtype, copy=False), self.spec.stack)
        self.step_types = np.full(env_count, _MID, np.uint8)
        self.scores = np.zeros(env_count)
        self.lengths = np.zeros(env_count, np.int64)

    def step(self, actions: NDArray[np.int64]) -> NDArray[np.float64]:
        """Returns the rewards. An env whose episode ended on the previous step ignores its action and resets."""
        reset_mask = self.step_types != _MID
        result = self._backend.step(actions, reset_mask)

        # These are new arrays, because callers keep views of the previous ones.
        self.scores = self.scores + result.score_deltas
        self.lengths = self.lengths + 1
        self.step_types = np.zeros(len(reset_mask), np.uint8)  # StepType.MID
        self.step_types[result.truncated | (self.lengths >= self._settings.max_steps)] = _TRUNCATED
        self.step_types[result.terminated] = _TERMINATED  # takes precedence over truncation

        rewards = result.rewards
        if np.count_nonzero(reset_mask):
            self._frame_stack.clear_history(reset_mask)
            self.scores[reset_mask] = 0
            self.lengths[reset_mask] = 0
            self.step_types[reset_mask] = _MID
            rewards[reset_mask] = 0
        self._frame_stack.append(result.frames)
        return rewards.clip(-1, 1) if self._settings.clip_rewards else rewards

    def get_episode(self, env_index: int, epsilon: float) -> Episode:
        """Returns the result of an env's episode. Call it before the step that resets the env."""
        return Episode(
            score=float(self.scores[env_index]),
            length=int(self.lengths[env_index]),
            epsilon=epsilon,
            truncated=bool(self.step_types[env_index] == _TRUNCATED),
            metrics=self._backend.get_episode_metrics(env_index),
        )

    def select_envs(self, keep_mask: NDArray[np.bool_]) -> None:
        """Deactivates the envs outside `keep_mask`, until the next `reset`."""
        self._backend.select_envs(keep_mask)
        self._frame_stack.select_envs(keep_mask)
        self.step_types = self.step_types[keep_mask]
        self.scores = self.scores[keep_mask]
        self.lengths = self.lengths[keep_mask]

    def close(self) -> None:
        self._backend.close()


def reset_or_recreate(
    envs: VectorEnv | None, settings: EnvSettings, seeds: Sequence[int], mode: Mode = "train"
) -> VectorEnv:
    """Returns one env per seed, replacing `envs`. Reuses them if it can, since envs may be slow to start."""
    if envs is not None:
        has_enough_envs = settings.kind == "browser" or len(seeds) <= envs.initial_env_count
        if has_enough_envs and mode in ("train", "evaluate"):
            envs.reset(seeds)
            return envs
        envs.close()
    return VectorEnv(settings, seeds, mode)


def get_env_spec(settings: EnvSettings) -> EnvSpec:
    with closing(VectorEnv(settings, [0])) as envs:
        return envs.spec


def _create_backend(settings: EnvSettings, seeds: Sequence[int], mode: Mode, thread_count: int) -> EnvBackend:
    """Imports only the libraries that this kind of env needs."""
    is_real_time = mode in ("real-time", "watch")

    if settings.kind == "browser":
        from dinoherd.envs.browser.backend import BrowserBackend, InteractiveBrowser, RealTimeBackend

        if is_real_time:
            return RealTimeBackend(settings, mode)
        return InteractiveBrowser(settings, mode) if mode == "interactive" else BrowserBackend(settings, mode)

    if is_real_time:
        raise BadInput(f"only browser games run in real time, and env.id={settings.id} is not one: omit --real-time")

    if settings.kind == "ale":
        if mode == "interactive":
            from dinoherd.envs.atari_interactive import InteractiveAtari

            return InteractiveAtari(settings)
        from dinoherd.envs.atari import AtariBackend

        return AtariBackend(settings, len(seeds), removable_envs=mode == "evaluate", thread_count=thread_count)

    from dinoherd.envs.gym.selection import create_gym_backend

    return create_gym_backend(settings, seeds, mode)
