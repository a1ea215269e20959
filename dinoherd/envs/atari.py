"""The backend for Atari games, built on ALE's vector env."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import ale_py
import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from numpy.typing import NDArray

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.atari_emulator import Emulator, compute_crop_rows, compute_uncropped_height
from dinoherd.envs.atari_options import get_rom_name, read_options
from dinoherd.envs.backend import EnvBackend, StepResult
from dinoherd.errors import BadInput
from dinoherd.specs import EnvSpec, FieldSpec

_RAM_FIELD = FieldSpec.from_path((), (128,), "uint8", 0, 255)


class AtariBackend(EnvBackend):
    """Splits the batch into equal groups, each of which is one ALE vector env.

    ALE cannot remove an env from a vector env, so `removable_envs` puts each env in its own group. So do the
    options that only an `Emulator` has.
    """

    def __init__(self, settings: EnvSettings, env_count: int, *, removable_envs: bool, thread_count: int = 1) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._settings = settings
        self._options = read_options(settings)
        self._thread_count = thread_count

        self._crop_rows = slice(None) if settings.is_ale_ram else compute_crop_rows(settings)

        group_sizes = [1] * env_count if removable_envs or self._options.needs_emulator else [env_count]
        self._all_groups = [self._create_group(size) for size in group_sizes]
        self._groups = self._all_groups  # the active ones

        action_names = tuple(action.name.lower() for action in self._get_action_set())
        if settings.fire and "fire" not in action_names:
            raise BadInput(f"env.fire=true needs a FIRE action, and {settings.id} has none: set env.fire=false")
        if settings.is_ale_ram:
            self.spec = EnvSpec((_RAM_FIELD,), settings.stack, action_names)
        else:
            frame_shape = (settings.height, settings.width)
            self.spec = EnvSpec.from_frame(frame_shape, "uint8", settings.stack, action_names, lower=0, upper=255)

    def reset(self, seeds: Sequence[int]) -> NDArray[np.uint8]:
        self._groups = self._all_groups[: len(seeds)]
        # ALE gets one seed per env. From a single seed it would count upwards, into another actor's seeds.
        results = [group.reset(seed=group_seeds) for group, group_seeds in self._split_by_group(np.array(seeds))]
        self._lives = np.concatenate([info["lives"] for _, info in results])
        self._is_new_life = np.ones(len(seeds), bool)
        self._terminated = np.zeros(len(seeds), bool)
        return self._crop(np.concatenate([frames for frames, _ in results]))

    def step(self, actions: NDArray[np.int64], reset_mask: NDArray[np.bool_]) -> StepResult:
        for group, group_actions in self._split_by_group(self._apply_auto_fire(actions)):
            group.send(group_actions)
        results = []
        for group in self._groups:
            frames, rewards, terminated, _truncated, info = group.recv()
            results.append((frames, rewards, terminated, info["lives"]))
        frames, rewards, terminated, lives = map(np.concatenate, zip(*results, strict=True))

        # ALE has just reset the terminated envs by itself. The truncated ones need an explicit reset.
        explicit_reset_mask = reset_mask & ~self._terminated
        if explicit_reset_mask.any():
            self._reset_envs(explicit_reset_mask, frames, lives)

        stepped_mask = ~reset_mask
        lost_life = stepped_mask & (lives < self._lives)
        self._lives = lives
        self._is_new_life = lost_life | reset_mask
        self._terminated = terminated & stepped_mask

        score_deltas = rewards.astype(np.float64)
        return StepResult(
            frames=self._crop(frames),
            rewards=np.where(lost_life, score_deltas + self._settings.reward_life, score_deltas),
            score_deltas=score_deltas,
            terminated=terminated,
            truncated=np.zeros(len(terminated), bool),
        )

    def select_envs(self, keep_mask: NDArray[np.bool_]) -> None:
        self._groups = list(compress(self._groups, keep_mask))
        self._lives = self._lives[keep_mask]
        self._is_new_life = self._is_new_life[keep_mask]
        self._terminated = self._terminated[keep_mask]

    def get_lives(self, env_index: int) -> int:
        return int(self._lives[env_index])

    def close(self) -> None:
        self._groups.clear()
        self._all_groups.clear()

    def _split_by_group(self, values: NDArray[Any]) -> Iterator[tuple[Any, NDArray[Any]]]:
        """Pairs each group with its part of `values`, which has one element per env."""
        return zip(self._groups, values.reshape(len(self._groups), -1), strict=True)

    def _crop(self, stacks: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Maps ALE's [envs, 1, uncropped height, width] to [envs, height, width]."""
        return stacks[:, 0, self._crop_rows]

    def _apply_auto_fire(self, actions: NDArray[np.int64]) -> NDArray[np.int64]:
        """With `env.fire`, replaces the first action of each life with FIRE."""
        if not self._settings.fire:
            return actions
        return np.where(self._is_new_life, self.spec.actions.index("fire"), actions)

    def _reset_envs(self, reset_mask: NDArray[np.bool_], frames: NDArray[np.uint8], lives: NDArray[np.int32]) -> None:
        """Resets the envs in `reset_mask`, and overwrites their rows of `frames` and `lives`."""
        for group, env_indices in self._split_by_group(np.arange(len(reset_mask))):
            group_mask = reset_mask[env_indices]
            if group_mask.any():
                first_frames, info = group.reset(options={"reset_mask": group_mask})
                frames[env_indices[group_mask]] = first_frames[group_mask]
                lives[env_indices[group_mask]] = info["lives"][group_mask]

    def _get_action_set(self) -> Sequence[Any]:
        group = self._groups[0]
        return group.actions if isinstance(group, Emulator) else list(group.ale.get_action_set())

    def _create_group(self, env_count: int) -> Any:
        settings = self._settings
        if self._options.needs_emulator:
            return Emulator(settings)
        return AtariVectorEnv(
            get_rom_name(settings),
            env_count,
            num_threads=self._thread_count,
            img_height=compute_uncropped_height(settings),
            img_width=settings.width,
            frameskip=settings.frame_skip,
            maxpool=settings.frame_skip > 1,
            noop_max=settings.noop_max,
            repeat_action_probability=settings.sticky,
            full_action_space=self._options.full_action_space,
            stack_num=1,
            reward_clipping=False,
            episodic_life=False,
            use_fire_reset=False,
            # `VectorEnv` truncates instead: at this limit, ALE returns a stale frame as the final one.
            max_num_frames_per_episode=2**30,
            autoreset_mode=gymnasium.vector.AutoresetMode.NEXT_STEP,
        )
