"""Stable-Baselines3's DQN or PPO on one task of `gym_targets.py`, on one thread. Prints its results as JSON.

Like dinoherd, it keeps the policy with the best validation score. Unlike in dinoherd, validation costs no training
time. PPO's settings for DoorKey are the RL Zoo's. The Zoo has none for the other pairs, which had no search.
"""

import argparse
import copy
import json
import statistics
import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from minatar.gym import BaseEnv as MinAtarEnv
from minigrid.wrappers import ImgObsWrapper
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize
from torch import nn

UNLIMITED_STEPS = 10**12
VALIDATION_INTERVAL_SECONDS = 2.0
MAX_EPISODE_STEPS = 27_000  # dinoherd's default


class GridEncoder(BaseFeaturesExtractor):
    """The network of the MinAtar paper (Young and Tian, 2019)."""

    def __init__(self, observation_space: gymnasium.spaces.Box) -> None:
        super().__init__(observation_space, features_dim=128)
        height, width, channel_count = observation_space.shape
        hidden_layer = nn.Linear(16 * (height - 2) * (width - 2), self.features_dim)
        self.layers = nn.Sequential(nn.Conv2d(channel_count, 16, 3), nn.ReLU(), nn.Flatten(), hidden_layer, nn.ReLU())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations.permute(0, 3, 1, 2))


class TaxiMasks(gymnasium.Wrapper):
    def action_masks(self) -> np.ndarray:
        return self.unwrapped.action_mask(self.unwrapped.s)


GRID_NETWORK = {"features_extractor_class": GridEncoder, "net_arch": []}
DQN_DEFAULTS = {
    "learning_rate": 1e-3,
    "batch_size": 128,
    "buffer_size": 200_000,
    "learning_starts": 4000,
    "train_freq": 1,  # in steps of all envs
    "n_steps": 3,
    "target_update_interval": 2000,
    "exploration_fraction": 30_000 / UNLIMITED_STEPS,
    "exploration_final_eps": 0.05,
    "policy_kwargs": {"net_arch": [128, 128]},
}
# The env count and the model's arguments.
SETTINGS: dict[tuple[str, str], tuple[int, dict[str, Any]]] = {
    ("ppo", "doorkey"): (8, {"n_steps": 128, "batch_size": 64, "n_epochs": 10, "learning_rate": 2.5e-4}),
    ("ppo", "breakout"): (
        32,
        {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "learning_rate": 2e-3, "ent_coef": 0.01}
        | {"policy_kwargs": GRID_NETWORK},
    ),
    ("ppo", "taxi"): (32, {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-3, "ent_coef": 0.01}),
    ("dqn", "doorkey"): (16, DQN_DEFAULTS | {"gamma": 0.95}),
    ("dqn", "breakout"): (16, DQN_DEFAULTS | {"policy_kwargs": GRID_NETWORK, "exploration_final_eps": 0.01}),
    ("dqn", "taxi"): (16, DQN_DEFAULTS | {"n_steps": 1}),
}


def make_env(task: str) -> gymnasium.Env:
    if task == "taxi":
        return TaxiMasks(gymnasium.make("Taxi"))
    if task == "doorkey":
        env = ImgObsWrapper(gymnasium.make("minigrid:MiniGrid-DoorKey-5x5-v0"))
    else:
        env = gymnasium.wrappers.TimeLimit(MinAtarEnv("breakout", use_minimal_action_set=True), MAX_EPISODE_STEPS)
    return gymnasium.wrappers.DtypeObservation(env, np.float32)  # uint8 would be taken for pixels


def build_model(algorithm: str, task: str, seed: int) -> BaseAlgorithm:
    env_count, arguments = SETTINGS[algorithm, task]
    envs: VecEnv = DummyVecEnv([partial(make_env, task)] * env_count)
    if algorithm == "dqn":
        return DQN("MlpPolicy", envs, seed=seed, device="cpu", **arguments)
    envs = VecNormalize(envs, norm_obs=task == "doorkey")
    model_class = MaskablePPO if task == "taxi" else PPO  # there is no maskable DQN
    return model_class("MlpPolicy", envs, seed=seed, device="cpu", **arguments)


class Snapshot:
    """A copy of the policy and of its observation statistics."""

    def __init__(self, model: BaseAlgorithm, task: str) -> None:
        self._model = model
        self._task = task
        self._weights = copy.deepcopy(model.policy.state_dict())
        self._normalizer = copy.deepcopy(model.get_vec_normalize_env())

    def evaluate(self, seeds: list[int], *, deterministic: bool) -> float:
        """Plays one episode per seed, in one batch. Leaves the model with this snapshot's weights."""
        self._model.policy.load_state_dict(self._weights)
        envs = [make_env(self._task) for _ in seeds]
        observations = {
            index: env.reset(seed=seed)[0] for index, (env, seed) in enumerate(zip(envs, seeds, strict=True))
        }
        scores = [0.0] * len(seeds)
        while observations:
            batch = np.array(list(observations.values()))
            if self._normalizer:
                batch = self._normalizer.normalize_obs(batch)
            options = {}
            if isinstance(self._model, MaskablePPO):
                options["action_masks"] = np.array([envs[index].action_masks() for index in observations])
            actions, _ = self._model.predict(batch, deterministic=deterministic, **options)
            for index, action in zip(list(observations), actions.tolist(), strict=True):
                observations[index], reward, terminated, truncated, _ = envs[index].step(action)
                scores[index] += float(reward)
                if terminated or truncated:
                    del observations[index]
        return statistics.fmean(scores)


class Validation(BaseCallback):
    """Also ends training. PPO is validated both greedily and with sampled actions, and the better one counts."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self._args = args
        self._next_seconds = VALIDATION_INTERVAL_SECONDS
        self.curve: list[tuple[float, int, float]] = []  # seconds, steps and score
        self.best_score = -np.inf

    def _on_training_start(self) -> None:
        self._start_time = time.monotonic()

    def _on_step(self) -> bool:
        seconds = time.monotonic() - self._start_time
        is_finished = seconds >= self._args.seconds
        if is_finished or seconds >= self._next_seconds:
            self._validate(seconds)
            self._next_seconds = seconds + VALIDATION_INTERVAL_SECONDS
            self._start_time = time.monotonic() - seconds
        return not is_finished

    def _validate(self, seconds: float) -> None:
        snapshot = Snapshot(self.model, self._args.task)
        modes = [True] if self._args.algorithm == "dqn" else [True, False]
        score, deterministic = max(
            (snapshot.evaluate(self._args.validation_seeds, deterministic=mode), mode) for mode in modes
        )
        self.curve.append((round(seconds, 1), self.num_timesteps, score))
        if score >= self.best_score:
            self.best_score = score
            self.evaluate_best = partial(snapshot.evaluate, deterministic=deterministic)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, suggest_on_error=True)
    parser.add_argument("algorithm", choices=["dqn", "ppo"])
    parser.add_argument("task", choices=["doorkey", "breakout", "taxi"])
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--validation-seeds", type=int, nargs="+", default=list(range(10_000, 10_020)))
    parser.add_argument("--test-seeds", type=int, nargs="+", default=list(range(20_000, 20_030)))
    args = parser.parse_args()

    torch.set_num_threads(1)
    model = build_model(args.algorithm, args.task, args.seed)
    validation = Validation(args)
    model.learn(UNLIMITED_STEPS, callback=validation)
    score = validation.evaluate_best(args.test_seeds)
    print(json.dumps({"steps": model.num_timesteps, "score": score, "curve": validation.curve}))


if __name__ == "__main__":
    main()
