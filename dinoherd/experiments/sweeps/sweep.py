"""Runs a sweep, and writes its ranking, best configs and report."""

from pathlib import Path

from msgspec.structs import replace

from dinoherd.configs import loading
from dinoherd.configs.settings import MetricsSettings
from dinoherd.experiments.runner.config import ExperimentConfig, sanitize_file_name
from dinoherd.experiments.runner.experiment import Execution, open_experiment
from dinoherd.experiments.sweeps.ranking import Arm, rank_arms, to_csv
from dinoherd.reporting.report import MAX_RUNS, render_report
from dinoherd.runs.tables import read_settings
from dinoherd.system.atomic_files import write_atomically


def run_sweep(config: ExperimentConfig, output_directory: Path, execution: Execution) -> list[Arm]:
    """Starts or resumes the sweep in `output_directory`, and returns each task's arms from best to worst."""
    with open_experiment(config, output_directory) as experiment:
        experiment.run_missing_trials(execution)
        arms = rank_arms(config, experiment.results)
        if arms:
            _write_outputs(arms, output_directory)
        # A search may sample settings that diverge, so it succeeds if any arm has a score.
        experiment.require_complete(allow_failures=bool(config.search and arms))
    return arms


def _write_outputs(arms: list[Arm], output_directory: Path) -> None:
    write_atomically(output_directory / "results.csv", to_csv(arms))

    best_arms = [arm for arm in arms if arm.rank == 1]
    if arms[0].task:  # 0.3.0 wrote the arm with the highest raw score of any task there
        (output_directory / "config.toml").unlink(missing_ok=True)
    for task_number, arm in enumerate(best_arms, start=1):
        settings = read_settings(output_directory / arm.runs[0])
        settings = replace(settings, metrics=MetricsSettings())  # the sweep disabled the metrics server
        file_name = f"config-{task_number}-{sanitize_file_name(arm.task)}.toml" if arm.task else "config.toml"
        write_atomically(output_directory / file_name, loading.to_toml(settings).encode())

    run_paths = [output_directory / run for arm in arms for run in arm.runs]
    write_atomically(output_directory / "report.html", render_report(run_paths[:MAX_RUNS], {}, ranking=arms).encode())
