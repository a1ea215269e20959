"""Runs inline trials on Ray Tune.

Tune's own resume would load pickles, so each invocation starts a new Tune experiment with the remaining trials.
"""

import logging
import math
import os
import signal
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import optuna
import ray
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dinoherd.configs.keys import FlatConfig
from dinoherd.envs.vector_env import get_env_spec
from dinoherd.experiments.runner.config import SEARCH_STAGE_COUNT, Choices, ExperimentConfig, Range, format_overrides
from dinoherd.experiments.runner.trial import InlineTrial, RunResult, compute_objective, list_pending_grid_runs
from dinoherd.replay.buffer import compute_buffer_bytes
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.runs.copies import save_copy
from dinoherd.system.environment import override_environment
from dinoherd.system.process import temporary_directory
from dinoherd.training.sizing import PROCESS_BYTES

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}
_FAILED_TRIAL_SCORE = -1e30

type TrialParameters = dict[str, Any]  # what Tune calls a trial's config


class _TuneExperiment(NamedTuple):
    param_space: dict[str, Any]
    tune_config: tune.TuneConfig


def run_inline_trials(
    config: ExperimentConfig,
    output_directory: Path,
    completed: list[RunResult],
    on_results: Callable[[list[RunResult]], None],
    max_concurrent_trials: int,
    trial_environment: dict[str, str],
) -> None:
    """Runs the trials that are not in `completed`, of which there must be at least one.

    `on_results` receives the final results of each trial. A `max_concurrent_trials` of 0 means one trial per CPU.
    """
    build_experiment = _build_search_experiment if config.search else _build_grid_experiment
    experiment = build_experiment(config, completed, max_concurrent_trials)
    driver_node_id = ray.get_runtime_context().get_node_id()

    def run_trial(parameters: TrialParameters) -> None:
        os.environ.update(trial_environment)
        is_on_driver_node = ray.get_runtime_context().get_node_id() == driver_node_id
        upload_run = None if is_on_driver_node else partial(_upload_run, driver_node_id)
        trial = InlineTrial(config, _list_pending_runs(config, parameters), output_directory, upload_run)
        for results in trial.run_stages():
            objective = compute_objective(results)
            score = _FAILED_TRIAL_SCORE if math.isnan(objective) else objective
            tune.report({"score": score, "results": msgspec.json.encode(results).decode()})

    class ResultCallback(tune.Callback):
        def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
            on_results(msgspec.json.decode(trial.last_result["results"], type=list[RunResult]))

    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's handler prints a stack trace
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        temporary_directory() as storage_directory,
        override_environment(_TUNE_ENVIRONMENT),
        warnings.catch_warnings(action="ignore"),
    ):
        run_config = tune.RunConfig(
            name=config.kind,
            storage_path=str(storage_directory),
            verbose=0,
            callbacks=[ResultCallback()],
            failure_config=tune.FailureConfig(max_failures=2),
        )
        trainable = tune.with_resources(run_trial, _estimate_trial_resources(config))
        tuner = tune.Tuner(
            trainable, param_space=experiment.param_space, tune_config=experiment.tune_config, run_config=run_config
        )
        tuner.fit()


def _estimate_trial_resources(config: ExperimentConfig) -> dict[str, float]:
    """A run sizes its replay for the whole machine, so concurrent ones must reserve the memory of Atari frames."""
    resources: dict[str, float] = {"cpu": 1, "gpu": 1 if config.settings.get("learner.device") == "cuda" else 0}
    atari_settings = [settings for settings in config.list_covering_settings() if settings.env.kind == "ale"]
    if not atari_settings:
        return resources
    settings = max(atari_settings, key=lambda arm: arm.replay.capacity * arm.env.height * arm.env.width)
    layout = ChunkLayout.from_settings(get_env_spec(settings.env), settings)
    stored_steps = min(settings.replay.capacity, config.steps or settings.replay.capacity)
    max_node_bytes = max(node["Resources"].get("memory", 0) for node in ray.nodes() if node["Alive"])
    return resources | {"memory": min(PROCESS_BYTES + compute_buffer_bytes(layout, stored_steps), max_node_bytes)}


def _build_grid_experiment(
    config: ExperimentConfig, completed: list[RunResult], max_concurrent_trials: int
) -> _TuneExperiment:
    pending_runs = list_pending_grid_runs(config, completed)
    tune_config = tune.TuneConfig(reuse_actors=True, max_concurrent_trials=max_concurrent_trials or None)
    return _TuneExperiment({"run": tune.grid_search(pending_runs)}, tune_config)


def _build_search_experiment(
    config: ExperimentConfig, completed: list[RunResult], max_concurrent_trials: int
) -> _TuneExperiment:
    optuna.logging.set_verbosity(logging.ERROR)
    results_by_arm = defaultdict(list)
    for result in completed:
        results_by_arm[result.arm].append(result)
    distributions = {key: _to_distribution(domain) for key, domain in config.search.items()}
    searcher = OptunaSearch(distributions, metric="score", mode="max", seed=len(results_by_arm))
    for results in results_by_arm.values():
        searcher.add_evaluated_point(_to_trial_parameters(config, results[0].overrides), compute_objective(results))
    tune_config = tune.TuneConfig(
        metric="score",
        mode="max",
        search_alg=searcher,
        reuse_actors=True,
        scheduler=ASHAScheduler(max_t=SEARCH_STAGE_COUNT, reduction_factor=2),
        num_samples=config.trials - len(results_by_arm),
        max_concurrent_trials=max_concurrent_trials or int(ray.cluster_resources().get("CPU", 1)),
    )
    return _TuneExperiment({}, tune_config)


def _to_distribution(domain: Choices | Range) -> BaseDistribution:
    """Optuna samples the index of a choice, because a choice may be a list, which it does not support."""
    if not isinstance(domain, Range):
        return CategoricalDistribution(range(len(domain)))
    if isinstance(domain.low, int) and isinstance(domain.high, int):
        return IntDistribution(domain.low, domain.high, domain.log)
    return FloatDistribution(domain.low, domain.high, domain.log)


def _to_trial_parameters(config: ExperimentConfig, overrides: FlatConfig) -> TrialParameters:
    return {
        key: overrides[key] if isinstance(domain, Range) else domain.index(overrides[key])
        for key, domain in config.search.items()
    }


def _to_overrides(config: ExperimentConfig, parameters: TrialParameters) -> FlatConfig:
    return {
        key: parameters[key] if isinstance(domain, Range) else domain[parameters[key]]
        for key, domain in config.search.items()
    }


def _list_pending_runs(config: ExperimentConfig, parameters: TrialParameters) -> list[RunResult]:
    """A search trial has one run per seed. A grid trial is a single run."""
    if config.search:
        overrides = _to_overrides(config, parameters)
        trial_id = tune.get_context().get_trial_id()
        arm = f"{trial_id} {format_overrides(overrides)}"
        return [RunResult(arm, overrides, seed, f"runs/{trial_id}-seed{seed}") for seed in config.seeds]
    return [parameters["run"]]


def _upload_run(node_id: str, destination: Path, files: dict[str, bytes]) -> None:
    """Writes `files` to `destination` on the node `node_id`."""
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = ray.remote(_save_run_files).options(num_cpus=0, scheduling_strategy=strategy)
    ray.get(task.remote(destination, files))


def _save_run_files(destination: Path, files: dict[str, bytes]) -> None:
    save_copy(destination, list(files), files.__getitem__)
