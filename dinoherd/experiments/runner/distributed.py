"""Runs each trial as `train` would, with its own actors, learner and Redis. This process drives all of them."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from msgspec.structs import replace

from dinoherd.configs.keys import FlatConfig
from dinoherd.errors import BadInput, RunFailed
from dinoherd.experiments.runner.config import ExperimentConfig
from dinoherd.experiments.runner.connection import connect_cluster
from dinoherd.experiments.runner.trial import RunResult, ignore_event, score_run
from dinoherd.system.resources import Hardware
from dinoherd.training.results import Hooks
from dinoherd.training.session import RunSession

EVALUATION_NOTICE_PREFIX = "Evaluating:"  # these are dropped, since each run repeats one every few seconds

type SessionFactory = Callable[[Path, Hooks], RunSession]
type ResultsCallback = Callable[[list[RunResult]], None]


class DistributedTrials:
    def __init__(
        self,
        config: ExperimentConfig,
        output_directory: Path,
        create_session: SessionFactory,
        log_event: Callable[[str], None],
    ) -> None:
        self._config = config
        self._output_directory = output_directory
        self._create_session = create_session
        self._log_event = log_event
        self._cancelled = threading.Event()

    def run_all(
        self, pending_runs: list[RunResult], on_results: ResultsCallback, max_concurrent_trials: int, use_cluster: bool
    ) -> None:
        """One machine runs one trial at a time. A cluster by default runs one per GPU, or one if they use none."""
        if not use_cluster:
            self._run_sequentially(pending_runs, on_results)
            return
        with connect_cluster(self._config.list_covering_settings(), self._log_event) as cluster:
            default_count = max(1, cluster.gpu_count) if self._uses_gpu else 1
            trial_count = max_concurrent_trials or default_count
            if trial_count == 1:
                self._run_sequentially(pending_runs, on_results)
            else:
                sizing = self._size_trial(pending_runs[0], max(1, cluster.cpu_count // trial_count))
                self._run_concurrently(pending_runs, on_results, trial_count, sizing)

    @property
    def _uses_gpu(self) -> bool:
        return self._config.settings.get("learner.device") == "cuda"

    def _run_sequentially(self, pending_runs: list[RunResult], on_results: ResultsCallback) -> None:
        for pending_run in pending_runs:
            on_results([self._run_trial(pending_run, {})])

    def _run_concurrently(
        self, pending_runs: list[RunResult], on_results: ResultsCallback, trial_count: int, sizing: FlatConfig
    ) -> None:
        executor = ThreadPoolExecutor(trial_count)
        try:
            futures = [executor.submit(self._run_trial, pending_run, sizing) for pending_run in pending_runs]
            for future in as_completed(futures):
                on_results([future.result()])
        finally:
            self._cancelled.set()
            executor.shutdown(cancel_futures=True)

    def _size_trial(self, pending_run: RunResult, core_count: int) -> FlatConfig:
        """Returns the settings that keep a run within `core_count` cores. By default it would take all free ones."""
        from dinoherd.envs.vector_env import get_env_spec
        from dinoherd.training.sizing import resolve_resources

        request = self._config.build_run_request(pending_run.overrides)
        settings = request.gpu_settings if self._uses_gpu else request.settings
        hardware = Hardware(core_count, sys.maxsize, self._uses_gpu, core_count)  # each run checks the memory itself
        settings = resolve_resources(settings, get_env_spec(settings.env), hardware, inline=False, allow_shrink=True)
        return {"actors.count": settings.actors.count, "learner.threads": settings.learner.threads}

    def _run_trial(self, pending_run: RunResult, sizing: FlatConfig) -> RunResult:
        label = f"{pending_run.arm}, seed {pending_run.seed}"
        run_path = self._output_directory / pending_run.directory

        def raise_if_cancelled(*_: object) -> None:
            """Signals reach only the main thread. The driver saves a checkpoint when a hook raises."""
            if self._cancelled.is_set():
                raise KeyboardInterrupt

        def log_notice(line: str) -> None:
            self._log_event(f"{label}: {line}")

        def log_run_notice(line: str) -> None:
            if not line.startswith(EVALUATION_NOTICE_PREFIX):
                log_notice(line)

        log_notice(f"training in {run_path}")
        request = self._config.build_run_request(pending_run.overrides | sizing, pending_run.seed)
        session = self._create_session(run_path, Hooks(ignore_event, raise_if_cancelled, log_run_notice))
        try:
            run = session.train(request, inline=False, resume=True)
            if run.summary.state == "stopped":  # by a signal or by `stop`, which must not start the next trial
                raise KeyboardInterrupt
            return score_run(pending_run, run, request, self._config.episodes, raise_if_cancelled)
        except (BadInput, RunFailed) as error:
            return replace(pending_run, failure=str(error))
