"""Stable-Baselines3's PPO on an Atari game for a wall-time budget. Prints its scores as one JSON object.

It has the Atari settings of the RL Zoo, with schedules that follow the time. Evaluation uses the standard protocol.
"""

import argparse
import csv
import json
import statistics
import time
from pathlib import Path

from ale import AleVecEnv
from ale_py import roms
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

ENV_COUNT = 8
EPISODE_COUNT = 30
SEED_STRIDE = 1000  # ALE gives its envs consecutive seeds, and those below the first stride are for evaluation
STANDARD_PROTOCOL = {"repeat_action_probability": 0.25, "use_fire_reset": False, "max_num_frames_per_episode": 108_000}
BASELINES_PATH = Path(__file__).parents[2] / "dinoherd/experiments/benchmark/data/atari_scores.csv"


def train_ppo(rom_name: str, seconds: float, seed: int, *, life_loss_signal: bool) -> PPO:
    envs = AleVecEnv(
        rom_name, ENV_COUNT, SEED_STRIDE * (seed + 1), life_loss_signal=life_loss_signal, **STANDARD_PROTOCOL
    )
    deadline = time.monotonic() + seconds

    def get_remaining_fraction() -> float:
        return min(1.0, max(0.0, (deadline - time.monotonic()) / seconds))

    model = PPO(
        "CnnPolicy",
        envs,
        n_steps=128,
        n_epochs=4,
        batch_size=256,
        learning_rate=lambda _: 2.5e-4 * get_remaining_fraction(),
        clip_range=lambda _: 0.1 * get_remaining_fraction(),
        vf_coef=0.5,
        ent_coef=0.01,
        policy_kwargs={"optimizer_kwargs": {"eps": 1e-5, "fused": True}},  # the default eps, which this dict replaces
        seed=seed,
    )
    deadline = time.monotonic() + seconds  # as in dinoherd, startup does not count
    return model.learn(10**12, callback=lambda *_: time.monotonic() < deadline)


def evaluate_ppo(model: PPO, rom_name: str) -> list[float]:
    """Plays one whole episode per env. It samples actions, as the Zoo does for Atari games."""
    envs = AleVecEnv(rom_name, EPISODE_COUNT, seed=0, reward_clipping=False, **STANDARD_PROTOCOL)
    scores, _ = evaluate_policy(
        model, envs, EPISODE_COUNT, deterministic=False, return_episode_rewards=True, warn=False
    )
    return [float(score) for score in scores]


def normalize_score(rom_name: str, score: float) -> float | None:
    with BASELINES_PATH.open(newline="") as file:
        for row in csv.DictReader(file):
            if row["game"] == rom_name:
                return (score - float(row["random"])) / (float(row["human"]) - float(row["random"]))
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, suggest_on_error=True)
    parser.add_argument("rom", choices=roms.get_all_rom_ids(), metavar="ROM", help="such as boxing or space_invaders")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--life-loss-signal",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="in training, a lost life is terminal, as in the Zoo",
    )
    args = parser.parse_args()

    model = train_ppo(args.rom, 60 * args.minutes, args.seed, life_loss_signal=args.life_loss_signal)
    scores = evaluate_ppo(model, args.rom)
    mean = statistics.fmean(scores)
    results = {"steps": model.num_timesteps, "mean": mean, "normalized": normalize_score(args.rom, mean)}
    print(json.dumps(vars(args) | results | {"scores": scores}))


if __name__ == "__main__":
    main()
