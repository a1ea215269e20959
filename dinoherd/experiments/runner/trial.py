"""One trial: trains an arm in ordinary runs, and scores their policies on the test episodes."""

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.user_code import get_code_settings
from dinoherd.errors import BadInput, RunFailed
from dinoherd.experiments.runner.config import ExperimentConfig
from dinoherd.runs.copies import list_files_to_copy
from dinoherd.runs.directory import POLICY
from dinoherd.system.process import temporary_directory
from dinoherd.training.request import RunRequest
from dinoherd.training.results import Hooks, Run
from dinoherd.training.session import RunSession

_TEST_SEED = 0  # every policy is scored on the test episodes of this run seed

type RunUploader = Callable[[Path, dict[str, bytes]], None]  # takes the destination, and the file contents by name


class RunResult(Struct, frozen=True):
    """The result of one arm with one seed, as stored in the experiment's state file."""

    arm: str
    overrides: FlatConfig = field(name="settings")
    seed: int
    directory: str = field(name="run")  # relative to the experiment's directory
    steps: int = 0  # the part of the experiment's `steps` that is complete
    # A search optimizes the validation score, so that the test episodes stay unseen.
    validation_score: float | None = field(name="validation", default=None)
    score: float | None = None  # on the test episodes
    fast_falls: float | None = None  # per 1,000 points
    failure: str = ""
    env_steps: int = 0
    seconds: float = 0.0  # of training


@dataclass(frozen=True)
class InlineTrial:
    config: ExperimentConfig
    pending_runs: list[RunResult]  # without scores
    output_directory: Path
    upload_run: RunUploader | None  # set on a node that cannot access `output_directory`

    def run_stages(self) -> Iterator[list[RunResult]]:
        """Yields the results of all runs after each stage. A grid has a single stage."""
        directory_context = temporary_directory() if self.upload_run else nullcontext(self.output_directory)
        with directory_context as working_directory:
            for steps in self.config.list_stage_steps():
                yield [self._train_and_score(run, working_directory, steps) for run in self.pending_runs]

    def _train_and_score(self, pending_run: RunResult, working_directory: Path, steps: int) -> RunResult:
        run_path = working_directory / pending_run.directory
        try:
            request = self.config.build_run_request(pending_run.overrides, pending_run.seed, steps)
            session = RunSession(run_path, Hooks(ignore_event, ignore_event, ignore_event))
            run = session.train(request, inline=True, resume=True)
            result = score_run(pending_run, run, request, self.config.episodes, ignore_event)
        except (BadInput, RunFailed) as error:
            return replace(pending_run, failure=str(error))

        if self.upload_run:
            files = {name: (run_path / name).read_bytes() for name in list_files_to_copy(run_path)}
            self.upload_run(self.output_directory / pending_run.directory, files)
        return result


def score_run(
    pending_run: RunResult, run: Run, request: RunRequest, episode_count: int, on_notice: Callable[[str], None]
) -> RunResult:
    """Evaluates the best policy of `run`, which must have spent its budget."""
    from dinoherd.evaluation.evaluation import evaluate_policy
    from dinoherd.models.hardware import choose_inference_device
    from dinoherd.policies.file import is_policy_setting, read_policy
    from dinoherd.policies.policy import Policy

    if run.summary.state != "finished":
        raise RunFailed(f"{run.path} was stopped before it had spent its budget")
    code_settings = get_code_settings(request.overrides)
    trusted_settings = {key: value for key, value in code_settings.items() if is_policy_setting(key)}
    policy_path = run.path / POLICY
    saved = read_policy(policy_path, trusted_settings | {"seed": _TEST_SEED}, for_playing=True)
    policy = Policy(saved.spec, saved.settings, policy_path.read_bytes(), device=choose_inference_device(run.settings))
    evaluation = evaluate_policy(policy, episode_count, "evaluate", on_notice)
    fast_falls = None
    if evaluation.fast_falls is not None:
        fast_falls = 1000 * evaluation.fast_falls / max(1, sum(evaluation.scores))
    return replace(
        pending_run,
        steps=request.settings.budget.steps,
        validation_score=run.summary.best_score,
        score=evaluation.mean,
        fast_falls=fast_falls,
        env_steps=run.summary.env_steps,
        seconds=run.summary.seconds,
    )


def list_pending_grid_runs(config: ExperimentConfig, completed: list[RunResult]) -> list[RunResult]:
    """Orders the runs by seed, so that an interrupted experiment has covered its arms evenly."""
    completed_runs = {(result.arm, result.seed) for result in completed}
    arms = config.expand_grid()
    return [
        RunResult(arm, arms[arm], seed, config.get_run_directory(arm_number, arm, seed))
        for seed in config.seeds
        for arm_number, arm in enumerate(arms, start=1)
        if (arm, seed) not in completed_runs
    ]


def compute_objective(results: list[RunResult]) -> float:
    """Returns the mean validation score, or NaN if a run failed."""
    return statistics.fmean(
        math.nan if result.validation_score is None else result.validation_score for result in results
    )


def ignore_event(*_: object) -> None:
    pass
