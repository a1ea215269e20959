"""The backends for a game in a web page, in lockstep or in real time. Game-specific code is in the adapter."""

import base64
import itertools
import math
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.backend import EnvBackend, Mode, StepResult
from dinoherd.envs.browser.adapter_info import Action, PageState, sends_input
from dinoherd.envs.browser.frames import TileGrid, crop_screenshot, decode_frames, split_screenshot
from dinoherd.envs.browser.page import GamePage
from dinoherd.envs.browser.real_input import RealInput
from dinoherd.errors import BadInput
from dinoherd.specs import FRAME_FIELD, DType, EnvSpec

RESET_ACTION = -1  # `RESET_ACTION` in runtime/adapter.js
_STARTUP_SECONDS = 1.5  # a browser drops frames just after it starts
_ENVS_PER_CALL = 8  # opening more at once could exceed the browser's response timeout
_LOCKSTEP_STARTUP_SCRIPTS = ("startup/clock.js", "startup/storage.js", "startup/iframe_hook.js")
_LOCKSTEP_SCRIPTS = tuple(
    f"lockstep/{name}.js"
    for name in ("input", "drawing", "animations", "loads", "media", "workers", "env", "iframe_env", "tiles", "session")
)
_CLICK_KEYS = tuple(f"Digit{digit}" for digit in "1234567890")


class _PageBackend(EnvBackend):
    """Computes frames and rewards from the state of a page. A subclass advances the page's games."""

    def __init__(self, settings: EnvSettings, page: GamePage) -> None:
        self._settings = settings
        self.page = page
        self._actions = page.adapter_info["actions"]
        self._action_sends_input = np.array([sends_input(action) for action in self._actions])

    def reset(self, seeds: Sequence[int]) -> NDArray[Any]:
        """Reloads the page, so that the envs depend only on their seeds."""
        self.page.browser.load()
        self._scores = np.zeros(len(seeds))
        state = self._open_envs(seeds)
        frames = self._read_frames(state)
        self.spec = self._create_spec(frames, has_action_mask=state["actionMasks"] is not None)
        return self._pack_frames(frames, state)

    def step(self, actions: NDArray[np.int64], reset_mask: NDArray[np.bool_]) -> StepResult:
        settings = self._settings
        state = self._step_envs(np.where(reset_mask, RESET_ACTION, actions).tolist())
        terminated = np.array(state["terminated"])

        scores = np.array(state["scores"], np.float64).clip(max=settings.max_score)
        scores[reset_mask] = 0
        score_deltas = scores - self._scores
        self._scores = scores

        rewards = np.where(terminated, settings.reward_crash, settings.reward_step)
        rewards = rewards + settings.reward_point * score_deltas
        rewards[self._action_sends_input[actions]] += settings.reward_key
        frames = self._pack_frames(self._read_frames(state), state)
        return StepResult(frames, rewards, score_deltas, terminated, scores >= settings.max_score)

    def close(self) -> None:
        self.page.close()

    @abstractmethod
    def _open_envs(self, seeds: Sequence[int]) -> PageState: ...

    @abstractmethod
    def _step_envs(self, actions: list[int]) -> PageState: ...

    @abstractmethod
    def _capture_frames(self, env_count: int) -> NDArray[np.uint8]:
        """Returns the frames of `element` games, from a screenshot."""

    def _read_frames(self, state: PageState) -> NDArray[Any]:
        env_count = len(state["scores"])
        if state["frames"] is None:
            return self._capture_frames(env_count)
        return decode_frames(state["frames"], env_count, self._settings)

    def _pack_frames(self, frames: NDArray[Any], state: PageState) -> NDArray[Any]:
        return self.spec.pack_frames({FRAME_FIELD: frames}, state["actionMasks"]) if self.spec.is_packed else frames

    def _create_spec(self, frames: NDArray[Any], *, has_action_mask: bool) -> EnvSpec:
        if self._settings.observe == "statistics":
            lower, upper = self.page.adapter_info["statisticsBounds"] or (-math.inf, math.inf)
        else:
            lower, upper = 0, 255
        return EnvSpec.from_frame(
            frames.shape[1:],
            cast(DType, frames.dtype.name),
            self._settings.stack,
            actions=tuple(action["name"] for action in self._actions),
            lower=lower,
            upper=upper,
            has_action_mask=has_action_mask,
        )


class BrowserBackend(_PageBackend):
    """Lockstep: every env in the page has a virtual clock and a seeded random number generator."""

    def __init__(self, settings: EnvSettings, mode: Mode, **options: Any) -> None:
        """`options` override or extend the settings that the page's scripts receive."""
        self._mode = mode
        options = _build_options(settings, mode) | options
        page = GamePage(settings, options, _LOCKSTEP_STARTUP_SCRIPTS, _LOCKSTEP_SCRIPTS, visible=False)
        super().__init__(settings, page)

    def select_envs(self, keep_mask: NDArray[np.bool_]) -> None:
        self.page.call("lockstep.selectEnvs", keep_mask.tolist())
        self._scores = self._scores[keep_mask]

    def get_episode_metrics(self, env_index: int) -> dict[str, float]:
        """Only evaluation collects them, because each call is a round trip to the browser."""
        if self._mode != "evaluate":
            return {}
        metrics: dict[str, float] = self.page.call("lockstep.getEpisodeMetrics", env_index)
        return metrics

    def mute_actions(self, actions: Sequence[int | None]) -> None:
        """Makes one action of each env send no input. With `RESET_ACTION`, the env's resets do not restart its game."""
        self.page.call("lockstep.muteActions", actions)

    def _open_envs(self, seeds: Sequence[int]) -> PageState:
        for batch in itertools.batched(seeds, _ENVS_PER_CALL, strict=False):
            self.page.call("lockstep.addEnvs", batch)
        return self._step_envs([RESET_ACTION] * len(seeds))

    def _step_envs(self, actions: list[int]) -> PageState:
        return cast(PageState, self.page.call("lockstep.step", actions))

    def _capture_frames(self, env_count: int) -> NDArray[np.uint8]:
        grid = TileGrid.from_settings(self._settings, env_count)
        self.page.browser.set_viewport(*grid.size)
        self.page.call("lockstep.arrangeTiles", grid.tile_width, grid.tile_height, grid.column_count)
        return split_screenshot(self.page.browser.capture_screenshot(), grid, self._settings)[:env_count]


class InteractiveBrowser(BrowserBackend):
    """Draws every frame, without jitter or input delay, so that two envs with one seed get the same obstacles."""

    fps = 60.0

    def __init__(self, settings: EnvSettings, mode: Mode) -> None:
        super().__init__(settings, mode, draw_every_frame=True, jitter=0, delay=0)
        self.frames_per_step = settings.frame_skip
        self.keys = _bind_keys(self._actions)

    def step_frame(self, action: int) -> None:
        self.page.call("lockstep.stepFrame", action)

    def render_png(self) -> bytes:
        if data_url := self.page.call("lockstep.render"):
            return base64.b64decode(data_url.partition(",")[2])
        self.page.browser.set_viewport(*self.page.adapter_info["viewport"])
        return self.page.browser.capture_screenshot()


class RealTimeBackend(_PageBackend):
    """Runs the page's own game on the browser's clock, with real input events. Seeds have no effect."""

    def __init__(self, settings: EnvSettings, mode: Mode) -> None:
        is_visible = mode == "watch"
        startup_scripts = ["startup/storage.js"]
        if is_visible:  # only a visible window can have more than 60 frames per second
            startup_scripts.append("startup/frame_limit.js")
        options = _build_options(settings, mode)
        page = GamePage(settings, options, startup_scripts, ["runtime/real_time.js"], visible=is_visible)
        super().__init__(settings, page)
        self._input = RealInput(page)

    def select_envs(self, keep_mask: NDArray[np.bool_]) -> None:
        raise NotImplementedError("a real-time backend has only one env")

    def _open_envs(self, seeds: Sequence[int]) -> PageState:
        time.sleep(_STARTUP_SECONDS)
        start_key = self.page.adapter_info["startKey"]
        self._input.hold_keys([start_key] if start_key else [])
        self._restarts_by_reload = self.page.call("realTime.attach")
        if start_key and not self._restarts_by_reload:  # the key has started the episode
            return cast(PageState, self.page.call("realTime.observeFirstFrame"))
        return self._restart()

    def _step_envs(self, actions: list[int]) -> PageState:
        (action_index,) = actions
        if action_index == RESET_ACTION:
            return self._restart()
        action = self._actions[action_index]
        self._input.hold_keys(action["keys"])
        if action["click"]:
            self._input.click(action["click"])
        return cast(PageState, self.page.call("realTime.step", action_index))

    def _restart(self) -> PageState:
        self._input.hold_keys([])
        if not self._restarts_by_reload:
            return cast(PageState, self.page.call("realTime.restart"))
        self.page.browser.load()
        self.page.call("realTime.attach")
        return cast(PageState, self.page.call("realTime.observeFirstFrame"))

    def _capture_frames(self, env_count: int) -> NDArray[np.uint8]:
        box = self.page.call("realTime.getScreenBox")
        return crop_screenshot(self.page.browser.capture_screenshot(), box, self._settings)


def _build_options(settings: EnvSettings, mode: Mode) -> dict[str, Any]:
    """Returns the settings that the page's scripts and the adapter receive."""
    if settings.observe == "screenshots" and (len(settings.region) != 4 or min(settings.region[2:]) < 1):
        raise BadInput(
            f"env.observe=screenshots needs the region that the screenshots show, and got {list(settings.region)}:"
            " add env.region=[X,Y,WIDTH,HEIGHT], in pixels of the game's canvas (Dino's is 600 by 150)"
        )
    return msgspec.structs.asdict(settings) | {"training": mode == "train"}


def _bind_keys(actions: Sequence[Action]) -> list[frozenset[str]]:
    """Returns the keys that a person holds for each action. The digit keys stand for the first clicks."""
    click_keys = iter(_CLICK_KEYS)
    return [
        frozenset([next(click_keys, "Unidentified")] if action["click"] else [key["code"] for key in action["keys"]])
        for action in actions
    ]
