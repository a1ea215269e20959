"""Stable-Baselines3's DQN on Pong, configured for maximum throughput.

It is vanilla DQN, so it makes one forward pass fewer per sample than double DQN, and has no priorities.
"""

import torch
from ale import AleVecEnv
from stable_baselines3 import DQN
from timing import ThroughputTimer, read_workload

workload = read_workload()
timer = ThroughputTimer(workload)
torch.backends.cudnn.benchmark = True
model = DQN(
    "CnnPolicy",
    AleVecEnv("pong", workload.env_count, repeat_action_probability=workload.sticky),
    buffer_size=workload.capacity,
    learning_starts=workload.warmup_steps,
    batch_size=workload.batch_size,
    train_freq=1,
    gradient_steps=workload.env_count * workload.samples_per_step // workload.batch_size,
    exploration_initial_eps=0.05,
    optimize_memory_usage=True,
    replay_buffer_kwargs={"handle_timeout_termination": False},
    policy_kwargs={"optimizer_kwargs": {"fused": True}},
    device=workload.device,
)
model.learn(
    10**9, callback=lambda *_: timer.should_continue(model.num_timesteps, model._n_updates * workload.batch_size)
)
