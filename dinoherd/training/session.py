"""One session of a run: validates the request, locks the run directory, launches the workers and runs the driver.

Modules that need torch are imported late, so that bad input is rejected immediately.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from dinoherd.configs import keys, loading
from dinoherd.configs.applicability import require_effective
from dinoherd.configs.conditions import Command, CommandContext
from dinoherd.configs.settings import Settings
from dinoherd.configs.warm_start import NO_WARM_START
from dinoherd.errors import BadInput
from dinoherd.metrics.reports import Counters
from dinoherd.runs.control import open_control_server
from dinoherd.runs.directory import SUMMARY, RunDirectory, is_run_directory, require_run, require_unoccupied
from dinoherd.runs.summary import Method, read_summary
from dinoherd.specs import EnvSpec
from dinoherd.training.env_sizing import adapt_request_to_env
from dinoherd.training.launcher_selection import LauncherSelector, LaunchFunction, select_inline_launcher
from dinoherd.training.request import RunRequest, build_budget_overrides, read_resume_request
from dinoherd.training.results import Hooks, Run

# Builds the request to resume, from the seconds and the env steps that the run has trained so far.
type _RequestBuilder = Callable[[float, int], RunRequest]


class ReplayTransfer(Protocol):
    def __call__(
        self, run_directory: RunDirectory, redis_url: str, max_chunks: int, *, inline: bool
    ) -> AbstractContextManager[None]:
        """Brings a resumed run's replay into the store of this session. The context spans the launch."""


class _LaunchPlan(NamedTuple):
    settings: Settings  # sized for the hardware
    spec: EnvSpec
    inline: bool
    launch: LaunchFunction
    notices: list[str]  # about the env, and the settings that were adapted to it


class RunSession:
    def __init__(
        self,
        path: Path,
        hooks: Hooks,
        select_launcher: LauncherSelector = select_inline_launcher,
        transfer_replay: ReplayTransfer | None = None,
    ) -> None:
        self._path = path
        self._hooks = hooks
        self._select_launcher = select_launcher
        self._transfer_replay = transfer_replay

    def train(
        self,
        request: RunRequest,
        *,
        inline: bool,
        resume: bool,
        method: Method = "dqn",
        demos: Path | None = None,
        init: Path | None = None,
    ) -> Run:
        """Starts a new run or, with `resume`, resumes a run that the same request started."""
        sources = None
        if demos or init:
            from dinoherd.training.warm_start import WarmStartSources

            sources = WarmStartSources.read(demos, init, request)
            request = sources.adapt_request(request)

        if resume and is_run_directory(self._path):
            saved_method = read_summary(self._path / SUMMARY).method
            if saved_method != method:
                raise BadInput(
                    f"{self._path} contains a {saved_method} run: use the `resume` command, or choose another --out"
                )
            return self._resume_run(lambda *_: read_resume_request(self._path, request.overrides, request), inline)

        require_unoccupied(self._path)
        with self._plan_launch(request, method, inline=inline, has_demos=demos is not None, is_new_run=True) as plan:
            config_toml = loading.to_toml(plan.settings)
            warm_start = NO_WARM_START
            if sources:
                warm_start = sources.build_warm_start(plan.settings, plan.spec, self._hooks.on_notice)
            with self._open_run_directory() as run_directory:
                run_directory.create(config_toml, inline=inline, method=method)
                run_directory.save_warm_start(warm_start)
                for notice in plan.notices:
                    run_directory.log_event(notice)
                return self._run_driver(run_directory, plan, Counters(), is_new_run=True)

    def resume(self, overrides: Mapping[str, Any], minutes: float | None, steps: int | None) -> Run:
        """Trains for `minutes` or `steps` more or, without either, to the end of the saved budget."""

        def build_request(elapsed_seconds: float, completed_steps: int) -> RunRequest:
            flat_overrides = keys.flatten(overrides)
            budget = build_budget_overrides(minutes, steps, elapsed_seconds, completed_steps)
            return read_resume_request(self._path, flat_overrides | budget)

        return self._resume_run(build_request, inline=None)

    def _resume_run(self, build_request: _RequestBuilder, inline: bool | None) -> Run:
        """`inline=None` keeps the mode of the previous session."""
        require_run(self._path)
        with self._open_run_directory() as run_directory:
            run_directory.reopen()
            summary = run_directory.summary
            if summary.method == "clone":
                raise BadInput(f"{self._path} is a clone: fine-tune it with `train ... --init {self._path}`")

            settings = build_request(summary.seconds, summary.env_steps).settings
            budget = settings.budget
            is_budget_spent = budget.is_out_of_steps(summary.env_steps) or budget.is_out_of_time(summary.seconds)
            if is_budget_spent and summary.state == "finished":
                self._hooks.on_notice(
                    "The run has spent its budget: resume it with --minutes or --steps to train further"
                )
                return Run(self._path, settings, summary)

            from dinoherd.learner.checkpoint import read_counters

            # Training continues from the checkpoint, which may be behind the summary.
            checkpoint = run_directory.read_checkpoint()
            counters = Counters() if checkpoint is None else read_counters(checkpoint)
            request = build_request(summary.seconds, counters.env_steps)
            if inline is None:
                inline = summary.inline
            has_demos = run_directory.has_demos()
            with self._plan_launch(request, summary.method, inline=inline, has_demos=has_demos) as plan:
                return self._run_driver(run_directory, plan, counters, is_new_run=False)

    @contextmanager
    def _open_run_directory(self) -> Iterator[RunDirectory]:
        with closing(RunDirectory(self._path, self._hooks.on_notice)) as run_directory, run_directory.log_failures():
            yield run_directory

    @contextmanager
    def _plan_launch(
        self, request: RunRequest, method: Method, *, inline: bool, has_demos: bool, is_new_run: bool = False
    ) -> Iterator[_LaunchPlan]:
        with self._select_launcher(request.settings, method, inline=inline) as selection:
            from dinoherd.training.sizing import resolve_request

            notices: list[str] = []
            if is_new_run:
                request, notices = adapt_request_to_env(request)
            settings, spec = resolve_request(request, selection.cluster_hardware, inline=inline)
            on_cluster = selection.cluster_hardware is not None
            command: Command = "evolve" if method == "neat" else "train"
            context = CommandContext(command, settings, spec, inline, on_cluster, has_demos)
            require_effective(context, request.overrides, preset=request.preset, inherited=request.inherited)
            yield _LaunchPlan(settings, spec, inline, selection.launch, notices)

    def _run_driver(
        self, run_directory: RunDirectory, plan: _LaunchPlan, counters: Counters, *, is_new_run: bool
    ) -> Run:
        from dinoherd.models.hardware import use_torch_threads
        from dinoherd.training.driver import Driver
        from dinoherd.training.monitors import open_monitors

        settings = plan.settings
        with use_torch_threads(1), ExitStack() as stack:
            with self._prepare_launch(run_directory, plan, is_new_run=is_new_run):
                control_server = stack.enter_context(open_control_server(run_directory))
                monitors = stack.enter_context(open_monitors(settings, run_directory, self._hooks.on_progress))
                self._hooks.on_start(run_directory.path, replace(settings, metrics=monitors.metrics_settings))
                launcher = stack.enter_context(plan.launch(settings, plan.spec, run_directory, control_server))
                # Saved only after the launch, so that overrides which fail to start are not persisted.
                run_directory.save_config(loading.to_toml(settings))
                run_directory.save_summary(inline=plan.inline)
            driver = Driver(settings, plan.spec, run_directory, counters, launcher, monitors.publish_progress)
            driver.run(control_server)
        return Run(run_directory.path, settings, run_directory.summary)

    def _prepare_launch(
        self, run_directory: RunDirectory, plan: _LaunchPlan, *, is_new_run: bool
    ) -> AbstractContextManager[None]:
        from dinoherd.training.launcher import compute_max_chunks

        if is_new_run:
            return _discard_if_rejected(run_directory)
        if self._transfer_replay is None or run_directory.summary.method != "dqn":
            return nullcontext()
        max_chunks = compute_max_chunks(plan.settings, plan.spec)
        return self._transfer_replay(run_directory, plan.settings.replay.url, max_chunks, inline=plan.inline)


@contextmanager
def _discard_if_rejected(run_directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except BadInput, KeyboardInterrupt:
        run_directory.discard()
        raise
