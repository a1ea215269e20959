"""One Atari env with single-frame stepping and an RGB screen. ALE's vector env supports neither."""

import io

import numpy as np
from PIL import Image

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.atari import AtariBackend
from dinoherd.envs.atari_emulator import Emulator

_KEY_BY_CONTROL = {"up": "ArrowUp", "down": "ArrowDown", "left": "ArrowLeft", "right": "ArrowRight", "fire": "Space"}


class InteractiveAtari(AtariBackend):
    fps = 60.0

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings, 1, removable_envs=False)
        self.frames_per_step = settings.frame_skip
        key_by_control = dict(_KEY_BY_CONTROL)
        if settings.game == "ALE/Pong":  # its controller is a paddle, and ALE's "right" moves it up the screen
            key_by_control |= {"right": "ArrowUp", "left": "ArrowDown"}
        self.keys = [
            frozenset(key for control, key in key_by_control.items() if control in action_name)
            for action_name in self.spec.actions
        ]

    def step_frame(self, action: int) -> None:
        actions = self._apply_auto_fire(np.array([action]))
        self._emulator.advance_frame(actions[0])

    def render_png(self) -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(self._emulator.ale.getScreenRGB()).save(buffer, "png", compress_level=1)
        return buffer.getvalue()

    def _create_group(self, env_count: int) -> Emulator:
        self._emulator = Emulator(self._settings)
        return self._emulator
