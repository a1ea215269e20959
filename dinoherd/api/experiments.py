"""Hyperparameter sweeps, the Atari benchmark and neuroevolution."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dinoherd.api.arguments import (
    Overrides,
    PathLike,
    connect_job_client,
    flatten_overrides,
    ignore_event,
    print_to_stderr,
)
from dinoherd.api.training import choose_run_name, is_on_cluster
from dinoherd.cluster.jobs.address import resolve_run_path
from dinoherd.errors import BadInput, require_extra

if TYPE_CHECKING:
    from dinoherd.cluster.jobs.client import JobClient
    from dinoherd.cluster.jobs.messages import JobRequest
    from dinoherd.configs.settings import Settings
    from dinoherd.experiments.benchmark.aggregates import PublishedAggregates
    from dinoherd.experiments.benchmark.results import BenchmarkResults
    from dinoherd.experiments.runner.experiment import Execution
    from dinoherd.experiments.sweeps.ranking import Arm
    from dinoherd.metrics.progress import Progress
    from dinoherd.training.results import Run


def sweep(
    source: PathLike,
    out: PathLike,
    settings: Overrides = None,
    *,
    jobs: int = 0,
    address: str | None = None,
    on_notice: Callable[[str], None] = print_to_stderr,
) -> list[Arm]:
    """Runs a sweep file or a built-in sweep, and returns its arms from best to worst within each task.

    `settings` apply to every run. `jobs` is the number of concurrent trials; 0 means one per core.
    """
    from dinoherd.cluster.jobs.messages import JobRequest
    from dinoherd.experiments.sweeps.config import read_sweep_config

    overrides = flatten_overrides(settings)
    config = read_sweep_config(os.fspath(source), overrides)
    output_directory = resolve_run_path(out).absolute()
    execution = _build_execution(jobs, address, on_notice)
    with require_extra("studies,viewing"):
        from dinoherd.experiments.sweeps.ranking import Arm
        from dinoherd.experiments.sweeps.sweep import run_sweep

        if job_client := connect_job_client(address):
            job_request = JobRequest("sweep", os.fspath(out), overrides, {"source": os.fspath(source), "jobs": jobs})
            all_settings = config.list_covering_settings()
            return _submit_experiment(job_client, job_request, "source", all_settings, on_notice, list[Arm])
        return run_sweep(config, output_directory, execution)


def benchmark(
    games: str | Sequence[str],
    out: PathLike,
    settings: Overrides = None,
    *,
    preset: PathLike = "atari",
    seeds: int = 3,
    minutes: float | None = None,
    steps: int | None = None,
    episodes: int = 30,
    inline: bool | None = None,
    jobs: int = 0,
    address: str | None = None,
    on_notice: Callable[[str], None] = print_to_stderr,
) -> BenchmarkResults:
    """Trains `preset` on Atari games or suites, `seeds` times each, and returns their human-normalized scores.

    `settings` apply to every run, and their `seed` is the first one. By default, runs are `inline` only on a CPU with
    a budget in steps. The same call resumes an interrupted benchmark, and may add games or seeds.
    """
    from dinoherd.cluster.jobs.messages import JobRequest
    from dinoherd.experiments.benchmark.config import read_benchmark_request
    from dinoherd.experiments.benchmark.games import resolve_games

    game_names = [games] if isinstance(games, str) else list(games)
    overrides = flatten_overrides(settings)
    request = read_benchmark_request(
        resolve_games(game_names),
        os.fspath(preset),
        overrides,
        seed_count=seeds,
        minutes=minutes,
        steps=steps,
        episode_count=episodes,
        inline=inline,
    )
    output_directory = resolve_run_path(out).absolute()
    execution = _build_execution(jobs, address, on_notice)
    with require_extra("studies,viewing"):
        from dinoherd.experiments.benchmark.benchmark import run_benchmark
        from dinoherd.experiments.benchmark.results import BenchmarkResults

        if job_client := connect_job_client(address):
            options = {
                "games": game_names,
                "preset": os.fspath(preset),
                "seeds": seeds,
                "minutes": minutes,
                "steps": steps,
                "episodes": episodes,
                "inline": inline,
                "jobs": jobs,
            }
            job_request = JobRequest("benchmark", os.fspath(out), overrides, options)
            all_settings = [request.build_run_request().settings]
            return _submit_experiment(job_client, job_request, "preset", all_settings, on_notice, BenchmarkResults)
        return run_benchmark(request, output_directory, execution)


def get_published_scores(games: Sequence[str]) -> list[PublishedAggregates]:
    """Returns what `benchmark` compares with: each published agent's aggregates over `games`, by frame count."""
    from dinoherd.experiments.benchmark.games import resolve_games

    with require_extra("studies"):
        from dinoherd.experiments.benchmark.aggregates import aggregate_published_scores

    return aggregate_published_scores([game.rom_name for game in resolve_games(games)])


def evolve(
    source: PathLike,
    settings: Overrides = None,
    *,
    out: PathLike | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    resume: bool = False,
    on_start: Callable[[Path, Settings], None] = ignore_event,
    on_progress: Callable[[Progress], None] = ignore_event,
    on_notice: Callable[[str], None] = print_to_stderr,
) -> Run:
    """Like `train`, but evolves a network with NEAT. The env's observations must be feature vectors."""
    from dinoherd.api.sessions import run_session
    from dinoherd.training.request import read_request
    from dinoherd.training.results import Hooks

    request = read_request(os.fspath(source), settings or {}, minutes, steps)
    run_name = choose_run_name(source, out, address=None, resume=resume)
    return run_session(
        run_name,
        Hooks(on_start, on_progress, on_notice),
        lambda session: session.train(request, inline=True, resume=resume, method="neat"),
        allow_existing=resume,
    )


def _submit_experiment[Result](
    job_client: JobClient,
    request: JobRequest,
    file_option: str,
    all_settings: list[Settings],
    on_notice: Callable[[str], None],
    result_type: type[Result],
) -> Result:
    """Runs the same call as a job. If the option `file_option` is a file instead of a preset, it is uploaded."""
    import msgspec

    from dinoherd.training.results import Hooks

    path = Path(request.options[file_option]).expanduser()
    inputs = {f"{file_option}.toml": path} if path.is_file() else {}
    result: Any = job_client.run_job(request, Hooks(ignore_event, ignore_event, on_notice), all_settings, inputs)
    return msgspec.convert(result, result_type, str_keys=True)


def _build_execution(jobs: int, address: str | None, on_notice: Callable[[str], None]) -> Execution:
    from dinoherd.api.launchers import create_session
    from dinoherd.experiments.runner.experiment import Execution

    if jobs < 0:
        raise BadInput(f"jobs={jobs} is out of range: pass a value above 0, or 0 for as many trials as fit")
    use_cluster = is_on_cluster(address)
    return Execution(jobs, use_cluster, partial(create_session, use_cluster=use_cluster), on_notice)
