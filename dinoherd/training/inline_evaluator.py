"""Runs the evaluator in the driver's process, in time slices of a fixed step count, so that runs are reproducible."""

import math
from collections.abc import Callable
from contextlib import suppress

from dinoherd.errors import RunFailed
from dinoherd.evaluation.evaluator import Evaluator, EvaluatorReport
from dinoherd.training.restart_policy import RestartPolicy
from dinoherd.training.signals import allow_interruption

_STEPS_PER_TIME_SLICE = 32


class InlineEvaluator:
    def __init__(self, evaluator: Evaluator, log_event: Callable[[str], None]) -> None:
        self.restart_policy = RestartPolicy("the evaluator")
        self._evaluator = evaluator
        self._log_event = log_event
        self._weights = b""
        self._is_start_pending = False

    def start_evaluation(self, weights: bytes) -> None:
        self._weights = weights
        self._is_start_pending = True

    def poll(self) -> EvaluatorReport | None:
        if not (self._is_start_pending or self._evaluator.is_running):
            return None
        try:
            with allow_interruption():
                self._run_time_slice()
        except RunFailed:
            raise
        except (Exception, SystemExit) as error:  # an env may call sys.exit
            self._restart_evaluation(error)
        return self._evaluator.get_report()

    def close(self) -> None:
        self._evaluator.close()

    def _run_time_slice(self) -> None:
        if self._is_start_pending:
            self._is_start_pending = False
            self._evaluator.start_evaluation(self._weights)
        for _ in range(_STEPS_PER_TIME_SLICE):
            if not self._evaluator.is_running:
                return
            self._evaluator.step()

    def _restart_evaluation(self, error: BaseException) -> None:
        with suppress(Exception):  # the env that raised `error` may also fail to close
            self._evaluator.close()
        event = self.restart_policy.record_failure(f"raised {error!r}", uptime_seconds=math.inf, is_exception=True)
        self._log_event(event)
        self._is_start_pending = True
