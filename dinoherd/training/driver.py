"""The driver logs, checkpoints and stops a run and schedules its evaluations, whichever launcher runs the workers."""

import platform
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.metadata import distributions

from dinoherd.configs import keys, loading
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput, RunFailed
from dinoherd.metrics.progress import MetricsAggregator, Progress
from dinoherd.metrics.reports import Counters, LearnerReport
from dinoherd.runs.control import ControlRequest, ControlServer
from dinoherd.runs.directory import MEDIA, RunDirectory
from dinoherd.runs.summary import RunState
from dinoherd.specs import EnvSpec
from dinoherd.training.clock import TrainingClock
from dinoherd.training.launcher import Launcher, Reports
from dinoherd.training.periodic_evaluator import PeriodicEvaluator, Snapshot
from dinoherd.training.signals import StepInterrupted, StopRequests, handle_stop_signals

FIRST_PROGRESS_SECONDS = 1.0
PROGRESS_INTERVAL_SECONDS = 5.0
_CHECKPOINT_INTERVAL_FRACTION = 0.9  # `checkpoint_seconds` is an upper bound, and the loop may run slightly late
_MIN_SLOW_CHUNK_SECONDS = 2.0  # a faster actor's partial chunk is not worth delaying the end of a run for
_IDLE_ACTOR_WAIT_FRACTION = 0.2  # if actors wait for more of their time than this, adding more does not help


class Driver:
    def __init__(
        self,
        settings: Settings,
        spec: EnvSpec,
        run_directory: RunDirectory,
        counters: Counters,
        launcher: Launcher,
        on_progress: Callable[[Progress], None],
    ) -> None:
        """`counters` are those of the checkpoint that the learner starts from."""
        self._settings = settings
        self._run_directory = run_directory
        self._launcher = launcher
        self._on_progress = on_progress

        # Times are in seconds of training, summed over all sessions of the run.
        self._seconds = run_directory.summary.seconds
        self._next_progress_seconds = self._seconds + FIRST_PROGRESS_SECONDS
        self._checkpoint_interval = _CHECKPOINT_INTERVAL_FRACTION * settings.checkpoint_seconds
        self._last_checkpoint_seconds = self._seconds
        self._next_checkpoint_seconds = self._seconds + self._checkpoint_interval

        self._evaluator = PeriodicEvaluator(settings, spec, run_directory, launcher.evaluator, counters.env_steps)
        self._metrics = MetricsAggregator(counters, self._seconds, run_directory.summary.restarts)
        self._stop_requests = StopRequests()
        self._is_training = True
        self._is_budget_spent = False
        self._latest_progress: Progress | None = None

    def run(self, control_server: ControlServer) -> None:
        state: RunState = "failed"
        self._clock = TrainingClock(self._seconds)
        with handle_stop_signals(self._stop_requests), closing(self._clock):
            try:
                self._run_directory.save_summary(versions=_get_versions())
                self._evaluator.start_baseline_evaluation()
                with suppress(StepInterrupted):
                    self._run_training_loop(control_server)
                self._stop_training()
                self._explain_missing_updates()
                with suppress(StepInterrupted):
                    self._run_final_evaluation(control_server)
                self._log_progress()
                state = "finished" if self._is_budget_spent and not self._evaluator.is_running else "stopped"
            except BaseException:
                if self._is_training:
                    with suppress(Exception):  # the original error is the one to report
                        self._save_final_weights()
                raise
            finally:
                self._save_summary(state)

    @property
    def _counters(self) -> Counters:
        return self._metrics.counters

    def _run_training_loop(self, control_server: ControlServer) -> None:
        while not self._stop_requests.stop:
            budget_fraction = self._settings.budget.compute_spent_fraction(self._seconds, self._counters.env_steps)
            self._launcher.set_budget_fraction(budget_fraction)
            reports = self._launcher.advance()
            self._seconds = self._clock.get_seconds()
            self._process_reports(reports)
            if self._is_budget_spent:
                return
            if self._counters.updates > 0 and self._evaluator.is_due(self._counters.env_steps):
                self._start_evaluation()
            if self._seconds >= self._next_progress_seconds:
                self._log_progress()
            if self._seconds >= self._next_checkpoint_seconds:
                self._save_checkpoint()
            control_server.handle_pending_request(self._handle_request)
            self._poll_evaluator()

    def _stop_training(self) -> None:
        self._seconds = self._clock.get_seconds()  # excludes any wait for an unresponsive learner
        if self._has_slow_chunks() and not self._settings.budget.is_out_of_steps(self._counters.env_steps):
            self._launcher.store_partial_chunks()
        self._process_reports(self._launcher.stop_training())
        if not self._save_final_weights():
            unsaved_seconds = self._seconds - self._last_checkpoint_seconds
            raise RunFailed(
                f"the learner was not running when the run stopped, so the last {unsaved_seconds:.0f} s of training"
                " are not saved: resume the run to repeat them"
            )
        self._is_training = False

    def _has_slow_chunks(self) -> bool:
        actors = self._settings.actors
        chunks_per_actor = self._counters.env_steps / (actors.count * actors.games * self._settings.replay.chunk_steps)
        return self._seconds >= _MIN_SLOW_CHUNK_SECONDS * chunks_per_actor

    def _explain_missing_updates(self) -> None:
        if self._counters.updates > 0 or self._run_directory.summary.method != "dqn":
            return
        settings = self._settings
        env_steps = self._counters.env_steps
        if env_steps <= settings.replay.warmup:
            cause = f"its {env_steps:,} steps did not exceed replay.warmup={settings.replay.warmup}"
            fix = "lower replay.warmup"
        else:
            batch_size = settings.learner.batch_size
            cause = f"it ended before a batch of learner.batch_size={batch_size} was due after the warm-up"
            fix = "raise replay.samples_per_step"
        self._run_directory.log_event(f"The run made no update, because {cause}: resume it for longer, or {fix}")

    def _save_final_weights(self) -> bool:
        """Saves a checkpoint, and a policy if the run has no evaluated one. Returns False if no learner is running."""
        return self._save_checkpoint() and self._start_evaluation()

    def _run_final_evaluation(self, control_server: ControlServer) -> None:
        self._stop_requests.stop = True  # so that any further request to stop skips the evaluation
        while self._evaluator.is_running and not self._stop_requests.skip_evaluation:
            self._poll_evaluator()
            control_server.handle_pending_request(self._handle_request)

    def _poll_evaluator(self) -> None:
        stage_seconds = self._evaluator.poll(is_foreground=not self._is_training)
        self._metrics.restarts += self._launcher.evaluator.restart_policy.pop_restart_count()
        if self._is_training:
            self._metrics.add_sums(stage_seconds)

    def _process_reports(self, reports: Reports) -> None:
        self._metrics.add_health(reports.health)
        for learner_report in reports.learners:
            self._process_learner_report(learner_report)
        for actor_report in reports.actors:
            self._metrics.add_actor(actor_report)
        events = [event for report in reports.learners for event in report.notices]
        events += [event for report in reports.actors for event in report.notices]
        for event in events:
            self._run_directory.log_event(event)
        episodes = [episode for report in reports.actors for episode in report.episodes]
        self._run_directory.append_episodes(self._seconds, self._counters.env_steps, "train", episodes)

    def _process_learner_report(self, report: LearnerReport) -> None:
        if report.counters.updates < self._counters.updates:
            # The learner restarted from the checkpoint. Save again soon, so that repeated restarts still make progress.
            early_checkpoint_seconds = self._seconds + PROGRESS_INTERVAL_SECONDS
            self._next_checkpoint_seconds = min(self._next_checkpoint_seconds, early_checkpoint_seconds)
        self._metrics.add_learner(report)
        if report.reconstructions:
            self._run_directory.save(f"{MEDIA}/reconstructions-{report.counters.env_steps}.pgm", report.reconstructions)
        self._is_budget_spent = report.finished or self._settings.budget.is_out_of_time(self._seconds)

    def _handle_request(self, request: ControlRequest) -> str:
        if request.actors is None:
            self._stop_requests.request_stop()
            return "Stopping"
        if not self._is_training:
            raise BadInput(f"cannot scale to {request.actors} actors, since training has ended: resume the run instead")
        return self._scale_actors(request.actors)

    def _scale_actors(self, actor_count: int) -> str:
        previous_count = self._settings.actors.count
        settings = keys.build_settings(keys.to_flat(self._settings) | {"actors.count": actor_count})
        self._launcher.rescale(settings)
        self._settings = settings
        self._run_directory.save_config(loading.to_toml(settings))
        message = f"Scaled from {previous_count} to {actor_count} actors"
        self._run_directory.log_event(message)

        progress = self._latest_progress
        if progress is None or actor_count <= previous_count:
            return message
        if progress.actor_wait > max(_IDLE_ACTOR_WAIT_FRACTION, progress.learner_wait):
            return (
                f"{message}, but the learner is the bottleneck: actors already wait {progress.actor_wait:.0%} of"
                " the time, and the new ones will wait too. Use a GPU, or lower replay.samples_per_step"
            )
        return message

    def _log_progress(self) -> None:
        progress = self._metrics.pop_row(
            self._seconds,
            eval_score=self._evaluator.latest_score,
            actors=self._settings.actors.count,
            checkpoint_age=self._seconds - self._last_checkpoint_seconds,
        )
        self._latest_progress = progress
        self._save_summary("running")
        self._run_directory.append_progress(progress)
        self._on_progress(progress)
        self._next_progress_seconds = (self._seconds // PROGRESS_INTERVAL_SECONDS + 1) * PROGRESS_INTERVAL_SECONDS

    def _start_evaluation(self) -> bool:
        """Returns False if no learner is running."""
        weights = self._launcher.get_policy_weights()
        if not weights:
            return False
        self._evaluator.start_evaluation(Snapshot(weights, self._seconds, self._counters.env_steps))
        return True

    def _save_checkpoint(self) -> bool:
        """Returns False if no learner is running."""
        checkpoint = self._launcher.get_checkpoint()
        if not checkpoint:
            return False
        self._run_directory.save_checkpoint(checkpoint)
        self._last_checkpoint_seconds = self._seconds
        self._next_checkpoint_seconds = self._seconds + self._checkpoint_interval
        return True

    def _save_summary(self, state: RunState) -> None:
        self._run_directory.save_summary(
            state=state,
            seconds=round(self._seconds, 3),
            best_score=self._evaluator.best_score,
            restarts=self._metrics.restarts,
            **vars(self._counters),
        )


def _get_versions() -> dict[str, str]:
    package_names = ("dinoherd", "torch", "numpy", "ray", "redis", "gymnasium", "ale-py")
    versions = {name: distribution.version for name in package_names for distribution in distributions(name=name)}
    return {"python": platform.python_version(), **versions}
