"""Players: each owns one rendered env and advances it frame by frame, with actions from a policy or a keyboard."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from dinoherd.configs.settings import EnvSettings
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.evaluation.evaluation import Scores
from dinoherd.policies.policy import Policy
from dinoherd.specs import StepType

_DEFAULT_ACTION = 0

# Receives the frame before a step, the action, the reward, and the env after the step.
type StepCallback = Callable[[NDArray[Any], int, float, VectorEnv], None]


class Player(ABC):
    def __init__(self, env_settings: EnvSettings, seed: int) -> None:
        self.env = VectorEnv(env_settings, [seed], "interactive")
        self.renderer = self.env.renderer
        self.on_step: StepCallback | None = None
        self._start_episode(seed)

    @property
    def is_done(self) -> bool:
        return bool(self.env.step_types[0] != StepType.MID)

    @property
    def score(self) -> float:
        return float(self.env.scores[0])

    def reset(self, seed: int) -> None:
        self.env.reset([seed])
        self._start_episode(seed)

    def tick(self) -> None:
        """Plays one frame. The last frame of each step goes through `env.step`."""
        action = self._select_action()
        self._frame_actions.append(action)
        if len(self._frame_actions) < self.renderer.frames_per_step:
            self.renderer.step_frame(action)
            return
        previous_frame = self.env.frames[0]
        previous_score = self.score
        reward = float(self.env.step(np.array([action]))[0])
        if self.score < previous_score:
            self.has_lost_points = True
        if self.on_step:
            self.on_step(previous_frame, self._get_step_action(), reward, self.env)
        self._frame_actions.clear()

    def close(self) -> None:
        self.env.close()

    def _start_episode(self, seed: int) -> None:
        self._frame_actions: list[int] = []  # one per frame of the current step
        self.has_lost_points = False

    def _get_step_action(self) -> int:
        """Returns the step's first action that holds a key, however late in the step it came.

        A key press is thereby attributed to the last observation before it took effect.
        """
        for action in self._frame_actions:
            if self.renderer.keys[action]:
                return action
        return self._frame_actions[0]

    @abstractmethod
    def _select_action(self) -> int:
        """Returns the action for the next frame."""


class AgentPlayer(Player):
    """Selects an action once per step, and applies it `reaction_frames` frames later."""

    def __init__(self, policy: Policy, seed: int) -> None:
        self.policy = policy
        self.reaction_frames = 0
        super().__init__(policy.settings.env, seed)
        try:
            policy.require_env_spec(self.env.spec)
        except BaseException:
            self.close()
            raise

    def get_scores(self) -> Scores:
        """Returns the result of the current episode, which counts as truncated if it has not ended."""
        episode = self.env.get_episode(0, 0)
        if not self.is_done:
            episode = episode._replace(truncated=True)
        return replace(Scores.from_episodes([episode]), interrupted=not self.is_done)

    @override
    def _start_episode(self, seed: int) -> None:
        super()._start_episode(seed)
        self._rng = np.random.default_rng(seed)
        self._delayed_actions = deque[int]()
        self.action_values = np.zeros(len(self.policy.action_names), np.float32)
        self.selected_action = _DEFAULT_ACTION

    @override
    def _select_action(self) -> int:
        if not self._frame_actions:
            actions, action_values = self.policy.select_actions(self.env, self._rng)
            self.action_values = action_values[0]  # -inf for a masked action
            self.selected_action = int(actions[0])
        self._delayed_actions.append(self.selected_action)
        if len(self._delayed_actions) > self.reaction_frames:
            return self._delayed_actions.popleft()
        return _DEFAULT_ACTION


class HumanPlayer(Player):
    def __init__(self, env_settings: EnvSettings, seed: int) -> None:
        super().__init__(env_settings, seed)
        self._held_keys: list[str] = []
        self._key_presses: list[str] = []  # since the previous frame, including keys that were already released
        self.key_aliases: dict[str, str] = {}
        action_names = self.env.spec.actions
        is_space_bound = any("Space" in keys for keys in self.renderer.keys)
        if "jump" in action_names and not is_space_bound:
            self.key_aliases["Space"] = min(self.renderer.keys[action_names.index("jump")])

    def set_held_keys(self, keys: Sequence[str]) -> None:
        """`keys` are all the keys that are down, in the order pressed."""
        held_keys = [self.key_aliases.get(key, key) for key in keys]
        self._key_presses += [key for key in held_keys if key not in self._held_keys + self._key_presses]
        self._held_keys = held_keys

    def clear_key_presses(self) -> None:
        self._key_presses = []

    @override
    def _select_action(self) -> int:
        """Returns the action that uses the most active keys; the most recently pressed keys break a tie.

        A key that was pressed and released between two frames is active for one frame.
        """
        press_order = {key: index for index, key in enumerate(self._key_presses + self._held_keys)}
        self.clear_key_presses()
        ranks = {
            action: (len(keys), sum(press_order[key] for key in keys))
            for action, keys in enumerate(self.renderer.keys)
            if keys <= press_order.keys()
        }
        return max(ranks, key=lambda action: ranks[action], default=_DEFAULT_ACTION)
