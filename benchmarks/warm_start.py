"""Counts the steps until `dino` scores 1,000, with or without demonstrations: `warm_start.py SEED [RECORDING]`."""

import sys

import dinoherd
from dinoherd.system.process import temporary_directory

TARGET_SCORE = 1000
EVAL_INTERVAL_STEPS = 10_000
MAX_STEPS = 200_000
OVERRIDES = {"env.max_score": 2000, "eval.share": 0, "eval.episodes": 20, "learner.threads": 1, "metrics.port": "off"}


def main(seed: str, demos: str | None = None) -> None:
    """Stops the run at each interval for its final evaluation, and then resumes it."""
    first_eval_steps = EVAL_INTERVAL_STEPS if demos else 4 * EVAL_INTERVAL_STEPS  # skips the warm-up
    overrides = OVERRIDES | {"seed": int(seed)}
    with temporary_directory() as run_path:
        for steps in range(first_eval_steps, MAX_STEPS, EVAL_INTERVAL_STEPS):
            dinoherd.train(
                "dino",
                overrides,
                out=run_path,
                steps=steps,
                demos=demos,
                inline=True,
                resume=True,
                on_notice=lambda _: None,
            )
            score = dinoherd.status(run_path).eval_score
            assert score is not None
            print(f"{steps:,} steps: {score:,.0f}", flush=True)
            if score >= TARGET_SCORE:
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
