"""An experiment's directory: saves each result as it arrives, and runs the trials that are still missing."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from dinoherd.configs import loading
from dinoherd.errors import BadInput, RunFailed
from dinoherd.experiments.runner.config import FORMAT, ExperimentConfig
from dinoherd.experiments.runner.connection import connect_ray
from dinoherd.experiments.runner.distributed import DistributedTrials, SessionFactory
from dinoherd.experiments.runner.task import find_differing_keys, get_task
from dinoherd.experiments.runner.trial import RunResult, list_pending_grid_runs
from dinoherd.runs.directory import is_run_directory
from dinoherd.runs.tables import read_settings
from dinoherd.system.atomic_files import write_atomically
from dinoherd.system.locks import lock_directory

_MAX_STATE_BYTES = 16 << 20


class ExperimentState[Config: ExperimentConfig](msgspec.Struct):
    """The contents of sweep.json or benchmark.json."""

    format: int
    config: Config = msgspec.field(name="plan")
    results: list[RunResult]


class Execution(NamedTuple):
    """How to run the trials. Unlike the config, it may differ each time that the experiment resumes."""

    max_concurrent_trials: int  # 0 chooses it for the hardware
    use_cluster: bool
    create_session: SessionFactory
    log_event: Callable[[str], None]


class Experiment:
    def __init__(self, config: ExperimentConfig, directory: Path) -> None:
        self._config = config
        self._directory = directory
        self._expected_count = config.count_arms() * len(config.seeds)
        self._saved_results: list[RunResult] = []
        state = read_state(directory, type(config))
        if state is not None:
            self._require_same_config(state.config)
            # The failed runs of a grid are dropped, so they are retried.
            self._saved_results = [result for result in state.results if config.search or not result.failure]

    @property
    def results(self) -> list[RunResult]:
        """The results of the configured runs. Those of a removed seed or arm stay in the state file."""
        if self._config.search:
            return list(self._saved_results)
        arms = self._config.expand_grid()
        return [result for result in self._saved_results if result.seed in self._config.seeds and result.arm in arms]

    def run_missing_trials(self, execution: Execution) -> None:
        missing_count = self._expected_count - len(self.results)
        if missing_count <= 0:
            return
        config = self._match_saved_tasks()
        self._save_state()

        def record_results(trial_results: list[RunResult]) -> None:
            self._saved_results += trial_results
            self._save_state()
            for result in trial_results:
                outcome = result.failure or f"{result.score:,.1f} after {result.env_steps:,} steps"
                execution.log_event(f"{result.arm}, seed {result.seed}: {outcome}")
                if not (config.keeps_replay or result.failure):
                    shutil.rmtree(self._directory / result.directory / "replay", ignore_errors=True)

        remaining_runs = "1 more run" if missing_count == 1 else f"{missing_count} more runs"
        execution.log_event(
            f"The {config.kind} is in {self._directory}, and needs {remaining_runs} of {config.describe_budget()}."
            " Repeat the command to resume after an interruption."
        )
        if not config.is_inline:
            trials = DistributedTrials(config, self._directory, execution.create_session, execution.log_event)
            pending_runs = list_pending_grid_runs(config, self.results)
            trials.run_all(pending_runs, record_results, execution.max_concurrent_trials, execution.use_cluster)
            return
        with connect_ray(config, self._directory, execution.use_cluster, execution.log_event) as environment:
            # This imports Ray, which reads its environment variables at import time.
            from dinoherd.experiments.runner.tuning import run_inline_trials

            run_inline_trials(
                config, self._directory, self.results, record_results, execution.max_concurrent_trials, environment
            )

    def require_complete(self, *, allow_failures: bool = False) -> None:
        missing_count = max(0, self._expected_count - len(self.results))
        failures = [result for result in self.results if result.failure]
        if missing_count > 0 or (failures and not allow_failures):
            cause = f"{failures[0].arm}: {failures[0].failure}" if failures else "their processes died"
            raise RunFailed(
                f"{missing_count + len(failures)} of {self._expected_count} runs failed ({cause});"
                " the other results are saved"
            )

    def _save_state(self) -> None:
        state = ExperimentState(FORMAT, self._config, self._saved_results)
        write_atomically(self._directory / _get_state_file_name(self._config.kind), msgspec.json.encode(state))

    def _require_same_config(self, saved_config: ExperimentConfig) -> None:
        extensible_fields = self._config.list_extensible_fields()
        for name, saved_value in asdict(saved_config).items():
            # JSON keeps the order of a grid's keys and arms, which numbers the run directories.
            saved_json = msgspec.json.encode(saved_value).decode()
            if (
                name not in extensible_fields
                and saved_json != msgspec.json.encode(getattr(self._config, name)).decode()
            ):
                raise BadInput(
                    f"{self._directory} contains another {self._config.kind}, with {name}={saved_json:.200}:"
                    " repeat its arguments, or use a different --out"
                )

    def _match_saved_tasks(self) -> ExperimentConfig:
        """Returns a config whose new runs are comparable with the saved ones, though a default may have changed."""
        config = self._config
        runs = self.results if config.search else list_pending_grid_runs(config, completed=[])
        for run in runs:
            run_path = self._directory / run.directory
            if not is_run_directory(run_path):
                continue
            saved_task = get_task(read_settings(run_path))
            task = get_task(config.build_run_request(run.overrides).settings)
            differing_keys = find_differing_keys([saved_task, task])
            if differing_keys == ["env.sticky"] and "env.sticky" not in config.settings:  # 0.3.0 defaulted to 0
                config = replace(config, settings=config.settings | {"env.sticky": saved_task["env.sticky"]})
            elif differing_keys:
                key = differing_keys[0]
                raise BadInput(
                    f"{run_path} was trained with {key}={saved_task.get(key)}, and new runs would have"
                    f" {key}={task.get(key)}: use a different --out"
                )
        return config


@contextmanager
def open_experiment(config: ExperimentConfig, directory: Path) -> Iterator[Experiment]:
    """Locks `directory`, which may be new or contain an earlier session of the same experiment."""
    with lock_directory(directory, _get_state_file_name(config.kind), config.kind):
        yield Experiment(config, directory)


def read_state[Config: ExperimentConfig](directory: Path, config_type: type[Config]) -> ExperimentState[Config] | None:
    path = directory / _get_state_file_name(config_type.kind)
    if not path.is_file():
        return None
    return loading.read_json(path, ExperimentState[config_type], FORMAT, _MAX_STATE_BYTES)  # type: ignore[valid-type]


def _get_state_file_name(kind: str) -> str:
    return f"{kind}.json"
