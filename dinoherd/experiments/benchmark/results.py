"""A benchmark's results. The field names are those of `--json` and results.json."""

import csv
import io
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from dinoherd.experiments.benchmark.aggregates import PublishedAggregates, aggregate_published_scores, aggregate_scores
from dinoherd.experiments.benchmark.games import Game
from dinoherd.experiments.benchmark.protocol import Protocol
from dinoherd.experiments.benchmark.reference import read_baselines
from dinoherd.experiments.runner.trial import RunResult


@dataclass(frozen=True)
class GameResult:
    """Each list has one item per seed."""

    rom: str
    scores: list[float]
    mean: float
    normalized: float | None  # of the mean: 0 is random play and 1 is human; None without a human score
    env_steps: list[int]
    seconds: list[float]
    runs: list[str]  # run directories, relative to the benchmark's


@dataclass(frozen=True)
class BenchmarkResults:
    games: dict[str, GameResult]  # by id
    iqm: float | None
    median: float | None
    atari5: float | None  # None unless `games` includes that suite
    intervals: dict[str, tuple[float, float]]  # 95%, by statistic; empty with one seed
    incomplete: list[str]  # the ids that lack a seed's score, and are left out of the fields above
    published: list[PublishedAggregates]  # over the same games
    protocol: Protocol


def summarize_runs(games: Sequence[Game], run_results: Sequence[RunResult], protocol: Protocol) -> BenchmarkResults:
    scored_runs = sorted((run for run in run_results if run.score is not None), key=lambda run: run.seed)
    game_results = {}
    for game in games:
        runs = [run for run in scored_runs if run.arm == game.env_id]
        if len(runs) == len(protocol.seeds):
            game_results[game.env_id] = _summarize_game(game, runs)
    scores_by_rom = {game.rom: game.scores for game in game_results.values()}
    estimates, intervals = aggregate_scores(scores_by_rom)
    return BenchmarkResults(
        games=game_results,
        iqm=estimates.get("iqm"),
        median=estimates.get("median"),
        atari5=estimates.get("atari5"),
        intervals=intervals,
        incomplete=[game.env_id for game in games if game.env_id not in game_results],
        published=aggregate_published_scores(list(scores_by_rom)),
        protocol=protocol,
    )


def to_csv(results: BenchmarkResults) -> bytes:
    """Returns a row for each game, then one for each aggregate."""
    seed_columns = [f"seed_{seed}" for seed in results.protocol.seeds]
    columns = ["game", "mean", "normalized", "low", "high", *seed_columns, "env_steps", "seconds", "departures"]
    output = io.StringIO()
    writer = csv.DictWriter(output, columns, lineterminator="\n")
    writer.writeheader()
    departures = "; ".join(results.protocol.departures)
    for env_id, game in results.games.items():
        row = {
            "game": env_id,
            "mean": game.mean,
            "normalized": game.normalized,
            "env_steps": round(statistics.fmean(game.env_steps)),
            "seconds": round(statistics.fmean(game.seconds), 1),
            "departures": departures,
        }
        writer.writerow(row | dict(zip(seed_columns, game.scores, strict=True)))
    for name in ("iqm", "median", "atari5"):
        estimate = getattr(results, name)
        if estimate is not None:
            low, high = results.intervals.get(name, (None, None))
            writer.writerow({"game": name, "normalized": estimate, "low": low, "high": high, "departures": departures})
    return output.getvalue().encode()


def _summarize_game(game: Game, runs: list[RunResult]) -> GameResult:
    scores = [run.score for run in runs if run.score is not None]
    mean = statistics.fmean(scores)
    baselines = read_baselines().get(game.rom_name)
    return GameResult(
        rom=game.rom_name,
        scores=scores,
        mean=mean,
        normalized=baselines.normalize(mean) if baselines else None,
        env_steps=[run.env_steps for run in runs],
        seconds=[run.seconds for run in runs],
        runs=[run.directory for run in runs],
    )
