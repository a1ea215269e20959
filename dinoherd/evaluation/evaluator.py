"""The worker that plays snapshots of the policy on the validation seeds during training."""

from typing import NamedTuple

from dinoherd.configs.settings import Settings
from dinoherd.envs.seeds import SeedSplit, generate_env_seeds
from dinoherd.evaluation.evaluation import Evaluation
from dinoherd.evaluation.progress import EvaluationProgress
from dinoherd.metrics.reports import Episode, StageTimer
from dinoherd.models.hardware import choose_inference_device
from dinoherd.policies.policy import Policy, PolicyKind
from dinoherd.specs import EnvSpec


class EvaluatorReport(NamedTuple):
    progress: EvaluationProgress
    episodes: list[Episode] | None  # None until all have finished
    stage_seconds: dict[str, float]  # seconds per stage, since the previous report


class Evaluator:
    """Opens its envs at the first evaluation, and reuses them for the later ones."""

    def __init__(self, settings: Settings, spec: EnvSpec, policy_kind: PolicyKind) -> None:
        self._settings = settings
        self._spec = spec
        self._policy_kind: PolicyKind = policy_kind
        self._evaluation: Evaluation | None = None
        self._timer = StageTimer()

    @property
    def is_running(self) -> bool:
        return self._evaluation is not None and not self._evaluation.done

    def start_evaluation(self, weights: bytes) -> None:
        """Cancels any evaluation in progress, and opens or resets the envs."""
        settings = self._settings
        policy = Policy(self._spec, settings, weights, self._policy_kind, choose_inference_device(settings))
        if self._evaluation is None:
            seeds = generate_env_seeds(settings.seed, SeedSplit.VALIDATION, settings.eval.episodes)
            self._evaluation = Evaluation(policy, seeds)
        else:
            self._evaluation.restart(policy)
        self.step()

    def step(self) -> None:
        assert self._evaluation
        with self._timer.measure("driver_evaluation"):  # the name of a stored column
            self._evaluation.step()

    def get_report(self) -> EvaluatorReport | None:
        """Returns None before the first evaluation."""
        if self._evaluation is None:
            return None
        episodes = self._evaluation.episodes if self._evaluation.done else None
        return EvaluatorReport(self._evaluation.progress, episodes, self._timer.pop_seconds())

    def close(self) -> None:
        evaluation = self._evaluation
        self._evaluation = None
        if evaluation is not None:
            evaluation.close()
