"""RLlib's dueling double DQN on Pong, with prioritized replay and 3-step returns.

The envs and the learner share one process, in which torch uses every core, because the learner dominates the cost.
"""

import os
import tempfile
from pathlib import Path

from timing import ThroughputTimer, read_workload

workload = read_workload()
home_directory = tempfile.TemporaryDirectory(dir="/tmp")
# Without this file, Ray probes cloud metadata endpoints.
Path(home_directory.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ |= {
    "HOME": home_directory.name,
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}

import ale_py  # noqa: E402
import gymnasium  # noqa: E402
import ray  # noqa: E402
import torch  # noqa: E402
from ray.rllib.algorithms.dqn import DQNConfig  # noqa: E402
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig  # noqa: E402
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack  # noqa: E402
from ray.tune import register_env  # noqa: E402


def make_pong_env(_config: object) -> gymnasium.Env:
    gymnasium.register_envs(ale_py)
    env = gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=workload.sticky)
    return wrap_atari_for_new_api_stack(env, dim=84, framestack=4)


ray.init(address="local", include_dashboard=False, _temp_dir=home_directory.name)
register_env("pong", make_pong_env)
nature_cnn = DefaultModelConfig(
    conv_filters=[[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]],
    conv_activation="relu",
    head_fcnet_hiddens=[256],  # for each of the two dueling streams
)
algorithm = (
    DQNConfig()
    .environment("pong", clip_rewards=True)
    .env_runners(num_env_runners=0, num_envs_per_env_runner=workload.env_count, rollout_fragment_length=3)
    .training(
        train_batch_size_per_learner=workload.batch_size,
        training_intensity=workload.samples_per_step,
        n_step=3,
        num_steps_sampled_before_learning_starts=workload.warmup_steps,
        replay_buffer_config={
            "type": "PrioritizedEpisodeReplayBuffer",
            "capacity": workload.capacity,
            "alpha": 0.5,
            "beta": 0.4,
        },
    )
    .rl_module(model_config=nature_cnn)
    .reporting(min_sample_timesteps_per_iteration=0, min_time_s_per_iteration=2)
    .build_algo()
)
torch.set_num_threads(os.process_cpu_count() or 1)
timer = ThroughputTimer(workload)
steps = 0
samples = 0
while timer.should_continue(steps, samples):
    result = algorithm.train()
    steps = int(result["env_runners"]["num_env_steps_sampled_lifetime"])
    samples = int(result.get("learners", {}).get("__all_modules__", {}).get("num_module_steps_trained_lifetime", 0))
algorithm.stop()
ray.shutdown()
