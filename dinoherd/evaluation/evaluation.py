"""Evaluates a policy on one complete episode per seed."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dinoherd.envs.backend import EnvCrashError, Mode
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.envs.vector_env import VectorEnv, reset_or_recreate
from dinoherd.errors import RunFailed
from dinoherd.evaluation.progress import EvaluationProgress, ProgressNotifier
from dinoherd.metrics.reports import Episode
from dinoherd.models.hardware import use_torch_threads
from dinoherd.policies.policy import Policy
from dinoherd.specs import StepType


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation. Its fields are those of `eval --json`."""

    scores: list[float]  # in the order of the seeds
    mean: float
    median: float
    capped: int  # the number of truncated episodes
    fast_falls: int | None = None  # lockstep Dino only: the number of mid-air ducks in all episodes
    seeds: list[int] | None = None  # `eval` only: with these, `make_env(...).reset` starts the same episodes
    interrupted: bool | None = None  # `play` only: whether it stopped before the episode's end or limit

    @classmethod
    def from_episodes(cls, episodes: Sequence[Episode]) -> Self:
        scores = [episode.score for episode in episodes]
        fast_falls = [episode.metrics["fast_falls"] for episode in episodes if "fast_falls" in episode.metrics]
        return cls(
            scores=scores,
            mean=statistics.fmean(scores),
            median=statistics.median(scores),
            capped=sum(1 for episode in episodes if episode.truncated),
            fast_falls=int(sum(fast_falls)) if fast_falls else None,
        )


class Evaluation:
    """Advances one step per call, so that the caller can do other work in between.

    Every seed's episode runs to its end. Keeping only the first episodes to finish would bias toward short ones.
    """

    def __init__(self, policy: Policy, seeds: Sequence[int], mode: Mode = "evaluate") -> None:
        self._seeds = seeds
        self._mode: Mode = mode
        self._envs: VectorEnv | None = None
        self.restart(policy)

    def restart(self, policy: Policy) -> None:
        """Discards all episodes, and evaluates `policy` in the same envs."""
        self._policy = policy
        self._rng = np.random.default_rng(self._seeds)
        self._crash_count = 0
        self._episodes_by_seed_index: dict[int, Episode] = {}
        self._active_seed_indices = np.arange(0)  # for each env in the batch, an index into `seeds`
        self._batch_step_count = 0

    @property
    def done(self) -> bool:
        return len(self._episodes_by_seed_index) == len(self._seeds)

    @property
    def episodes(self) -> list[Episode]:
        """The finished episodes, in the order of the seeds."""
        return [self._episodes_by_seed_index[index] for index in sorted(self._episodes_by_seed_index)]

    @property
    def progress(self) -> EvaluationProgress:
        max_steps = self._policy.settings.env.max_steps
        finished_count = len(self._episodes_by_seed_index)
        return EvaluationProgress(finished_count, len(self._seeds), self._batch_step_count, max_steps)

    def step(self) -> None:
        """Steps the running episodes or, if there are none, starts the next batch."""
        try:
            if self._envs is None or len(self._active_seed_indices) == 0:
                self._start_next_batch()
            else:
                self._step_envs(self._envs)
        except EnvCrashError:
            self._crash_count += 1
            # In the mode "watch", the error means that the user closed the window.
            if self._crash_count > EnvCrashError.MAX_CONSECUTIVE or self._mode == "watch":
                raise
            self.close()  # the next step restarts the unfinished episodes

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()
            self._envs = None

    def _step_envs(self, envs: VectorEnv) -> None:
        epsilon = self._policy.settings.eval.epsilon
        envs.step(self._policy.select_actions(envs, self._rng).actions)
        require_finite_outputs(envs)
        self._batch_step_count += 1

        running_mask = envs.step_types == StepType.MID
        if running_mask.all():
            return
        for env_index in np.flatnonzero(~running_mask).tolist():
            seed_index = int(self._active_seed_indices[env_index])
            self._episodes_by_seed_index[seed_index] = envs.get_episode(env_index, epsilon)
        self._active_seed_indices = self._active_seed_indices[running_mask]
        if running_mask.any():
            envs.select_envs(running_mask)

    def _start_next_batch(self) -> None:
        pending_indices = [index for index in range(len(self._seeds)) if index not in self._episodes_by_seed_index]
        batch_size = self._policy.settings.eval.games if self._mode == "evaluate" else 1
        batch_indices = pending_indices[:batch_size]
        self._active_seed_indices = np.array(batch_indices)
        seeds = [self._seeds[index] for index in batch_indices]
        self._envs = reset_or_recreate(self._envs, self._policy.settings.env, seeds, self._mode)
        self._policy.require_env_spec(self._envs.spec)
        self._batch_step_count = 0


def require_finite_outputs(envs: VectorEnv) -> None:
    """A NaN score compares as neither better nor worse, and a NaN observation yields an arbitrary action."""
    if output_name := envs.spec.find_non_finite_output(envs.scores, envs.frames):
        raise RunFailed(f"the env returned {output_name} that is NaN or infinite while scoring a policy: fix the env")


def evaluate_policy(
    policy: Policy, episodes: int, mode: Mode, on_notice: Callable[[str], None] | None = None
) -> Scores:
    """Runs `episodes` episodes on test seeds, which neither training nor the selection of the best policy used.

    `on_notice` periodically receives a line with the progress.
    """
    seeds = generate_env_seeds(policy.settings.seed, SeedSplit.TEST, episodes)
    notifier = ProgressNotifier(on_notice) if on_notice else None
    with use_torch_threads(1), closing(Evaluation(policy, seeds, mode)) as evaluation:
        while not evaluation.done:
            if notifier:
                notifier.notify_if_due(evaluation.progress, is_foreground=True)
            evaluation.step()
    return replace(Scores.from_episodes(evaluation.episodes), seeds=seeds)
