"""Runs a benchmark, and writes its results as CSV, JSON and a page."""

from contextlib import ExitStack
from pathlib import Path

import msgspec

from dinoherd.errors import BadInput
from dinoherd.experiments.benchmark.config import BenchmarkConfig, BenchmarkRequest
from dinoherd.experiments.benchmark.page import render_page
from dinoherd.experiments.benchmark.protocol import describe_protocol
from dinoherd.experiments.benchmark.results import BenchmarkResults, summarize_runs, to_csv
from dinoherd.experiments.runner.connection import connect_cluster
from dinoherd.experiments.runner.experiment import Execution, open_experiment, read_state
from dinoherd.system.atomic_files import write_atomically


def run_benchmark(request: BenchmarkRequest, output_directory: Path, execution: Execution) -> BenchmarkResults:
    """Starts or resumes the benchmark in `output_directory`."""
    with ExitStack() as stack:
        config = _resolve_config(request, output_directory, execution, stack)
        if not config.inline and not execution.use_cluster and execution.max_concurrent_trials > 1:
            raise BadInput(
                f"jobs={execution.max_concurrent_trials} is too many, since each run takes the whole machine:"
                " remove --jobs, or add --inline to give each run one core"
            )
        protocol = describe_protocol(config)
        for departure in protocol.departures:
            execution.log_event(f"This departs from the standard protocol: {departure}")

        experiment = stack.enter_context(open_experiment(config, output_directory))
        experiment.run_missing_trials(execution)
        results = summarize_runs(request.games, experiment.results, protocol)
        write_atomically(output_directory / "results.csv", to_csv(results))
        write_atomically(output_directory / "results.json", msgspec.json.format(msgspec.json.encode(results)) + b"\n")
        write_atomically(output_directory / "report.html", render_page(config, results, output_directory).encode())
        experiment.require_complete()
    return results


def _resolve_config(
    request: BenchmarkRequest, output_directory: Path, execution: Execution, stack: ExitStack
) -> BenchmarkConfig:
    """Chooses the device and the mode once, so that a resume on other hardware cannot mix two agents' scores."""
    settings = request.build_run_request().settings
    device = settings.learner.device.lower()
    inline = request.inline
    state = read_state(output_directory, BenchmarkConfig)
    if state is not None:
        if device == "auto":
            device = str(state.config.settings.get("learner.device", "cpu"))
        if inline is None:
            inline = state.config.inline
    elif not execution.use_cluster:
        from dinoherd.models.hardware import choose_device

        device = str(choose_device(device))
    elif device == "auto":
        cluster = stack.enter_context(connect_cluster([settings], execution.log_event))
        device = "cuda" if cluster.gpu_count else "cpu"
    return request.build_config(device, inline)
