import json
import shutil
import signal
import subprocess

import msgspec
import pytest

import dinoherd
from dinoherd.cli.main import main
from dinoherd.experiments.benchmark.config import read_benchmark_request
from dinoherd.experiments.benchmark.games import resolve_games
from dinoherd.experiments.benchmark.protocol import describe_protocol
from dinoherd.experiments.runner.experiment import ExperimentState
from dinoherd.experiments.runner.trial import list_pending_grid_runs
from tests.helpers import DINOHERD, ROOT, SMALL, read_csv_rows, run_cli, to_cli_overrides
from tests.live import wait_until
from tests.network import DASHBOARD_URL, VirtualNetwork, supports_namespaces

FAST_OVERRIDES = [*to_cli_overrides(SMALL | {"env.max_steps": 20, "eval.episodes": 1}), "--episodes=2"]


def build_config(games, overrides=None, *, preset="atari", device="cpu", minutes=None, steps=1000):
    request = read_benchmark_request(
        resolve_games(games),
        preset,
        overrides or {},
        seed_count=2,
        minutes=minutes,
        steps=steps,
        episode_count=30,
        inline=None,
    )
    return request.build_config(device, inline=None)


def save_scores(directory, config, scores):
    """Writes the state of a benchmark whose runs have finished. `scores` is ordered by seed, then by game."""
    runs = list_pending_grid_runs(config, [])
    results = [
        msgspec.structs.replace(run, score=score, env_steps=1000) for run, score in zip(runs, scores, strict=True)
    ]
    (directory / "benchmark.json").write_bytes(msgspec.json.encode(ExperimentState(1, config, results)))


@pytest.mark.integration
def test_inline_benchmark_scores_each_run_and_resumes_with_another_game(tmp_path, soak):
    arguments = [*FAST_OVERRIDES, "seed=101", "--seeds=2", "--steps=200", "--out", tmp_path, "--json"]
    if soak:
        assert run_cli("benchmark", "Pong", *arguments).returncode == 0
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/summary.json")}
    process = run_cli("benchmark", "boxing", "Pong", *arguments)
    assert process.returncode == 0, process.stderr
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times

    results = json.loads(process.stdout)
    assert results == json.loads((tmp_path / "results.json").read_text())
    pong = results["games"]["ALE/Pong-v5"]
    assert (pong["scores"], pong["runs"]) == ([0, 0], ["runs/Pong-seed101", "runs/Pong-seed102"])
    assert min(pong["env_steps"]) >= 200
    assert results["protocol"]["inline"]
    assert results["protocol"]["departures"] == ["env.max_steps=20 is 80 frames (standard: 108,000)"]
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<svg"), page.count("Not comparable")) == (3, 1)
    assert not list(tmp_path.glob("runs/*/replay/*"))


@pytest.mark.integration
@pytest.mark.soak
@pytest.mark.parametrize("interrupt", [False, True])
def test_budget_in_minutes_gives_each_trial_a_distributed_run(interrupt, tmp_path):
    games = ["Pong", "Boxing"] if interrupt else ["Pong"]
    minutes = 0.1 if interrupt else 0.02
    arguments = ["benchmark", *games, *FAST_OVERRIDES, "--seeds=1", f"--minutes={minutes}", "--out", str(tmp_path)]
    summary_path = tmp_path / "runs/Pong-seed1/summary.json"
    if interrupt:
        with subprocess.Popen([*DINOHERD, *arguments]) as benchmark:
            wait_until(lambda: summary_path.exists() and json.loads(summary_path.read_text())["seconds"] > 0, 120)
            benchmark.send_signal(signal.SIGINT)
        assert benchmark.returncode == 1
        assert json.loads((tmp_path / "benchmark.json").read_text())["results"] == []
        assert not (tmp_path / "runs/Boxing-seed1").exists()

    process = run_cli(*arguments)
    assert process.returncode == 0, process.stderr
    assert "through Ray and Redis" in process.stdout
    summary = json.loads(summary_path.read_text())
    assert (summary["inline"], summary["state"]) == (False, "finished")
    assert summary["seconds"] >= 60 * minutes


@pytest.mark.soak
@pytest.mark.parametrize("budget", ["--steps=200", "--minutes=0.05"])
def test_benchmark_runs_concurrent_trials_on_a_cluster(budget):
    if not supports_namespaces():
        pytest.skip("requires network namespaces")
    arguments = ["benchmark", "Pong", "Boxing", *FAST_OVERRIDES, "--seeds=1", budget, "--jobs=2", "--out=output"]
    with VirtualNetwork() as network:
        network.start_ray_node("head", cpu_count=0)
        network.start_ray_node("worker1", cpu_count=4)
        shutil.copytree(ROOT / "dinoherd", network.client_directory / "dinoherd")
        submit_command = ["ray", "job", "submit", "--address", DASHBOARD_URL, "--working-dir", "."]
        network.run_on_client(*submit_command, "--", "python", "-m", "dinoherd", *arguments)
        results = json.loads((network.runs_volume / "output/results.json").read_text())
        assert list(results["games"]) == ["ALE/Pong-v5", "ALE/Boxing-v5"]
        summary = json.loads((network.runs_volume / "output/runs/Pong-seed1/summary.json").read_text())
        assert summary["inline"] == budget.startswith("--steps")


def test_results_are_normalized_and_aggregated_in_every_output(tmp_path, capsys):
    games = ["Pong", "Boxing", "Pooyan"]
    save_scores(tmp_path, build_config(games), [14.6, 0.1, 500, 14.6, 24.1, 700])
    assert main(["benchmark", *games, "--seeds=2", "--steps=1000", "--out", str(tmp_path)]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "ALE/Boxing-v5 1.000 12.1 1,000 0.1; 24.1" in output
    assert "median 1.000 (95% interval: 0.500 to 1.500)" in output
    assert "on 2 of these games" in output
    assert "This is the standard protocol" in output

    rows = {row["game"]: row for row in read_csv_rows(tmp_path / "results.csv")}
    assert list(rows) == ["ALE/Pong-v5", "ALE/Boxing-v5", "ALE/Pooyan-v5", "iqm", "median"]
    assert (rows["ALE/Pooyan-v5"]["mean"], rows["ALE/Pooyan-v5"]["normalized"]) == ("600.0", "")
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["iqm"], results["median"], results["atari5"]) == (1, pytest.approx(1), None)
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<svg"), page.count("Not comparable")) == (4, 0)

    # Fewer games reuse their scores, and the others' stay saved.
    assert list(dinoherd.benchmark("Boxing", tmp_path, seeds=2, steps=1000).games) == ["ALE/Boxing-v5"]
    assert len(json.loads((tmp_path / "benchmark.json").read_text())["results"]) == 6
    with pytest.raises(dinoherd.BadInput, match="another benchmark, with steps=1000"):
        dinoherd.benchmark(games, tmp_path, seeds=2, steps=2000)


def test_resume_keeps_the_device_and_mode_of_the_first_session(tmp_path):
    save_scores(tmp_path, build_config(["Pong"], device="cuda"), [1, 2])
    protocol = dinoherd.benchmark("Pong", tmp_path, seeds=2, steps=1000).protocol
    assert (protocol.device, protocol.inline) == ("cuda", False)


@pytest.mark.parametrize(
    ("device", "minutes", "steps", "expected_inline"),
    [("cpu", None, 9, True), ("cpu", 1, None, False), ("cuda", None, 9, False)],
)
def test_run_is_inline_only_on_a_cpu_with_a_budget_in_steps(device, minutes, steps, expected_inline):
    config = build_config(["Pong"], device=device, minutes=minutes, steps=steps)
    settings = config.resolve_game_settings("ALE/Pong-v5")
    assert config.inline == expected_inline
    assert (settings.budget.minutes, settings.budget.steps) == (minutes or 0, steps or 0)
    assert (settings.learner.threads == 1) == expected_inline


@pytest.mark.parametrize(
    ("games", "preset", "overrides", "expected_departures"),
    [
        (["atari5"], "atari", {}, []),
        (["Pong"], "atari", {"env.sticky": 0}, ["env.sticky=0.0 (standard: 0.25)"]),
        (["Boxing", "PongNoFrameskip-v4"], "atari", {}, ["env.sticky=0.0 (standard: 0.25), in PongNoFrameskip-v4"]),
        (
            ["Breakout"],
            "atari",
            {"env.fire": True, "env.reward_life": -1},
            ["env.reward_life=-1.0 (standard: 0.0)", "env.fire=true (standard: false)"],
        ),
        (["Pong"], "atari", {"env.frame_skip": 2, "env.max_steps": 54_000}, ["env.frame_skip=2 (standard: 4)"]),
    ],
)
def test_departures_from_the_standard_protocol_are_flagged(games, preset, overrides, expected_departures):
    assert describe_protocol(build_config(games, overrides, preset=preset)).departures == expected_departures


def test_saved_config_of_a_run_can_be_the_preset(breakout_run):
    config = build_config(["Breakout", "Pong"], preset=str(breakout_run.path / "config.toml"))
    assert describe_protocol(config).departures == [], "Breakout's own settings must not reach the suite"
    assert config.resolve_game_settings("ALE/Pong-v5").model == breakout_run.settings.model


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("Boxxing", "did you mean Boxing?"),
        ("atari26", "not an Atari game or suite"),
        ("ALE/Pong-v4", "not an Atari game or suite"),
        ("CartPole-v1", "not an Atari game or suite"),
        ("seed=2", "no game is given"),
        ("Pong PongNoFrameskip-v4", "the same game"),
        ("Pong env.id=ALE/Boxing-v5", "set by the benchmark"),
        ("Pong env.reward_key=-1", "has no effect"),
        ("Pong lr=1", "did you mean learner.lr?"),
        ("Pong --preset atary", "did you mean atari?"),
        ("Pong --seeds 0", "seeds=0"),
        ("Pong --episodes 0", "episodes=0"),
        ("Pong --minutes 0", "minutes=0"),
        ("Pong --minutes 1 --jobs 2", "add --inline"),
        ("Pong seed=4294967295", "no room for 3 seeds"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_run(arguments, expected_message, tmp_path, assert_rejected):
    assert expected_message in assert_rejected("benchmark", *arguments.split(), "--out", tmp_path / "output")
    assert not (tmp_path / "output").exists()
