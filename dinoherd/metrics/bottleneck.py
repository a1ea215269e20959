"""Finds what limits a run's throughput, from the time fractions in progress.csv."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

type Bottleneck = Literal["games", "inference", "redis", "sampling", "learner"]


def find_bottleneck(time_fractions: Mapping[str, float], *, inline: bool) -> tuple[Bottleneck, str]:
    """Returns the bottleneck and advice on it. The rate limiter blocks the faster side, so it is the busier side."""
    fractions = defaultdict(float, time_fractions)
    # The learner's reads are indistinguishable from its waiting. It does one per write, and both take equally long.
    redis = max(fractions["actor_redis"], 2 * fractions["learner_redis"])
    inference = fractions["actor_inference"] + fractions["actor_chunks"] - fractions["actor_redis"]
    sampling = fractions["learner_sampling"] + fractions["learner_intake"]
    updating = fractions["learner_update"] - fractions["learner_sampling"] + fractions["learner_broadcast"]
    actor_busy = fractions["actor_games"] + inference
    learner_busy = sampling + updating - fractions["learner_redis"]

    if redis > max(actor_busy, learner_busy):
        hint = "use a Redis with lower latency (replay.url), or make fewer calls: raise replay.chunk_steps in a new run"
        return "redis", f"calls to Redis take {min(redis, 1):.0%} of the time: {hint}"

    if actor_busy > learner_busy:
        symptom = f"the learner {'is idle' if inline else 'waits'} {max(0, 1 - learner_busy):.0%} of the time"
        hint = "train without --inline and add actors" if inline else "add actors (scale, or actors.count)"
        if fractions["actor_games"] >= inference:
            return "games", f"{symptom}: {hint}"
        return "inference", f"{symptom}, while actors run inference: {hint}, or raise actors.games in a new run"

    symptom = f"actors {'are idle' if inline else 'wait'} {max(0, 1 - actor_busy):.0%} of the time"
    if sampling > updating:
        hint = "raise learner.batch_size, or lower replay.capacity"
        return "sampling", f"{symptom}, while the learner copies frames: {hint}"
    return "learner", f"{symptom}: lower replay.samples_per_step, raise learner.threads, or use a GPU (learner.device)"
