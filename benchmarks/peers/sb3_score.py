"""Stable-Baselines3's Pong score after a time budget, with the Atari settings of its RL Zoo: `sb3_score.py MINUTES`."""

import sys
import time

from ale import AleVecEnv
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy

EPISODE_COUNT = 30

model = DQN(
    "CnnPolicy",
    AleVecEnv("pong", 1),
    buffer_size=100_000,
    learning_rate=1e-4,
    batch_size=32,
    learning_starts=100_000,
    target_update_interval=1000,
    train_freq=4,
    gradient_steps=1,
    exploration_fraction=0.1,
    exploration_final_eps=0.01,
    device="cpu",
)
deadline = time.monotonic() + 60 * float(sys.argv[1])
model.learn(10_000_000, callback=lambda *_: time.monotonic() < deadline)
mean_score, _ = evaluate_policy(model, AleVecEnv("pong", EPISODE_COUNT, seed=1000), EPISODE_COUNT, warn=False)
print(
    f"{model.num_timesteps:,} steps, {model._n_updates:,} updates: mean {mean_score:.1f} over {EPISODE_COUNT} episodes"
)
