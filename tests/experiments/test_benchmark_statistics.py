import json
import math
import random
import statistics

import pytest

from dinoherd.cli.main import main
from dinoherd.experiments.benchmark.aggregates import aggregate_published_scores, aggregate_scores
from dinoherd.experiments.benchmark.games import resolve_games
from dinoherd.experiments.benchmark.reference import read_atari5_weights, read_baselines, read_published_curves


def compute_reference_aggregates(scores_by_rom):
    baselines = read_baselines()
    normalized = {
        rom: [(score - baselines[rom].random) / (baselines[rom].human - baselines[rom].random) for score in scores]
        for rom, scores in scores_by_rom.items()
    }
    all_runs = sorted(score for scores in normalized.values() for score in scores)
    quarter = len(all_runs) // 4
    means = {rom: statistics.fmean(scores) for rom, scores in normalized.items()}
    exponent = sum(weight * math.log10(1 + max(0, 100 * means[rom])) for rom, weight in read_atari5_weights().items())
    return {
        "iqm": statistics.fmean(all_runs[quarter : len(all_runs) - quarter]),
        "median": statistics.median(means.values()),
        "atari5": (10**exponent - 1) / 100,
    }


def test_published_table_gives_rainbows_iqm_at_200m_frames(capsys):
    assert main(["benchmark", "atari57", "--published", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["published"]
    (rainbow,) = [row for row in rows if (row["agent"], row["frames_millions"]) == ("dopamine_rainbow", 200)]
    assert (round(rainbow["iqm"], 2), rainbow["game_count"]) == (1.68, 55)


def test_estimates_and_intervals_match_a_reference_implementation():
    rng = random.Random(1)
    baselines = read_baselines()
    scores_by_rom = {}
    for rom in [*read_atari5_weights(), "boxing", "pong"]:
        mean = rng.uniform(0, 2)
        normalized_scores = [rng.gauss(mean, 0.4) for _ in range(5)]
        scale = baselines[rom].human - baselines[rom].random
        scores_by_rom[rom] = [baselines[rom].random + scale * score for score in normalized_scores]
    estimates, intervals = aggregate_scores(scores_by_rom)
    assert estimates == pytest.approx(compute_reference_aggregates(scores_by_rom))

    resamples = [
        compute_reference_aggregates({rom: rng.choices(scores, k=len(scores)) for rom, scores in scores_by_rom.items()})
        for _ in range(5000)
    ]
    for name in ("iqm", "median", "atari5"):
        lower, *_, upper = statistics.quantiles([resample[name] for resample in resamples], n=40)
        assert intervals[name] == pytest.approx((lower, upper), abs=0.06 * (upper - lower)), name


def test_bootstrap_resamples_seeds_and_not_games():
    estimates, intervals = aggregate_scores({"pong": [14.6, 14.6], "boxing": [0.1, 0.1]})  # human and random
    assert estimates == {"iqm": 0.5, "median": 0.5}
    assert intervals == {"iqm": (0.5, 0.5), "median": (0.5, 0.5)}


def test_one_seed_has_no_interval_and_a_game_without_a_human_score_has_no_aggregate():
    assert aggregate_scores({"pong": [14.6], "pooyan": [1e6]}) == ({"iqm": 1, "median": 1}, {})
    assert aggregate_scores({"pooyan": [1, 2]}) == ({}, {})
    assert aggregate_published_scores(["pooyan", "surround"]) == []


def test_atari5_estimate_treats_a_score_below_random_as_random():
    scores_by_rom = {rom: [read_baselines()[rom].random - 1] for rom in read_atari5_weights()}
    assert aggregate_scores(scores_by_rom).estimates["atari5"] == 0


def test_every_published_game_is_an_ale_game():
    assert [game.rom_name for game in resolve_games(["atari57"])] == list(read_baselines())
    for curves in read_published_curves().values():
        assert [game.rom_name for game in resolve_games(curves)] == list(curves)
