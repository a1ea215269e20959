"""One Gymnasium env with a screen."""

import io
import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.gym.backend import GymBackend
from dinoherd.envs.images import split_images
from dinoherd.errors import BadInput

_DEFAULT_FPS = 30


class InteractiveGym(GymBackend):
    """Renders once per step. An env without the render mode rgb_array shows its first image field."""

    frames_per_step = 1

    def __init__(self, settings: EnvSettings) -> None:
        with closing(GymBackend(settings, 1)) as backend:
            metadata = backend.metadata
        self._can_render = "rgb_array" in metadata.get("render_modes", ())
        if self._can_render:
            for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # otherwise pygame warns without a display
                os.environ.setdefault(variable, "dummy")
        elif not backend.spec.is_image:
            raise BadInput(f"env.id={settings.id} renders no images: implement the render mode rgb_array in it")
        super().__init__(settings, 1, render=self._can_render)
        self.fps = (metadata.get("render_fps") or _DEFAULT_FPS) / settings.frame_skip
        self.keys = [frozenset[str]() for _ in self.spec.actions]

    def step_frame(self, action: int) -> None:
        """A step is a single frame, which `step` advances."""

    def render_png(self) -> bytes:
        buffer = io.BytesIO()
        split_images(self._get_screen())[-1].save(buffer, "png", compress_level=1)
        return buffer.getvalue()

    def _get_screen(self) -> NDArray[Any]:
        if not self._can_render:
            field = next(field for field in self.spec.fields if field.is_image)
            return self.spec.unpack_frames(self._latest_frame)[field.name]
        try:
            screen = np.asarray(self._envs[0].render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise BadInput(f"env.id={self._settings.id} cannot render: {error}") from None
        if screen.ndim not in (2, 3):
            raise BadInput(f"render() of env.id={self._settings.id} returned {screen!s:.40}: return an RGB array")
        return screen

    def _pack_frames(self, observations: Sequence[Any], masks: Sequence[Any]) -> NDArray[Any]:
        frames = super()._pack_frames(observations, masks)
        self._latest_frame = frames[0]
        return frames
