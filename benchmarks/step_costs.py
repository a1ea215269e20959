"""Measures the CPU time and bytes per env step of each preset, in a short run on one core."""

from pathlib import Path

from short_runs import SHORT_RUN_MINUTES, SHORT_RUN_OVERRIDES, compute_rate

import dinoherd
from dinoherd.runs.tables import read_progress
from dinoherd.system.process import temporary_directory

PRESETS = ("dino-stats", "dino", "pong-cnn", "atari-nature")
ACTOR_STAGES = ("actor_games", "actor_inference", "actor_chunks")


def print_step_costs(preset: str, run_path: Path) -> None:
    overrides = SHORT_RUN_OVERRIDES | {"learner.threads": 1}
    run = dinoherd.train(
        preset, overrides, out=run_path, minutes=SHORT_RUN_MINUTES, inline=True, on_notice=lambda _: None
    )
    time_fractions = dinoherd.status(run).shares
    actor_seconds = sum(time_fractions[stage] for stage in ACTOR_STAGES) / compute_rate(run_path, "env_steps")
    seconds_per_sample = time_fractions["learner_update"] / compute_rate(run_path, "learner_samples")
    learner_seconds = seconds_per_sample * float(run.settings.replay.samples_per_step)
    redis_bytes = sum(path.stat().st_size for path in run_path.glob("replay/*.chunk")) / run.summary.env_steps
    buffer_bytes = read_progress(run_path)[-1]["replay_bytes"] / run.summary.env_steps
    weight_bytes = (run_path / "policy.safetensors").stat().st_size
    print(
        f"{preset}: {actor_seconds * 1e6:,.0f}, {learner_seconds * 1e6:,.0f},"
        f" {redis_bytes:,.0f}, {buffer_bytes:,.0f}; {weight_bytes / 1e6:.1f}",
        flush=True,
    )


def main() -> None:
    print("preset: per step, actor µs, learner µs, bytes in Redis, bytes in the replay buffer; MB of weights")
    for preset in PRESETS:
        with temporary_directory() as run_path:
            print_step_costs(preset, run_path)


if __name__ == "__main__":
    main()
