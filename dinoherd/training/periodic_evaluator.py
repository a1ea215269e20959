"""Schedules the evaluations of a run, and saves the best policy. The launcher's evaluator plays the episodes."""

from typing import NamedTuple

from dinoherd.configs.settings import Settings
from dinoherd.evaluation.evaluation import Scores
from dinoherd.evaluation.progress import ProgressNotifier
from dinoherd.metrics.reports import Episode
from dinoherd.policies.file import encode_policy, read_saved_score
from dinoherd.policies.policy import Policy, PolicyKind
from dinoherd.runs.directory import POLICY, RunDirectory
from dinoherd.specs import EnvSpec
from dinoherd.training.launcher import EvaluatorHandle


class Snapshot(NamedTuple):
    """A policy's weights, with the training time and steps at which they were copied."""

    weights: bytes
    seconds: float
    env_steps: int


class PeriodicEvaluator:
    """Schedules evaluations by env steps and not by seconds, so that an inline run is reproducible."""

    def __init__(
        self, settings: Settings, spec: EnvSpec, run_directory: RunDirectory, evaluator: EvaluatorHandle, env_steps: int
    ) -> None:
        self._settings = settings
        self._spec = spec
        self._run_directory = run_directory
        self._evaluator = evaluator
        self._snapshots: list[Snapshot] = []  # the first is being evaluated, and any other is queued
        self._baseline: Snapshot | None = None
        self._notifier = ProgressNotifier(run_directory.log_event)
        self._latest_snapshot_env_steps = env_steps
        self._evaluation_steps = round(settings.eval.share * env_steps)  # earlier sessions count as fully used
        self.latest_score: float | None = None
        self.best_score = read_saved_score(run_directory.path / POLICY)  # the summary's may be slightly older

    @property
    def is_running(self) -> bool:
        return bool(self._snapshots)

    def is_due(self, env_steps: int) -> bool:
        eval_settings = self._settings.eval
        has_interval_elapsed = env_steps >= self._latest_snapshot_env_steps + eval_settings.every
        is_within_budget = self._evaluation_steps < eval_settings.share * env_steps
        return not self.is_running and has_interval_elapsed and is_within_budget

    def start_baseline_evaluation(self) -> None:
        """Evaluates the weights of `--init`, so that they stay the best policy if the first updates degrade them."""
        if self.best_score is not None or self._settings.eval.share == 0:
            return
        weights = self._run_directory.read_warm_start().weights
        if weights:
            self._baseline = Snapshot(weights, seconds=0, env_steps=0)
            self._start_snapshot(self._baseline)

    def start_evaluation(self, snapshot: Snapshot) -> None:
        """Cancels any evaluation in progress, except that of the baseline, which `snapshot` is queued behind."""
        self._latest_snapshot_env_steps = snapshot.env_steps
        if self._baseline is None:
            self._start_snapshot(snapshot)
        else:
            self._snapshots = [self._baseline, snapshot]

    def poll(self, *, is_foreground: bool) -> dict[str, float]:
        """Advances any running evaluation. Returns the evaluator's seconds per stage since its previous report."""
        report = self._evaluator.poll()
        if report is None:
            return {}
        if report.episodes is None:
            self._notifier.notify_if_due(report.progress, is_foreground=is_foreground)
        else:
            self._record_result(self._snapshots.pop(0), report.episodes)
            if self._snapshots:
                self._start_snapshot(self._snapshots[0])
        return report.stage_seconds

    def _start_snapshot(self, snapshot: Snapshot) -> None:
        if self.best_score is None:  # so that the run has a policy even if it ends before this evaluation does
            self._save_policy(snapshot, score=None)
        self._snapshots = [snapshot]
        self._notifier = ProgressNotifier(self._run_directory.log_event)
        self._evaluator.start_evaluation(snapshot.weights)

    def _record_result(self, snapshot: Snapshot, episodes: list[Episode]) -> None:
        self._run_directory.append_episodes(snapshot.seconds, snapshot.env_steps, "eval", episodes)
        if snapshot is self._baseline:
            self._baseline = None
        else:
            self._evaluation_steps += sum(episode.length for episode in episodes)
        score = Scores.from_episodes(episodes).mean
        self.latest_score = score
        if self.best_score is None or score >= self.best_score:  # a tie goes to the policy with more training
            self._save_policy(snapshot, score)
            self.best_score = score

    def _save_policy(self, snapshot: Snapshot, score: float | None) -> None:
        kind: PolicyKind = "neat" if self._run_directory.summary.method == "neat" else "q-network"
        policy = Policy(self._spec, self._settings, snapshot.weights, kind)
        self._run_directory.save_policy(encode_policy(policy, snapshot.env_steps, score))
