"""A policy maps each observation to one score per action."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from safetensors.torch import load
from torch import nn

from dinoherd.configs.settings import Settings
from dinoherd.envs.vector_env import VectorEnv
from dinoherd.errors import BadInput
from dinoherd.models.fields import Observations
from dinoherd.models.hardware import CPU
from dinoherd.models.neat_network import NeatNetwork
from dinoherd.models.network import QNetwork
from dinoherd.models.weights import load_weights
from dinoherd.policies.observations import read_observations
from dinoherd.specs import FRAME_FIELD, EnvSpec

type PolicyKind = Literal["q-network", "clone", "neat"]


class ActionSelection(NamedTuple):
    actions: NDArray[np.int64]  # [envs] indices
    scores: NDArray[np.float32]  # [envs, actions], -inf for a masked action


class Policy:
    """Computes in fp32 on `device`, wherever it was trained."""

    def __init__(
        self,
        spec: EnvSpec,
        settings: Settings,
        weights: bytes,
        kind: PolicyKind = "q-network",
        device: torch.device = CPU,
    ) -> None:
        self.spec = spec
        self.settings = settings
        self.kind = kind
        self._device = device
        self.network: nn.Module
        if kind == "neat":
            self.network = NeatNetwork(load(weights), spec)
        else:
            with torch.random.fork_rng(devices=[]):  # initialization must not advance the caller's generator
                self.network = QNetwork(spec, settings.model)
            load_weights(self.network, weights)
        self.network.to(device)

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.spec.actions

    @property
    def observation_shape(self) -> tuple[int, ...] | dict[str, tuple[int, ...]]:
        """For a Dict or Tuple observation, the shape of each field by name."""
        shapes = {field.name: self.spec.get_stacked_shape(field) for field in self.spec.fields}
        return shapes if self.spec.is_structured else shapes[FRAME_FIELD]

    def require_env_spec(self, actual: EnvSpec) -> None:
        if actual != self.spec:
            raise BadInput(
                f"the policy expects {self.spec}, but {self.settings.env.name} has {actual}:"
                " keep the env settings that it was trained with"
            )

    def scores(self, observations: Any, action_mask: ArrayLike | None = None) -> NDArray[np.float32]:
        """Returns [batch, actions] for a batch of observations, or [actions] for a single one.

        A masked action scores -inf. Without `action_mask`, the mask is the observation's entry of that name.
        """
        batch = read_observations(observations, action_mask, self.spec)
        fields = {name: torch.from_numpy(array).to(self._device) for name, array in batch.fields.items()}
        scores = mask_scores(self._run_network(fields), batch.action_masks)
        return scores[0] if batch.is_single else scores

    def act(self, observations: Any, action_mask: ArrayLike | None = None) -> Any:
        """Returns the greedy action for one observation or for each of a batch.

        It is an index into `action_names` or, for a MultiDiscrete or MultiBinary space, an array of that space.
        """
        indices = self.scores(observations, action_mask).argmax(axis=-1)
        return self.spec.multi_action.decode_actions(indices) if self.spec.multi_action else indices

    def select_actions(self, envs: VectorEnv, rng: np.random.Generator) -> ActionSelection:
        """Chooses each env's action among the allowed ones, with a probability of `eval.epsilon` at random."""
        scores = self._run_network(torch.from_numpy(envs.observations).to(self._device))
        masks = self.spec.get_action_masks(envs.frames)
        actions = select_epsilon_greedy(scores, self.settings.eval.epsilon, rng, masks)
        return ActionSelection(actions, mask_scores(scores, masks))

    @torch.inference_mode()
    def _run_network(self, observations: Observations) -> NDArray[np.float32]:
        scores: NDArray[np.float32] = self.network(observations).cpu().numpy()
        return scores


def mask_scores[T: np.floating](scores: NDArray[T], action_masks: NDArray[np.bool_] | None) -> NDArray[T]:
    return scores if action_masks is None else np.where(action_masks, scores, -np.inf)


def select_epsilon_greedy(
    scores: NDArray[np.float32],
    epsilon: float | NDArray[np.float64],
    rng: np.random.Generator,
    action_masks: NDArray[np.bool_] | None = None,
) -> NDArray[np.int64]:
    """With [envs, actions] `action_masks`, both the greedy and the random action are among the allowed ones."""
    env_count, action_count = scores.shape
    should_explore = rng.random(env_count) < epsilon
    if action_masks is None:
        return np.where(should_explore, rng.integers(action_count, size=env_count), scores.argmax(axis=1))
    preferences = np.where(np.expand_dims(should_explore, 1), rng.random(scores.shape), scores)
    return np.argmax(mask_scores(preferences, action_masks), axis=1)
