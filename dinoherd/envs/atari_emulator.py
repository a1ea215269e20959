"""One Atari env on ALE's plain interface, for what its vector env lacks: modes, RAM, single frames and colour."""

from collections import deque
from typing import Any

import numpy as np
from ale_py import Action, ALEInterface, roms
from numpy.typing import NDArray

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.atari_options import get_rom_name, read_options
from dinoherd.errors import BadInput

_POOLED_SCREEN_COUNT = 2


def compute_uncropped_height(settings: EnvSettings) -> int:
    """Returns the height to resize the whole screen to, so that cropping leaves `settings.height` rows."""
    return round(settings.height / (1 - settings.crop_top - settings.crop_bottom))


def compute_crop_rows(settings: EnvSettings) -> slice:
    """Returns the rows of the resized screen that remain in a frame."""
    uncropped_height = compute_uncropped_height(settings)
    top_row = min(round(settings.crop_top * uncropped_height), uncropped_height - settings.height)
    return slice(top_row, top_row + settings.height)


def compute_resize_weights(input_size: int, output_size: int) -> NDArray[np.float32]:
    """Returns the [output_size, input_size] matrix of area interpolation, as in OpenCV's INTER_AREA."""
    output_edges = np.linspace(0, input_size, output_size + 1)
    overlaps = np.diff((output_edges[:, None] - np.arange(input_size)).clip(0, 1), axis=0)
    return (overlaps * output_size / input_size).astype(np.float32)


class Emulator:
    """Implements `reset`, `send` and `recv` like an `AtariVectorEnv` of one env, with the same preprocessing."""

    def __init__(self, settings: EnvSettings) -> None:
        self._settings = settings
        self._options = read_options(settings)
        self.ale = ALEInterface()
        self.ale.setFloat("repeat_action_probability", settings.sticky)
        self._load_rom(seed=0)
        self.actions = (
            self.ale.getLegalActionSet() if self._options.full_action_space else self.ale.getMinimalActionSet()
        )
        screen_height, screen_width = self.ale.getScreenDims()
        self._row_weights = compute_resize_weights(screen_height, compute_uncropped_height(settings))
        self._column_weights = compute_resize_weights(screen_width, settings.width).T
        self._screens: deque[NDArray[np.uint8]] = deque(maxlen=_POOLED_SCREEN_COUNT)  # the last of the current step

    def reset(self, seed: NDArray[np.int64] | None = None, options: object = None) -> tuple[NDArray[np.uint8], Any]:
        if seed is not None:
            self._load_rom(int(seed[0]))
        self.ale.reset_game()
        noop_count = self._rng.integers(max(1, self._settings.noop_max))
        for _ in range(noop_count):
            self.ale.act(Action.NOOP)
        self._screens.clear()
        self._capture_screen()
        self._reward = 0
        self._terminated = False
        return self._pop_observation()

    def advance_frame(self, action: int) -> None:
        self._reward += self.ale.act(self.actions[action])
        self._frame_count += 1
        if self._frame_count > self._settings.frame_skip - _POOLED_SCREEN_COUNT:
            self._capture_screen()

    def send(self, actions: NDArray[np.int64]) -> None:
        while not self._terminated and self._frame_count < self._settings.frame_skip:
            self.advance_frame(actions[0])

    def recv(self) -> tuple[Any, ...]:
        reward = self._reward
        self._reward = 0
        frames, info = self.reset() if self._terminated else self._pop_observation()
        self._terminated = self.ale.game_over()
        return frames, np.array([reward]), np.array([self._terminated]), np.array([False]), info

    def _capture_screen(self) -> None:
        if self._options.obs_type != "ram":
            self._screens.append(self.ale.getScreenGrayscale())

    def _pop_observation(self) -> tuple[NDArray[np.uint8], Any]:
        """Ends the current step. Its frame is the RAM, or the resized maximum of its last two screens."""
        if self._options.obs_type == "ram":
            frame = self.ale.getRAM()
        else:
            pooled_screen = np.maximum(self._screens[0], self._screens[-1])
            frame = (self._row_weights @ pooled_screen @ self._column_weights).round().astype(np.uint8)
        self._screens.clear()
        self._frame_count = 0
        return frame[None, None], {"lives": np.array([self.ale.lives()])}

    def _load_rom(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self.ale.setInt("random_seed", seed)
        self.ale.loadROM(str(roms.get_rom_path(get_rom_name(self._settings))))
        # Loading a ROM restores its defaults. Both options take effect at the next reset.
        if self._options.mode is not None:
            self._require_available("mode", self._options.mode, self.ale.getAvailableModes())
            self.ale.setMode(self._options.mode)
        if self._options.difficulty is not None:
            self._require_available("difficulty", self._options.difficulty, self.ale.getAvailableDifficulties())
            self.ale.setDifficulty(self._options.difficulty)

    def _require_available(self, name: str, value: int, available_values: list[int]) -> None:
        if value not in available_values:
            choices = ", ".join(map(str, available_values))
            raise BadInput(f"env.kwargs.{name}={value} does not exist in {self._settings.id}: choose from {choices}")
